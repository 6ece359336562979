"""Which run does more work in a second by the wall clock, and whether that is just noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from telemetry.analysis import thresholds
from telemetry.comparing.sides import UNITS, ComparedRun

INTERFERENCE = "other-programs"


@dataclass(frozen=True)
class Speed:
    """Field names are the keys of `speed` in `compare --json`."""

    unit: str  # Of the work: "tokens", "samples", "batches" or "steps".
    a_per_second: float
    b_per_second: float
    speedup: float
    noise: float  # Identical runs may differ by a factor of 1 + noise.
    exceeds_noise: bool
    cause: str | None  # A key of `change_seconds`, or "other-programs".
    change_seconds: dict[str, float]  # For the work of one of A's steps.

    @property
    def slowdown(self) -> float:
        """The share by which B takes longer for the same work."""
        return 1 / self.speedup - 1


def common_unit(runs: Sequence[ComparedRun]) -> str:
    return next(unit for unit in UNITS if all(unit in run.work_per_step for run in runs))


def typical(baselines: Sequence[ComparedRun], unit: str) -> ComparedRun:
    """Returns the baseline of median speed, or the slower of two."""
    return sorted(baselines, key=lambda run: run.speed(unit))[(len(baselines) - 1) // 2]


def compare_speed(baselines: Sequence[ComparedRun], b: ComparedRun, unit: str) -> Speed:
    a = typical(baselines, unit)
    scale = a.work_per_step[unit] / b.work_per_step[unit]
    parts = {name: b.parts[name] * scale - seconds for name, seconds in a.parts.items()}
    speedup = b.speed(unit) / a.speed(unit)
    own_noise = max(math.hypot(a.noise, b.noise), _spread([r.speed(unit) for r in baselines]))
    # Other programs can explain only a change in the direction in which they pushed.
    pushed = interference_between(a, b)
    noise = (1 + own_noise) * (1 + max(pushed if speedup < 1 else _inverse(pushed), 0.0)) - 1
    difference = max(speedup, 1 / speedup) - 1
    cause = _largest_part(parts) if difference > noise else None
    if own_noise < difference <= noise:
        cause = INTERFERENCE
    is_clear = bool(difference > noise)
    return Speed(unit, a.speed(unit), b.speed(unit), speedup, noise, is_clear, cause, parts)


def interference_between(a: ComparedRun, b: ComparedRun) -> float:
    """Returns the share by which other programs may have slowed B more than A. 0 if slight."""
    if not (a.interference and b.interference):
        return 0.0
    share = (1 + b.interference.slowdown) / (1 + a.interference.slowdown) - 1
    return share if abs(share) >= thresholds.NOTICEABLE else 0.0


def _inverse(share: float) -> float:
    return 1 / (1 + share) - 1


def _spread(speeds: Sequence[float]) -> float:
    """Returns how far one more run like these may lie from them: two standard deviations."""
    if len(speeds) < 2:
        return 0.0
    deviation = statistics.stdev(map(math.log, speeds))
    return math.expm1(2 * deviation * math.sqrt(1 + 1 / len(speeds)))


def _largest_part(parts: dict[str, float]) -> str | None:
    change = sum(parts.values())
    largest = max(parts, key=lambda name: parts[name] * change)
    # Time that one run cannot explain may be any resource's, so the other's shares prove nothing.
    is_known = abs(parts["unexplained"]) < abs(change) / 2
    is_clear = parts[largest] / change >= thresholds.MIN_SHARE_OF_CHANGE
    return largest if is_known and is_clear else None
