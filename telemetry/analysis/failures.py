"""What a failure means for a diagnosis: of the job, of its loss, or of NCCL's use of RDMA."""

from dataclasses import replace

from telemetry.analysis import missing, thresholds
from telemetry.analysis.causes.nccl import with_nccl
from telemetry.analysis.findings import Advice, Attribution
from telemetry.models.diagnosis import Measurement
from telemetry.models.failure import NAN_LOSS, Failure
from telemetry.models.run import Run
from telemetry.text.units import counted

NAN_ADVICE = (
    "Go back to a checkpoint from before step {step:,}, as later ones may hold NaN weights. Then "
    "try a lower learning rate or a longer warm-up, clip the gradients, prefer bfloat16 to "
    "float16, and look at the batches of that step."
)


def find_failure(run: Run) -> Failure | None:
    """Returns the run's failure, with the last step that the failed rank recorded."""
    if run.failure is None:
        return None
    own = run.windows["step"][run.windows["rank"] == run.failure.rank]
    return replace(run.failure, step=int(own.max()) if len(own) else run.last_step)


def with_failure(attribution: Attribution, failure: Failure | None, run: Run) -> Attribution:
    """Puts what has gone wrong ahead of the speed: a NaN loss, a failed process, then sockets."""
    attribution = _with_exit(attribution, failure, run)
    return _with_nan_loss(with_nccl(attribution, run), run)


def _with_nan_loss(attribution: Attribution, run: Run) -> Attribution:
    if (loss := run.nan_loss) is None or (step := loss.nan_from_step) is None:
        return attribution
    headline = f"The loss turned NaN at step {step:,}."
    sentence = f"{headline} `{loss.name}` has had no finite value since step {step:,}"
    if later := int(max(run.windows["step"], default=0)) - step:
        sentence += f", so the {counted(later, 'step')} after it may be wasted" * (later > 0)
    advice = NAN_ADVICE.format(step=step)
    if not len(loss.steps):
        advice = "The loss was never finite: look for NaN in the inputs, labels and first weights."
    return replace(
        attribution,
        measurements=(Measurement(NAN_LOSS, headline, None), *attribution.measurements),
        opening=[f"{sentence}.", *attribution.opening],
        advice=[Advice(advice, is_urgent=True), *attribution.advice],
    )


def _with_exit(attribution: Attribution, failure: Failure | None, run: Run) -> Attribution:
    """Puts advice on the failure first. A job that fails as it starts has no time to attribute."""
    if failure is None or failure.is_stop:
        return attribution
    advice = Advice(_advise(failure, run.world_size > 1), is_urgent=True)
    if failure.step != 0 or run.seconds > thresholds.LONGEST_FAILED_START_SECONDS:
        return replace(attribution, advice=[advice, *attribution.advice])
    # An exception that the probe saw shows that the probe was there.
    may_lack_probe = run.is_wrapped and failure.error is None
    lacking = [missing.NO_STEPS] if may_lack_probe else []
    return Attribution(advice=[advice], missing=[*lacking, *run.warnings])


def _advise(failure: Failure, has_ranks: bool) -> str:
    place = f" on {failure.node}" if failure.node else ""
    whose = (
        "the job's"
        if failure.rank is None or not (has_ranks or failure.rank)
        else f"rank {failure.rank}'s"
    )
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
