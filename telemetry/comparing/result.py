"""Puts a comparison together, and decides a gate on it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from telemetry.analysis import thresholds
from telemetry.analysis.comparison import Comparison, compare, step_seconds_of
from telemetry.comparing.differences import SettingChange, changed_settings
from telemetry.comparing.moved import MovedCode, moved_code
from telemetry.comparing.sides import ComparedRun
from telemetry.comparing.speed import (
    INTERFERENCE,
    Speed,
    common_unit,
    compare_speed,
    interference_between,
    typical,
)
from telemetry.text.report import describe_ending
from telemetry.text.units import counted, duration

CAVEATS = {
    "batches": "The size of a batch is not known for both runs, so batches count as equal work.",
    "steps": "Only step time is known, so this assumes that a step is the same work in both runs.",
}


@dataclass(frozen=True)
class RunComparison:
    a: ComparedRun  # Of several baselines, the typical one.
    b: ComparedRun
    baselines: tuple[str, ...]
    step: Comparison
    speed: Speed
    settings: tuple[SettingChange, ...]
    moved: tuple[MovedCode, ...]
    warnings: tuple[str, ...]
    limit: float | None  # The slowdown that a gate allows.

    @property
    def is_cut_short(self) -> bool:
        return bool(self.b.diagnosis.failure or self.b.diagnosis.stall)

    @property
    def fails_gate(self) -> bool:
        if self.limit is None:
            return False
        return self.is_cut_short or (
            self.speed.exceeds_noise and bool(self.speed.slowdown > self.limit)
        )

    def to_json(self) -> dict[str, Any]:
        gate = None if self.limit is None else {"limit": self.limit, "failed": self.fails_gate}
        return self.step.to_json() | {
            "speed": asdict(self.speed),
            "baselines": self.baselines,
            "settings": list(map(asdict, self.settings)),
            "moved": list(map(asdict, self.moved)),
            "warnings": self.warnings,
            "gate": gate,
        }


def compare_runs(
    baselines: Sequence[ComparedRun], b: ComparedRun, limit: float | None = None
) -> RunComparison:
    for run in (*baselines, b):
        step_seconds_of(run.diagnosis)
    unit = common_unit([*baselines, b])
    a, speed = typical(baselines, unit), compare_speed(baselines, b, unit)
    step = compare(a.diagnosis, b.diagnosis)
    is_interference = speed.cause == INTERFERENCE
    return RunComparison(
        a=a,
        b=b,
        baselines=tuple(run.name for run in baselines),
        step=replace(step, resource=None) if is_interference else step,
        speed=speed,
        settings=tuple(changed_settings(a, b)),
        moved=() if is_interference else tuple(moved_code(a, b, unit)),
        warnings=tuple(_warnings(a, b, speed, limit)),
        limit=limit,
    )


def _warnings(a: ComparedRun, b: ComparedRun, speed: Speed, limit: float | None) -> Iterator[str]:
    if speed.unit in CAVEATS:
        yield CAVEATS[speed.unit]
    if pushed := interference_between(a, b):
        run, other = (b, a) if pushed > 0 else (a, b)
        if (worse := run.interference) and (better := other.interference):
            yield (
                f"Other programs took {worse.cores:.1f} cores on {worse.node} during {run.name}, "
                f"which slowed it by up to {worse.slowdown:.0%}, against {better.slowdown:.0%} for "
                f"{other.name}. Run it again on a quiet machine."
            )
    for run in (a, b):
        found = run.diagnosis
        if found.failure or found.stall:
            yield f"{run.name} is judged by the steps that it took. {describe_ending(found)}."
        if (steps := found.steps.count or 0) < thresholds.STEPS_FOR_HIGH:
            yield f"{run.name} has only {counted(steps, 'step')}, so its noise is poorly known."
    old, new = a.startup_seconds, b.startup_seconds
    if old is not None and new is not None and abs(new - old) >= thresholds.LONG_START_SECONDS:
        yield f"Start-up went from {duration(old)} to {duration(new)}, which the speed leaves out."
    if limit is not None and speed.noise > limit:
        yield f"The noise is above the limit: a slowdown of up to {speed.noise:.0%} would pass."
