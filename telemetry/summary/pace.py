"""How long did it take, how long is a step, at what throughput, and when will it end?"""

import time
from collections.abc import Iterator

from telemetry.analysis.evidence.nodes import ratio
from telemetry.summary.context import SummaryContext
from telemetry.summary.figures import Pace
from telemetry.text.parsing import LATEST
from telemetry.text.units import counted, duration, figure

WORTH_TELLING_APART = 0.95


def measure(context: SummaryContext) -> Pace:
    given, step = context.run.given, context.wall_seconds_per_step
    return Pace(
        samples_per_second=ratio(given.samples_per_step, step),
        tokens_per_second=ratio(given.tokens_per_step, step),
        planned_steps=given.planned_steps,
        remaining_seconds=_remaining_seconds(context),
    )


def _remaining_seconds(context: SummaryContext) -> float | None:
    found, planned = context.diagnosis, context.run.given.planned_steps
    step, last = found.step_seconds.mean, found.steps.last
    if planned is None or last is None or not step or last > planned or found.stall:
        return None
    if found.segments:  # The bottleneck has changed, and the present one sets the pace.
        step = found.segments[-1].step_seconds
    steady = context.steady
    return (planned - last) * (step + float(steady["evaluation"].max(1).sum()) / steady.step_count)


def describe(context: SummaryContext, pace: Pace) -> Iterator[str]:
    found, step = context.diagnosis, context.diagnosis.step_seconds
    if not found.steps.count:
        yield f"The record covers {duration(found.seconds)}, and has no steps."
        yield "For step times, add the job's log with `telemetry import`, or use `telemetry run`."
        return
    which = f" ({found.steps.first:,} to {found.steps.last:,})" * (found.steps.first != 1)
    yield f"{counted(found.steps.count, 'step')}{which} took {duration(found.seconds)}."
    if not (step.mean and step.median and step.p95):
        yield "That is too few to say how long a step takes."
        return
    yield (
        f"A step takes {duration(step.mean)} (median {duration(step.median)}, "
        f"95th percentile {duration(step.p95)})."
    )
    yield from _throughput(context, pace, context.wall_seconds_per_step or step.mean)
    yield _end(context, pace)


def _throughput(context: SummaryContext, pace: Pace, step_seconds: float) -> Iterator[str]:
    rates = {"samples": pace.samples_per_second, "tokens": pace.tokens_per_second}
    for unit, rate in rates.items():
        if rate:
            each = f"{figure(rate * step_seconds)} a step, {context.source(f'{unit}_per_step')}"
            yield f"By the wall clock, that is {figure(rate)} {unit} a second ({each})."
    clock = context.diagnosis.wall_clock
    if clock and clock.steps_per_hour < WORTH_TELLING_APART * 3600 / step_seconds:
        yield (
            f"The whole run did {figure(clock.steps_per_hour)} steps an hour, and "
            f"{figure(3600 / step_seconds)} once it was under way."
        )
    elif not any(rates.values()):
        yield f"That is {figure(3600 / step_seconds)} steps an hour."
    if not any(rates.values()):
        yield "For samples a second, give `--samples-per-step N`."


def _end(context: SummaryContext, pace: Pace) -> str:
    run, found, planned = context.run, context.diagnosis, pace.planned_steps
    if found.stall:
        return "It has stalled, so no end is in sight."
    if planned is None:
        may_stop_anywhere = not run.has_phases or run.watch or run.has_traced_steps
        is_over = run.is_finished and not may_stop_anywhere
        return "It has ended." if is_over else "For when it will end, give `--planned-steps N`."
    plan = f"{counted(planned, 'planned step')} ({context.source('planned_steps')})"
    if pace.remaining_seconds is None:
        return f"It has gone past its {plan}."
    if not pace.remaining_seconds:
        return f"It did all {plan}."
    left = planned - (found.steps.last or 0)
    end = time.localtime(min(run.clock.span.end + pace.remaining_seconds, LATEST))
    # An imported log may have no true clock, and a run that is over will not go on.
    date = time.strftime(", ending about %Y-%m-%d %H:%M", end) * (not run.is_finished)
    return (
        f"Of {plan}, {left:,} were left: {duration(pace.remaining_seconds)} more at this pace, "
        f"and {duration(found.seconds + pace.remaining_seconds)} in all{date}."
    )
