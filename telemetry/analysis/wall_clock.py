"""Divides a run's whole time, and advises on the largest loss outside its steps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.causes.costs import Cost
from telemetry.analysis.causes.repeats import interval_of, less_often
from telemetry.analysis.evidence.pauses import FoundPause
from telemetry.analysis.evidence.samples import TRAINING, JobSamples, StackTime, scaled_to
from telemetry.analysis.evidence.steps import StepTable
from telemetry.analysis.findings import Advice
from telemetry.analysis.hotspots import distinctive, find_hotspots
from telemetry.models.counters import Span
from telemetry.models.diagnosis import Diagnosis, Measurement, Shares, Stall, WallClock
from telemetry.models.run import Run
from telemetry.models.stacks import Frame
from telemetry.text.units import counted, duration

EVALUATING = re.compile(r"eval|valid|estimate_loss", re.IGNORECASE)
WHERE = {"other": "between steps", "data": "waiting for data", "communication": "in the exchange"}


def divide_wall_clock(
    run: Run,
    overview: Diagnosis,
    table: StepTable,
    steady: StepTable,
    pauses: Sequence[FoundPause],
    stall: Stall | None,
) -> WallClock | None:
    """Divides the run's time. `table` has all its steps, and `steady` has no pause in it."""
    if run.has_traced_steps:  # They are a few of the run's.
        return None
    if not len(steady) or not steady.step_seconds or not overview.steps.count:
        return None
    outside, count = overview.outside_steps, overview.steps.count
    saving = float(steady["checkpoint"].max(axis=1).sum()) / steady.step_count
    step = max(steady.step_seconds - saving, 0.0)
    early_steps = int(table.steps[: table.first_steady_row].sum())
    early = (outside.startup_seconds or 0.0) + (outside.warmup_seconds or 0.0)
    later_rows = slice(int(outside.startup_seconds is not None), None)
    parts = {
        "steps_seconds": step * (count - early_steps) + min(step * early_steps, early),
        "evaluation_seconds": float(table["evaluation"][later_rows].max(axis=1).sum()),
        "checkpoint_seconds": saving * (count - early_steps),
        "startup_seconds": max(early - step * early_steps, 0.0),
        "restart_seconds": run.restart_seconds,
        "pause_seconds": sum(each.pause.seconds for each in pauses)
        + (stall.seconds if stall else 0),
    }
    seconds = max(run.seconds + run.restart_seconds, sum(parts.values()))
    return WallClock(
        seconds=seconds,
        **parts,
        other_seconds=seconds - sum(parts.values()),
        goodput=parts["steps_seconds"] / seconds,
        steps_per_hour=3600 * count / seconds,
        pauses=tuple(each.pause for each in pauses),
        largest_loss=None,
        unmeasured=tuple(_unmeasured(run, parts, outside.startup_seconds is not None)),
    )


def _unmeasured(run: Run, parts: dict[str, float], has_startup: bool) -> Iterator[str]:
    """Yields the fields for which 0 would only mean that nothing timed them."""
    if not run.has_phases:
        yield from (key for key in ("evaluation_seconds", "checkpoint_seconds") if not parts[key])
        yield "goodput"
    if not has_startup:
        yield "startup_seconds"


def with_largest_loss(clock: WallClock, shares: Shares, run: Run) -> WallClock:
    """Names what is outside the steps and costs more than any wait inside them, if anything."""
    losses = {
        "evaluation": clock.evaluation_seconds,
        "pause": sum(pause.seconds for pause in clock.pauses),
        # Every short trial is mostly start-up, which says nothing of the real run.
        "startup": clock.startup_seconds * (clock.startup_seconds >= thresholds.LONG_START_SECONDS),
        "restart": clock.restart_seconds * _is_long_restart(clock, run, thresholds.LARGE_LOSS),
    }
    largest = max(losses, key=losses.__getitem__)
    in_steps = (clock.steps_seconds + clock.checkpoint_seconds) * max(
        shares.network, shares.io, shares.unexplained * (shares.unexplained < 1)
    )
    is_largest = losses[largest] >= max(in_steps, thresholds.LARGE_LOSS * clock.seconds)
    return replace(clock, largest_loss=largest) if is_largest else clock


def _is_long_restart(clock: WallClock, run: Run, share: float) -> bool:
    least = share * (clock.seconds + run.earlier_seconds)
    return clock.restart_seconds >= max(thresholds.LONG_START_SECONDS, least)


def costs_outside_steps(
    run: Run, clock: WallClock, table: StepTable, pauses: Sequence[FoundPause], samples: JobSamples
) -> Iterator[Cost]:
    """Yields the losses that are worth a sentence. Their `seconds` are of the whole run."""
    if clock.evaluation_seconds >= thresholds.WORTH_FIXING * training_seconds(clock):
        yield _evaluation(clock, table.steady, samples)
    for pause in pauses:
        yield _pause(clock, table, pause, samples)
    least = max(thresholds.LONG_START_SECONDS, thresholds.WORTH_FIXING * clock.seconds)
    if clock.startup_seconds >= least:
        yield _start_up(run, clock, table, samples)
    if _is_long_restart(clock, run, thresholds.WORTH_FIXING):
        text = (
            f"{duration(clock.restart_seconds)} passed from the failed attempt's last step to this "
            "one's start. Steps that had to be taken again are not counted in that."
        )
        advice = f"See why the attempt before this one ended: give `--attempt {run.attempt - 1}`."
        speedup = _speedup(clock.seconds + run.earlier_seconds, clock.restart_seconds)
        tip = Advice(advice, speedup=speedup, assumes="it does not fail again")
        yield Cost("restart", clock.restart_seconds, text, [tip])


def ordered_findings(
    in_steps: Sequence[Measurement], losses: Sequence[Cost], steps: int | None
) -> tuple[Measurement, ...]:
    """Returns all findings by their time in the run. Only evaluation has seconds for each step."""
    timed = [((each.seconds_per_step or 0.0) * (steps or 0), each) for each in in_steps]
    for loss in losses:
        per_step = loss.seconds / steps if steps and loss.kind == "evaluation" else None
        timed.append((loss.seconds, Measurement(loss.kind, loss.text, per_step)))
    return tuple(each for _, each in sorted(timed, key=lambda pair: -pair[0]))


def training_seconds(clock: WallClock) -> float:
    """Returns the time that grows with the number of steps."""
    return clock.steps_seconds + clock.checkpoint_seconds + clock.evaluation_seconds


def _speedup(seconds: float, saved: float) -> float:
    return seconds / max(seconds - saved, 1e-9)


def _evaluation(clock: WallClock, steady: StepTable, samples: JobSamples) -> Cost:
    seconds, by_rank = clock.evaluation_seconds, steady["evaluation"].sum(axis=0)
    column, by_window = int(by_rank.argmax()), steady["evaluation"].max(axis=1)
    is_alone = len(by_rank) > 1 and np.sum(by_rank > by_rank[column] / 2) == 1
    text = f"Evaluation takes {duration(seconds)} of the run's {duration(clock.seconds)}"
    if function := _evaluating_function(steady, column, samples):
        text += f", in {function}"
    if is_alone:
        text += f", on rank {steady.ranks[column].rank} alone while the others wait"
    total, advice = training_seconds(clock), []
    if np.count_nonzero(by_window) > 1:
        interval = interval_of(by_window, float(by_window.sum()) / steady.step_count, steady)
        tip = less_often("Evaluate", seconds, total, interval)
        advice.append(tip._replace(speedup=_speedup(1.0, tip.saves or 0.0), saves=None))
    if is_alone:
        saved = seconds * (1 - 1 / len(by_rank))
        share_out = f"Share the evaluation among all {len(by_rank):,} ranks."
        line = "DataLoader(..., sampler=DistributedSampler(validation_set, shuffle=False))"
        advice.append(Advice(share_out, line=line, speedup=_speedup(total, saved)))
    advice.append(Advice("Evaluate on half as many samples.", speedup=_speedup(total, seconds / 2)))
    return Cost("evaluation", seconds, f"{text}.", advice)


def _evaluating_function(steady: StepTable, column: int, samples: JobSamples) -> str | None:
    """Names the user's outermost function that runs in an evaluation's windows, and in no other."""
    rank, ends = steady.ranks[column], steady["end"][:, column]
    evaluates = steady["evaluation"][:, column] > 0
    windows = np.stack([ends - steady.durations[:, column], ends], axis=1)
    process, span = (rank.node, rank.rank), steady.span(rank.node)
    inside = [t for t in samples.during(process, span, windows[~evaluates]) if t.thread == TRAINING]
    outside = samples.during(process, span, windows[evaluates])
    usual = {frame[:2] for each in outside for frame in each.stack.frames}
    found: dict[str, float] = {}

    def is_evaluating(frame: Frame) -> bool:
        """A host that runs ahead of its GPU is seldom seen in the steps. Then only names tell."""
        if sum(each.samples for each in outside) < thresholds.MIN_STACK_SAMPLES:
            return bool(EVALUATING.search(frame.name))
        return frame[:2] not in usual

    for each in inside:
        own = (frame for frame in each.stack.frames if not frame.is_library)
        if frame := next(filter(is_evaluating, own), None):
            name = f"`{frame.name}` ({frame.file.rpartition('/')[2]})"
            found[name] = found.get(name, 0.0) + each.seconds
    best = max(found, key=found.__getitem__, default=None)
    least = float(steady["evaluation"][:, column].sum()) / 4
    is_sure = best and found[best] >= min(least, sum(each.seconds for each in inside) / 4)
    return best if is_sure else None


def _pause(clock: WallClock, table: StepTable, found: FoundPause, samples: JobSamples) -> Cost:
    pause = found.pause
    column = next((c for c, rank in enumerate(table.ranks) if rank.rank == pause.rank), 0)
    rank, where = table.ranks[column], WHERE.get(pause.phase or "", f"in its {pause.phase} phase")
    who = "The job" if pause.rank is None else f"Rank {rank.rank} on {rank.node}"
    text = f"{who} paused once for {duration(pause.seconds)} at step {pause.step:,}"
    text += f", {where}" * (pause.phase is not None and bool(table["compute"].any()))
    during = samples.training_thread((rank.node, rank.rank), found.spans[column])
    if spots := find_hotspots(during, samples.traits.loops):
        text += f": {spots[0].description}"
    text += ". That is left out of the step time"
    is_untimed = "goodput" in clock.unmeasured and not spots
    text += ", and may be an evaluation or a checkpoint." if is_untimed else "."
    if pause.seconds < thresholds.WORTH_FIXING * clock.seconds:
        return Cost("pause", pause.seconds, text)
    place = f" on {rank.node}" * (pause.rank is not None)
    advice = Advice(
        f"Unless the pause at step {pause.step:,} was meant, see what the job's output and the "
        f"kernel's log{place} say of that time.",
        speedup=_speedup(clock.seconds, pause.seconds),
        assumes="it does not pause",
    )
    return Cost("pause", pause.seconds, text, [advice])


def _start_up(run: Run, clock: WallClock, table: StepTable, samples: JobSamples) -> Cost:
    rank, text = table.ranks[0], f"Start-up takes {duration(clock.startup_seconds)}"
    span = Span(run.clock.span.start, float(table.edges(rank.node)[table.first_steady_row]))
    before: list[StackTime] = [
        each
        for number in (None, rank.rank)
        for each in samples.training_thread((rank.node, number), span)
    ]
    advice = "Shorten start-up: keep prepared data and compiled code on disk between runs."
    if found := distinctive(scaled_to(before, 1.0), [], samples.traits.loops):
        spot, share = found
        text += f", of which {share:.0%} of the sampled part is in {spot.description}"
        advice = f"Shorten start-up: keep the result of {spot.name} on disk between runs."
    speedup = _speedup(clock.seconds, clock.startup_seconds / 2)
    tip = Advice(
        advice,
        speedup=speedup,
        assumes=f"it halves, in a run of {counted(table.step_count, 'step')}",
    )
    return Cost("startup", clock.startup_seconds, f"{text}.", [tip])
