"""What the report keeps of each job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from telemetry.models.counters import Span, overlap
from telemetry.models.diagnosis import Cause, Confidence, Verdict
from telemetry.models.job import JobPart, ScheduledJob


class Use(NamedTuple):
    """What some time went on: computing, or a cause of loss. Time with no use is unknown."""

    name: str
    is_sure: bool = True


COMPUTE, IDLE, STALL = Use("compute"), Use("idle"), Use("stall")


@dataclass(frozen=True)
class UsedSpan:
    """How many of a job's GPUs on one node went on each use, on average over a span.

    For a job that holds no GPU, they are its cores.
    """

    node: str
    span: Span
    uses: tuple[tuple[Use, float], ...]


@dataclass(frozen=True)
class JobVerdict:
    """The part of a job's diagnoses that the report needs."""

    verdict: Verdict
    cause: Cause | None
    confidence: Confidence
    fix: str | None
    has_unused_gpus: bool  # For all of its time. Then the fix is about those.
    parts: tuple[JobPart, ...]  # The job's, with what only reading it tells of their resources.
    stretches: tuple[UsedSpan, ...]
    compared_nodes: tuple[str, ...]  # Those on which a slow rank would have shown.
    slow_nodes: dict[str, float]  # Each one's lag, as a share of the step.
    made_at: float  # By the server's clock.


@dataclass(frozen=True)
class JobRecord:
    """A job as it was last listed, with its verdict if it has been diagnosed."""

    job: ScheduledJob
    verdict: JobVerdict | None = None

    @property
    def is_running(self) -> bool:
        return self.job.state == "running"

    def holdings(self) -> tuple[bool, list[tuple[JobPart, int]]]:
        """Returns whether the job holds GPUs, and each part with its GPUs, or else its cores."""
        read = {(p.node, p.span.start): p for p in (self.verdict.parts if self.verdict else ())}
        known = [read.get((part.node, part.span.start), part) for part in self.job.parts]
        has_gpus, counts = count_held(known)
        return has_gpus, list(zip(self.job.parts, counts, strict=True))

    def is_during(self, span: Span) -> bool:
        return overlap(self.job.span, span) > 0


def count_held(parts: Sequence[JobPart]) -> tuple[bool, list[int]]:
    """Returns whether any part holds a GPU, and each part's GPUs if so, or else its cores."""
    gpus = [part.gpu_count or len(part.gpus) for part in parts]
    return (True, gpus) if any(gpus) else (False, [part.cores or 0 for part in parts])
