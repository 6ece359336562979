"""Puts a job's failure at the head of its diagnosis."""

from dataclasses import replace

from telemetry.analysis import gaps, thresholds
from telemetry.models.diagnosis import Confidence, Diagnosis, Shares, Verdict
from telemetry.models.failure import Failure
from telemetry.models.run import Run


def with_failure(diagnosis: Diagnosis, run: Run) -> Diagnosis:
    """Adds the failure. A job that fails as it starts gets no verdict: it never trained."""
    if run.failure is None:
        return diagnosis
    own = run.windows["step"][run.windows["rank"] == run.failure.rank]
    steps = own if len(own) else run.windows["step"]
    failure = replace(run.failure, step=int(steps.max()) if len(steps) else 0)
    if failure.is_stop:
        return replace(diagnosis, failure=failure)
    advice = _advise(failure)
    if failure.step or diagnosis.seconds > thresholds.LONGEST_FAILED_START_SECONDS:
        later = diagnosis.advice
        ordered = (*later, advice) if diagnosis.stall else (advice, *later)
        return replace(diagnosis, failure=failure, advice=ordered)
    return replace(
        diagnosis,
        failure=failure,
        verdict=Verdict.INCONCLUSIVE,
        cause=None,
        confidence=Confidence.LOW,
        shares=Shares(),
        exposed_shares=Shares(),
        evidence=(),
        advice=(advice,),
        missing=tuple(text for text in diagnosis.missing if _is_kept(text, run, failure)),
        what_if=(),
    )


def _is_kept(missing: str, run: Run, failure: Failure) -> bool:
    """An exception that the probe saw shows that the probe was there."""
    return missing in run.warnings or (missing == gaps.NO_STEPS and failure.error is None)


def _advise(failure: Failure) -> str:
    place = f" on {failure.node}" if failure.node else ""
    whose = "the job's" if failure.rank is None else f"rank {failure.rank}'s"
    if failure.signal == "SIGKILL":
        return f"See whether the job ran out of memory or time: look in `dmesg`{place}."
    if failure.signal == "SIGABRT":
        return (
            f"Read the end of {whose} output{place}. If the job had done its work, and that says "
            '"terminate called without an active exception", it is a race in gloo at exit.'
        )
    if failure.signal:
        return f"Run again with PYTHONFAULTHANDLER=1, to see where {failure.signal} struck."
    return f"Read the error at the end of {whose} output{place}."
