"""A sweep in words, which the terminal and the dashboard share, and as a text report."""

from collections import Counter
from collections.abc import Iterable, Iterator

from telemetry.models.diagnosis import Diagnosis, Verdict
from telemetry.sweeps.experiments import Experiment
from telemetry.sweeps.whole import NO_IDLING, ONE_STARTUP, Saving, Sweep
from telemetry.text import report
from telemetry.text.units import counted, duration

MOST_ROWS, MOST_OUTLIERS, MOST_SAVINGS = 60, 6, 3
HEADINGS = ("EXPERIMENT", "TIME", "IDLE BEFORE", "STEPS", "STEP", "VERDICT")
CHANGES = {
    **report.CHANGES,
    NO_IDLING: "No idle time between experiments",
    ONE_STARTUP: "Starting up once, and not for each experiment",
}
WORTH_NAMING = 0.005  # Of the sweep's time.


def mix(diagnoses: Iterable[Diagnosis]) -> str:
    names = Counter(
        "stalled" if each.stall else report.verdict_name(each.verdict, each.cause)
        for each in diagnoses
    )
    return ", ".join(f"{count:,} {name}" for name, count in names.most_common())


def overview(sweep: Sweep) -> Iterator[str]:
    yield f"Verdicts: {mix(each.diagnosis for each in sweep.experiments)}."
    parts = {
        "steps": sweep.stepping_seconds,
        "evaluation": sweep.diagnosis.outside_steps.evaluation_seconds or 0.0,
        "start-up": sum(each.startup_seconds for each in sweep.experiments),
    }
    parts["the rest"] = sweep.experiment_seconds - sum(parts.values())
    least = WORTH_NAMING * sweep.experiment_seconds
    said = ", ".join(f"{name} {duration(s)}" for name, s in parts.items() if s > least)
    idle = sum(sweep.idle)
    is_parallel = sweep.experiment_seconds > (1 + WORTH_NAMING) * (sweep.inner_seconds - idle)
    together = ", some side by side" if is_parallel else ""
    yield f"The experiments took {duration(sweep.experiment_seconds)}{together}: {said}."
    if idle:
        yield (
            f"Between them, nothing trained for {duration(idle)} ({idle / sweep.seconds:.0%} of "
            "the sweep). That is in no step and no verdict."
        )
    if (outside := sweep.seconds - sweep.inner_seconds) > WORTH_NAMING * sweep.seconds:
        yield f"Before the first and after the last, the script took {duration(outside)}."


def saving(sweep: Sweep, found: Saving) -> list[str]:
    share = found.seconds / max(sweep.experiment_seconds + sum(sweep.idle), sweep.seconds)
    among = f"{found.experiments:,} of {len(sweep.experiments):,} experiments"
    name = CHANGES.get(found.change, found.change)
    return [name, f"{duration(found.seconds)} ({share:.0%})", f"in {among}"]


def render(sweep: Sweep, width: int, is_whole: bool = False) -> str:
    found = sweep.diagnosis
    odd = [f"{each.run_id}: {'; '.join(each.reasons)}." for each in sweep.outliers]
    if not is_whole and len(odd) > MOST_OUTLIERS:
        odd[MOST_OUTLIERS:] = [f"And {len(odd) - MOST_OUTLIERS:,} more, marked * below."]
    example = (sweep.outliers or sweep.experiments)[0].run_id
    return report.joined(
        [report.title(found, counted(len(sweep.experiments), "experiment"))],
        report.answer(found),
        report.wrapped(overview(sweep), width),
        _savings(sweep),
        report.section("Outliers", odd, width),
        _table(sweep, is_whole),
        report.section("What to do", found.advice, width),
        report.section("Missing", found.missing, width),
        report.wrapped([f"For one experiment, diagnose it by its name, such as {example}."], width),
        report.wrapped(report.attempts(found), width),
    )


def _savings(sweep: Sweep) -> Iterator[str]:
    asked = sweep.diagnosis.what_if if sweep.is_asked else ()
    yield from report.what_if(asked)
    rows = [["", *saving(sweep, each)] for each in sweep.savings[:MOST_SAVINGS]]
    if rows:
        yield from [""] * bool(asked)
        yield "What would save most"
        yield from report.table(rows).split("\n")


def _table(sweep: Sweep, is_whole: bool) -> Iterator[str]:
    odd = dict.fromkeys(each.run_id for each in sweep.outliers)
    wanted = dict.fromkeys([*odd, *(each.run_id for each in sweep.experiments)])
    shown = set(list(wanted)[: None if is_whole else MOST_ROWS])
    rows = [
        _row(each, idle, each.run_id in odd)
        for each, idle in zip(sweep.experiments, sweep.idle, strict=True)
        if each.run_id in shown
    ]
    yield from report.table([HEADINGS, *rows]).split("\n")
    if hidden := len(sweep.experiments) - len(rows):
        yield f"And {hidden:,} more; --details lists them all."


def _row(experiment: Experiment, idle: float, is_odd: bool) -> list[str]:
    found = experiment.diagnosis
    step, verdict = found.step_seconds.mean, report.verdict_name(found.verdict, found.cause)
    if found.verdict is not Verdict.INCONCLUSIVE:
        verdict += f" ({found.cause})" * bool(found.cause) + f", {found.confidence} confidence"
    return [
        found.run_id + " *" * is_odd,
        duration(experiment.span.seconds),
        duration(idle) if idle else "-",
        f"{found.steps.count or 0:,}",
        duration(step) if step else "-",
        verdict + f"; {experiment.state}" * (not experiment.has_ended_well),
    ]
