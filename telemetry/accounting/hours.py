"""Counts a job's hours inside a period, by what they went on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from telemetry.accounting.records import COMPUTE, JobRecord, Use
from telemetry.models.counters import Span, overlap


class CauseHours(NamedTuple):
    cause: str
    lost: float
    suspected: float


@dataclass
class Hours:
    """GPU-hours or core-hours. `compute`, `lost`, `suspected` and `unknown` add up to `total`."""

    total: float = 0.0
    by_use: dict[Use, float] = field(default_factory=lambda: defaultdict(float))

    @classmethod
    def sum(cls, each: Iterable["Hours"]) -> "Hours":
        added = cls()
        for hours in each:
            added.total += hours.total
            for use, amount in hours.by_use.items():
                added.by_use[use] += amount
        return added

    @property
    def compute(self) -> float:
        return self.by_use.get(COMPUTE, 0.0)

    @property
    def lost(self) -> float:
        return sum(hours for use, hours in self.by_use.items() if use.is_sure and use != COMPUTE)

    @property
    def suspected(self) -> float:
        return sum(hours for use, hours in self.by_use.items() if not use.is_sure)

    @property
    def unknown(self) -> float:
        return max(self.total - sum(self.by_use.values()), 0.0)

    @property
    def causes(self) -> list[CauseHours]:
        """The causes of loss, the largest first."""
        names = sorted({use.name for use in self.by_use if use != COMPUTE})
        found = (
            CauseHours(name, *(self.by_use.get(Use(name, sure), 0.0) for sure in (True, False)))
            for name in names
        )
        return sorted(found, key=lambda each: -each.lost - each.suspected)

    def of_cause(self, name: str) -> "Hours":
        own = {use: hours for use, hours in self.by_use.items() if use.name == name}
        return Hours(sum(own.values()), own)


class JobHours(NamedTuple):
    """A job's hours on some or all of its nodes."""

    record: JobRecord
    has_gpus: bool  # Otherwise they are core-hours.
    hours: Hours


def hours_by_node(record: JobRecord, period: Span) -> dict[str, JobHours]:
    has_gpus, held = record.holdings()
    nodes: dict[str, Hours] = defaultdict(Hours)
    for part, count in held:
        if (seconds := overlap(part.span, period)) > 0:
            nodes[part.node].total += count * seconds / 3600
    for stretch in record.verdict.stretches if record.verdict else ():
        if (seconds := overlap(stretch.span, period)) > 0 and stretch.node in nodes:
            for use, mean_count in stretch.uses:
                nodes[stretch.node].by_use[use] += mean_count * seconds / 3600
    return {node: JobHours(record, has_gpus, hours) for node, hours in nodes.items()}
