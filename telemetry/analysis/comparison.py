"""What changed in the step, which resource accounts for it, and whether it is just noise."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from telemetry.analysis import thresholds
from telemetry.errors import TelemetryError
from telemetry.models.diagnosis import SCHEMA, Diagnosis
from telemetry.text.units import bit_rate, counted, duration, size


@dataclass(frozen=True)
class Comparison:
    """What changed from `a` to `b`. Field names are the keys of `compare --json`."""

    step_change_seconds: float
    noise_seconds: float
    exceeds_noise: bool
    resource: str | None  # The one that accounts for most of the change, if one does.
    change_seconds: dict[str, float]  # By share. They sum to the step's change.
    differences: tuple[str, ...]
    a: Diagnosis
    b: Diagnosis

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self), "a": self.a.to_json(), "b": self.b.to_json()}


def compare(a: Diagnosis, b: Diagnosis) -> Comparison:
    before, after = step_seconds_of(a), step_seconds_of(b)
    parts = {
        name: getattr(b.exposed_shares, name) * after - share * before
        for name, share in asdict(a.exposed_shares).items()
    }
    change = after - before
    noise = math.hypot((a.step_seconds.noise or 0.0), (b.step_seconds.noise or 0.0))
    resource = max(parts, key=lambda name: parts[name] * change)
    is_clear = abs(change) > noise and parts[resource] / change >= thresholds.MIN_SHARE_OF_CHANGE
    # Time that one run cannot explain may be any resource's, so the other's shares prove nothing.
    is_known = resource != "unexplained" and abs(parts["unexplained"]) < abs(change) / 2
    return Comparison(
        step_change_seconds=change,
        noise_seconds=noise,
        exceeds_noise=abs(change) > noise,
        resource=resource if is_clear and is_known else None,
        change_seconds=parts,
        differences=tuple(_differences(a, b)),
        a=a,
        b=b,
    )


def signed(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{duration(abs(seconds))}"


def step_seconds_of(run: Diagnosis) -> float:
    if not run.step_seconds.mean:
        raise TelemetryError(
            f"{run.run_id} has no steady steps to compare. `telemetry diagnose` says what it lacks."
        )
    return run.step_seconds.mean


def _differences(a: Diagnosis, b: Diagnosis) -> Iterator[str]:
    if (len(a.nodes), a.ranks) != (len(b.nodes), b.ranks):
        before, after = (
            f"{counted(each.ranks, 'rank')} on {counted(len(each.nodes), 'node')}"
            for each in (a, b)
        )
        yield f"It went from {before} to {after}."
    for what, name, show in (
        ("The gradients", "gradient_bytes", size),
        ("Traffic sent in a step", "transmit_bytes_per_step", size),
        ("The link's sustained rate", "sustained_bytes_per_second", bit_rate),
    ):
        old, new = getattr(a.network, name), getattr(b.network, name)
        if old and new and abs(math.log(new / old)) > thresholds.MIN_REPORTED_CHANGE:
            yield f"{what} went from {show(old)} to {show(new)}."
    for one, other in ((a, b), (b, a)):
        for slow in one.stragglers[:3]:
            if slow.rank not in {each.rank for each in other.stragglers}:
                yield f"Only in {one.run_id}, rank {slow.rank} on {slow.node} is a straggler."
