"""Which way a noisy curve is heading. docs/summary.md states the rules.

Every curve is turned so that lower is better. Slopes are per doubling of the steps: a loss that
follows a power law looks flat on a linear plot long before it has stopped falling.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from telemetry.models.counters import Floats
from telemetry.models.run import Curve
from telemetry.summary.figures import CurveSummary, Trend

FEWEST_POINTS = 5  # Fewer cannot tell a trend from noise.
BLOCKS = 30  # Averaging over a thirtieth of a run also evens out epochs and slow wobbles.
FITTED_BLOCKS, FEWEST_FITTED = 12, 4
NEGLIGIBLE = 0.02  # Of the curve's level or gain. Runs that differ only in seed differ this much.
NOISE_MAY_HIDE = 2.5  # Tolerances. A curve that is noisier is never called level.
STEADY_RISES, STEADY_RISE = 3, 0.1  # So many in a row, by this share in all, are no chance.
TAILS = (1 / 3, 1 / 2, 2 / 3, 3 / 4)  # A longer one sees through more noise.
SHORTEST_PLATEAU = 0.25  # Of the run. Curves often rest for less, and then move on.
CLEAR = 4.0  # Standard errors. The best of many blocks lies two below the rest by chance alone.
LARGEST = 1e100  # Stands for infinity, and can still be squared.


class Slope(NamedTuple):
    gain: float  # For each doubling of the steps.
    margin: float  # 95% confidence, either way.


def tidied(curve: Curve) -> tuple[Floats, Floats]:
    """Returns a curve's steps and values. Where a restart repeated steps, later values stand."""
    later = np.minimum.accumulate(np.append(curve.steps, np.inf)[::-1])[::-1][1:]
    kept = (curve.steps < later) & ~np.isnan(curve.values)
    return curve.steps[kept], np.clip(curve.values[kept], -LARGEST, LARGEST)


def smoothed(steps: Floats, values: Floats, most: int) -> tuple[Floats, Floats]:
    """The middle step of each of some equal blocks, and the mean of its middle half of values."""
    blocks = np.array_split(np.arange(len(steps)), min(most, len(steps)))
    middles = steps[[rows[len(rows) // 2] for rows in blocks]]
    return middles, np.array([_middle_mean(values[rows]) for rows in blocks])


def _middle_mean(values: Floats) -> float:
    cut = (len(values) + 1) // 4
    return float(np.sort(values)[cut : len(values) - cut].mean())


def _student(freedom: int) -> float:
    """Approximates the 97.5th percentile of Student's t."""
    return 1.96 + 2.4 / freedom + 3 / freedom**2


def _scatter(values: Floats) -> float:
    """Estimates the noise's standard deviation in the later two thirds, whatever the trend."""
    bends = np.abs(np.diff(values[min(len(values) // 3, len(values) - FEWEST_POINTS) :], 2))
    deviation = max(np.quantile(bends, [0.5, 0.7]) / [0.674, 1.036])  # As a normal one has them.
    return float(deviation) / 6**0.5 * _student(len(bends)) / 1.96


@dataclass(frozen=True, eq=False)
class OrientedCurve:
    """A curve of at least `FEWEST_POINTS`, on which lower is better."""

    steps: Floats
    values: Floats

    @cached_property
    def blocks(self) -> tuple[Floats, Floats]:
        return smoothed(self.steps, self.values, BLOCKS)

    @property
    def levels(self) -> Floats:
        return self.blocks[1]

    @cached_property
    def scatter(self) -> float:
        return _scatter(self.values)

    @cached_property
    def noise(self) -> float:
        """The standard deviation of a block's level."""
        return max(
            _scatter(self.levels), self.scatter * (len(self.levels) / len(self.steps)) ** 0.5
        )

    @cached_property
    def best(self) -> int:
        return int(self.levels.argmin())

    @cached_property
    def gain(self) -> float:
        """The fall from the start to the best block, or 0 if noise could have made it."""
        best = float(self.levels[self.best])
        by_blocks = float(self.levels[: self.best + 1].max()) - best
        at_once = float(self.values[0]) - best  # The first block may hide a quick fall.
        return max(
            by_blocks * (by_blocks > 1.5 * CLEAR * self.noise),
            at_once * (at_once > 1.5 * CLEAR * self.scatter),
        )

    @cached_property
    def tolerance(self) -> float:
        """The least change that counts, whatever the first steep fall and however near 0."""
        best = float(self.levels[self.best])
        later = float(self.levels[-(-len(self.levels) // 10)]) - best  # After the first tenth.
        scale = max(abs(best), min(later, self.gain / 4))
        return NEGLIGIBLE * min(scale, self.gain or scale)

    def slope(self, tail: float) -> Slope:
        count = max(round(len(self.steps) * tail), FEWEST_FITTED)
        steps, levels = smoothed(self.steps[-count:], self.values[-count:], FITTED_BLOCKS)
        x = np.log2(steps - min(self.steps[0] - 1, 0))
        x, y, freedom = x - x.mean(), levels - levels.mean(), len(x) - 2
        rise = float(x @ y / (x @ x))
        error = float(np.sum((y - rise * x) ** 2) / freedom / (x @ x)) ** 0.5
        # A few residuals may be small by chance, so the margin is at least the noise's.
        by_noise = self.scatter * (len(x) / count / float(x @ x)) ** 0.5
        return Slope(-rise, max(_student(freedom) * error, by_noise * 1.96))

    def setback(self) -> Trend | None:
        """Returns the trend of a curve that ends clearly worse than it has been, or None."""
        levels, best = self.levels, float(self.levels[self.best])
        # A cut in the learning rate brings the best value, and far less noise after it.
        since = levels[self.best :]
        noise = _scatter(since) if len(since) >= FITTED_BLOCKS else self.noise
        noise = float(np.clip(noise, self.noise / 2, self.noise))
        least = max(self.tolerance, NEGLIGIBLE / 2 * abs(best), CLEAR * noise)
        has_blown_up = levels[-1] - levels[: max(self.best, 1)].max() > 2 * least
        has_risen = levels[-2:].min() - (levels[1:] + levels[:-1]).min() / 2 > least
        is_rising = (np.diff(since) > 0).all() and (
            len(since) > STEADY_RISES
            and levels[-1] - best > max(STEADY_RISE * abs(best), self.tolerance)
        )
        if not (has_risen or is_rising or has_blown_up):
            return None
        worst = float(since.max())
        is_mending = worst - levels[-1] > max((worst - best) / 2, least)
        return Trend.RECOVERING if is_mending else Trend.WORSENING

    def is_improving(self, tail: float) -> bool:
        gain, margin = self.slope(tail)
        return gain > max(self.tolerance, 1.5 * margin)

    def has_just_gained(self) -> bool:
        """Whether it dropped late, or steadily over a few points, which no line fits well."""
        levels = self.levels
        before = levels[: round(len(levels) * (1 - SHORTEST_PLATEAU))].min()
        is_steady = bool((np.diff(levels[-FEWEST_POINTS:]) < 0).all())
        return bool(before - levels[-1] > max(self.tolerance, CLEAR * self.noise * (not is_steady)))

    def is_level(self, tail: float) -> bool:
        gain, margin = self.slope(tail)
        return gain <= self.tolerance and abs(gain) + margin <= NOISE_MAY_HIDE * self.tolerance

    def level_from(self) -> float | None:
        """The step at which it came to its last level for good, if that was long enough ago."""
        steps, levels = self.blocks
        above = levels - np.median(levels[-max(len(levels) // 4, 2) :])
        away = above > max(self.tolerance, 3 * self.noise)
        left = int(np.flatnonzero(away[1:] & away[:-1]).max(initial=-1)) + 1
        reached = steps[left:][above[left:] <= self.tolerance]
        latest = self.steps[-1] - SHORTEST_PLATEAU * (self.steps[-1] - self.steps[0])
        return float(reached[0]) if reached.size and reached[0] <= latest else None

    def recent_change(self) -> float:
        """Returns the change over the last third."""
        _, levels = smoothed(self.steps, self.values, FITTED_BLOCKS)
        return float(levels[-1] - levels[-1 - len(levels) // 3])

    def trend(self) -> Trend | None:
        if setback := self.setback():
            return setback
        if self.is_improving(TAILS[0]) or self.has_just_gained():
            return Trend.IMPROVING
        if self.gain and any(map(self.is_level, TAILS)) and self.level_from() is not None:
            return Trend.LEVEL
        if self.is_improving(TAILS[1]) and self.slope(TAILS[0]).gain > self.tolerance:
            return Trend.IMPROVING
        is_quiet = max(self.noise, abs(self.levels[0] - self.levels[-1])) <= self.tolerance
        return Trend.FLAT if is_quiet and not self.gain else None


def judged_points(curve: Curve) -> tuple[Floats, Floats]:
    """Returns a tidied curve, without a score from before training that beats the next one."""
    steps, values = tidied(curve)
    if curve.kind == "score" and len(steps) > 1 and steps[0] <= 1 and values[0] > values[1]:
        return steps[1:], values[1:]  # An untrained model's BLEU can read nearly 1.
    return steps, values


def is_smoothed(curve: CurveSummary) -> bool:
    """Whether its last and best values are means of several points."""
    return not curve.is_evaluation and curve.points > BLOCKS


def summarized(curve: Curve) -> CurveSummary:
    steps, values = judged_points(curve)
    sign = -1 if curve.kind == "score" else 1
    oriented = OrientedCurve(steps, sign * values)
    trend = oriented.trend() if len(steps) >= FEWEST_POINTS else None
    # An evaluation's best is a checkpoint to go back to. One lucky batch is nothing of the kind.
    at, levels = (steps, sign * values) if curve.is_evaluation else oriented.blocks
    level_from = oriented.level_from() if trend is Trend.LEVEL else None

    def finite(value: float) -> float | None:
        return float(value) if abs(value) < LARGEST / len(steps) else None

    return CurveSummary(
        name=curve.name,
        kind=curve.kind,
        is_evaluation=curve.is_evaluation,
        points=len(steps),
        first=finite(values[0]),
        last=finite(sign * levels[-1]),
        last_step=int(steps[-1]),
        best=finite(sign * levels.min()),
        best_step=int(at[levels.argmin()]),
        recent_change=None if trend is None else finite(sign * oriented.recent_change()),
        trend=trend,
        level_from_step=None if level_from is None else int(level_from),
    )
