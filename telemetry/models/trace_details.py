"""What a diagnosis tells of a run's profiler traces. Field names are keys of its JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TimedName:
    """The time of one kernel, operator or part of the code, in an average step."""

    name: str
    seconds_per_step: float
    calls_per_step: float | None = None


@dataclass(frozen=True)
class RankBreakdown:
    """One rank's average step in its trace. The four figures after `step_seconds` add up to it."""

    rank: int
    step_seconds: float
    compute_seconds: float
    exposed_communication_seconds: float
    copy_seconds: float
    idle_seconds: float
    idle_loader_seconds: float  # The part of `idle_seconds` in which the host fetches a batch.
    communication_seconds: float  # Exposed or not.


@dataclass(frozen=True)
class CollectiveTime:
    """One rank's collectives of one kind in one process group."""

    kind: str
    group_size: int | None
    calls_per_step: float
    bytes_per_step: float | None
    seconds_per_step: float
    exposed_seconds_per_step: float
    transfer_seconds_per_step: float | None  # Less the wait for peers. It needs every rank.


@dataclass(frozen=True)
class TraceDetails:
    """What profiler traces show. The lists after `ranks` are of one rank, the longest first."""

    steps: int
    windows: int
    steps_from: str
    device: str
    world_size: int | None
    rank: int
    file: str | None  # That rank's trace, if the recording holds it.
    ranks: tuple[RankBreakdown, ...]
    kernels: tuple[TimedName, ...]
    collectives: tuple[CollectiveTime, ...]
    operators: tuple[TimedName, ...]
    idle: tuple[TimedName, ...]  # Where the host is while the device idles.
