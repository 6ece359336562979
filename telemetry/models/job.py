"""A job as its scheduler sees it: whose it is, and what it holds on each node."""

from dataclasses import dataclass

from telemetry.models.counters import Span

UNKNOWN_OWNER = "unknown"


@dataclass(frozen=True)
class JobPart:
    """What a job holds on one node. Two pods on a node are two parts."""

    node: str
    span: Span
    gpu_count: int | None = None  # None if it is not known.
    gpus: tuple[str, ...] = ()  # The UUIDs of those that are known.
    cores: int | None = None


@dataclass(frozen=True)
class RunInJob:
    """One attempt of a run with steps, which was wrapped or probed inside a job."""

    run_id: str
    owner: str
    span: Span


@dataclass(frozen=True)
class ScheduledJob:
    """One start of a Slurm job, or of a set of pods. A requeue is the next attempt."""

    run_id: str  # As its user knows it: 48213, 48210_3, or the pods' common name.
    scheduler: str  # "slurm" or "kubernetes".
    owner: str  # A user, or a namespace.
    account: str | None
    state: str  # As `RunSummary.state`.
    parts: tuple[JobPart, ...]
    attempt: int = 1
    node_count: int | None = None  # By the scheduler. Nodes with no collector have no part.
    runs: tuple[RunInJob, ...] = ()
    is_from_exporters: bool = False  # No collector of ours has seen it.
    # The rest is known only once the job has been read.
    shared_nodes: tuple[str, ...] = ()  # Where other jobs ran meanwhile.
    steps_from: str | None = None  # The run that it is judged by.

    @property
    def span(self) -> Span:
        return Span(min(p.span.start for p in self.parts), max(p.span.end for p in self.parts))

    @property
    def gpu_count(self) -> int:
        return sum(part.gpu_count or 0 for part in self.parts)

    @property
    def cores(self) -> int:
        return sum(part.cores or 0 for part in self.parts)
