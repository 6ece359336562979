"""What did the learning rate do?"""

from collections.abc import Iterator

import numpy as np

from telemetry.models.counters import Floats
from telemetry.models.run import Curve, Run
from telemetry.summary.figures import LearningRate
from telemetry.summary.trends import tidied
from telemetry.text.units import counted, figure

KIND = "learning-rate"
SAME = 0.02  # Of the peak. Logs round, and seldom print the very step of the peak.
FITS = 0.015  # Of the fall: how far from a named shape a decay may stray on average.
FEWEST_FOR_SHAPE, MOST_FITTED = 6, 1000
DECAYS = {
    "linear": "decayed in a straight line",
    "cosine": "decayed along a cosine",
    "exponential": "decayed exponentially",
    "inverse-square-root": "decayed as the inverse square root of the step",
    "steps": "was cut in steps",
    "cyclic": "fell and rose again, and came",
    "other": "decayed",
}


def curve_of(run: Run) -> tuple[Floats, Floats] | None:
    """Returns the steps and rates of the parameter group with the highest learning rate."""
    curves: list[Curve] = [each for each in run.curves if each.kind == KIND]
    found = [pair for pair in map(tidied, curves) if len(pair[0])]
    return max(found, key=lambda pair: pair[1].max(), default=None)


def measure(run: Run) -> LearningRate:
    if (curve := curve_of(run)) is None:
        return LearningRate()
    steps, rates = curve
    peak = float(rates.max())
    top = int(rates.argmax())
    # With restarts of the schedule, a later cycle's printed peak may chance to be the highest.
    near = np.flatnonzero(rates >= (1 - SAME) * peak)
    if near.size and (gaps := np.flatnonzero(np.diff(near) > 1)).size:
        top = int(rates[: near[gaps[0]] + 1].argmax())
    is_warmed_up = rates[0] < (1 - SAME) * peak and top < len(rates) - 1
    return LearningRate(
        first=float(rates[0]),
        peak=peak,
        last=float(rates[-1]),
        warmup_end_step=int(steps[top]) if is_warmed_up else None,
        decay=_decay(steps[top:], rates[top:]) if top < len(rates) - 1 else None,
    )


def _decay(steps: Floats, rates: Floats) -> str:
    peak = rates[0]
    if np.ptp(rates) <= SAME * abs(peak):
        return "none"
    if (rates - np.minimum.accumulate(rates)).max() > 5 * SAME * abs(peak):
        return "cyclic"
    changes = np.flatnonzero(np.diff(rates))
    is_cut = rates[changes + 1] <= (1 - 5 * SAME) * rates[changes]  # Rounding makes smaller stairs.
    if 2 * len(changes) < len(rates) and is_cut.all():
        return "steps"
    rows = np.unique(np.linspace(changes[0], changes[-1] + 1, MOST_FITTED).astype(int))
    if len(rows) < FEWEST_FOR_SHAPE:
        return "other"
    errors = sorted(_fits(steps[rows], rates[rows]))
    return errors[0][1] if errors[0][0] <= FITS * np.ptp(rates) else "other"


def _fits(steps: Floats, rates: Floats) -> Iterator[tuple[float, str]]:
    """Yields the error and the name of each shape of schedule, fitted to the rates."""

    def line(x: Floats, y: Floats) -> Floats:
        return np.asarray(np.polyval(np.polyfit(x, y, 1), x))

    def error(fitted: Floats) -> float:
        return float(np.sqrt(np.mean((fitted - rates) ** 2)))

    done = (steps - steps[0]) / (steps[-1] - steps[0])
    yield error(line(done, rates)), "linear"
    for reached in np.linspace(0.05, 1, 39):  # The run may have stopped short of its schedule.
        yield error(line(np.cos(np.pi * reached * done), rates)), "cosine"
    if rates.min() > 0:
        yield error(np.exp(line(done, np.log(rates)))), "exponential"
    if steps[0] > 0:
        yield error(np.median(rates * np.sqrt(steps)) / np.sqrt(steps)), "inverse-square-root"


def describe(run: Run, rate: LearningRate) -> Iterator[str]:
    curve = curve_of(run)
    if curve is None or rate.first is None or rate.peak is None or rate.last is None:
        yield "It was not recorded. Import a log or a TensorBoard folder that has it."
        return
    first, peak, last = map(figure, (rate.first, rate.peak, rate.last))
    end = f"step {curve[0][-1]:,.0f}"
    if len(curve[0]) == 1:
        yield f"It was recorded once, as {last} at {end}."
    elif rate.decay is None:
        yield f"It rose from {first} to {last}, and was still rising at {end}."
    elif rate.warmup_end_step is None and rate.decay == "none":
        yield f"It stayed at {peak}, with no warm-up or decay seen."
    else:
        if rate.warmup_end_step is None:
            yield f"It began at its peak of {peak}, with no warm-up seen."
        else:
            yield f"It warmed up from {first} to a peak of {peak} at step {rate.warmup_end_step:,}."
        if rate.decay == "none":
            yield f"It stayed there until {end}."
        else:
            yield f"Then it {DECAYS[rate.decay]} to {last} by {end}."
    if (groups := sum(each.kind == KIND for each in run.curves)) > 1:
        yield f"That is the highest of {counted(groups, 'rate')}."
