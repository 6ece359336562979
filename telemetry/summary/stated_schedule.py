"""What did the learning rate do, by the job's own settings? For a log that prints no rate."""

import math
from collections.abc import Iterator
from dataclasses import replace

from telemetry.models.given import Given, Schedule
from telemetry.summary.figures import LearningRate
from telemetry.text.units import counted, figure, listed

DECAYS = {
    "linear": "decays in a straight line",
    "cosine": "decays along a cosine",
    "exponential": "decays exponentially",
    "inverse-square-root": "decays as the inverse square root of the step",
    "steps": "is cut in steps",
    "cyclic": "falls and rises in cycles",
    "other": "decays",
}
ENDING_DECAYS = ("linear", "cosine")


def answer(given: Given, last_step: int | None) -> tuple[LearningRate, Iterator[str]]:
    """Returns the figures and the sentences for a stated schedule."""
    assert given.schedule
    schedule = replace(given.schedule, end_step=given.schedule.end_step or given.planned_steps)
    if schedule.warmup_share and schedule.end_step:
        warmup = math.ceil(schedule.warmup_share * schedule.end_step)
        schedule = replace(schedule, warmup_steps=warmup)
    rate = LearningRate(
        first=schedule.peak if schedule.warmup_steps == 0 else None,
        peak=schedule.peak,
        last=_rate_at(schedule, last_step) if last_step else None,
        warmup_end_step=schedule.warmup_steps or None,
        decay=schedule.decay,
        is_given=True,
    )
    return rate, _describe(schedule, rate, last_step)


def _rate_at(schedule: Schedule, step: int) -> float | None:
    """Returns the rate at a step, or None if the settings leave it open."""
    peak, warmup, floor = schedule.peak, schedule.warmup_steps, schedule.floor or 0.0
    if peak is None or warmup is None:
        return None
    if step < warmup:
        return peak * step / warmup if schedule.is_warmup_linear else None
    if schedule.decay == "none":
        return peak
    if schedule.decay == "inverse-square-root" and warmup:
        return max(peak * math.sqrt(warmup / step), floor)
    if schedule.decay == "steps" and schedule.cut_factor and schedule.cut_factor <= 1:
        every, cuts = schedule.cut_every_steps, sum(cut <= step for cut in schedule.cut_steps)
        return peak * schedule.cut_factor ** (step // every if every else cuts)
    if schedule.decay in ENDING_DECAYS and (end := schedule.end_step) and end > warmup:
        done = min((step - warmup) / (end - warmup), 1.0)
        left = 1 - done if schedule.decay == "linear" else (1 + math.cos(math.pi * done)) / 2
        return floor + (peak - floor) * left
    return None


def _describe(schedule: Schedule, rate: LearningRate, last_step: int | None) -> Iterator[str]:
    yield f"It was not recorded, but is given by the job's settings, as `{schedule.name}`."
    peak = f"a peak of {figure(schedule.peak)}" if schedule.peak else "its peak"
    if schedule.warmup_steps:
        start = f"It warms up over {counted(schedule.warmup_steps, 'step')} to {peak}"
    elif schedule.warmup_share:
        start = f"It warms up over {schedule.warmup_share:.1%} of the steps to {peak}"
    else:
        start = f"It {'begins at' if schedule.warmup_steps == 0 else 'has'} {peak}"
    yield f"{start}, and then {_describe_decay(schedule)}."
    if last_step and last_step < (schedule.warmup_steps or 0):
        level = f", at {figure(rate.last)}" if rate.last else ""
        yield f"At step {last_step:,} it was still warming up{level}."
    elif rate.last is not None and schedule.decay != "none":
        yield f"That makes it {figure(rate.last)} at step {last_step:,}."


def _describe_decay(schedule: Schedule) -> str:
    if schedule.decay == "none":
        return "stays there"
    if schedule.cut_factor and (schedule.cut_every_steps or schedule.cut_steps):
        when = f"at step {listed([f'{cut:,}' for cut in schedule.cut_steps], 4)}"
        if schedule.cut_every_steps:
            when = f"every {counted(schedule.cut_every_steps, 'step')}"
        return f"is multiplied by {figure(schedule.cut_factor)} {when}"
    text = DECAYS.get(schedule.decay, DECAYS["other"])
    if schedule.decay in ENDING_DECAYS and schedule.end_step:
        text += f" to {figure(schedule.floor or 0)} by step {schedule.end_step:,}"
    return text
