"""The answer, as every front end shows it. Field names are the keys of `diagnose --json`."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

SCHEMA = 1


class Verdict(StrEnum):
    COMPUTE = "compute"
    NETWORK = "network"
    IO = "io"
    INCONCLUSIVE = "inconclusive"


class Cause(StrEnum):
    GPU = "gpu"
    CPU = "cpu"
    HOST = "host"
    THROTTLED = "throttled"
    BANDWIDTH = "bandwidth"
    LATENCY = "latency"
    LOSS = "loss"
    INTRA_NODE = "intra-node"
    DISK = "disk"
    REMOTE_STORAGE = "remote-storage"
    PREPROCESSING = "preprocessing"
    CHECKPOINT = "checkpoint"


class Confidence(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@dataclass(frozen=True)
class Steps:
    count: int | None = 0
    first: int | None = None
    last: int | None = None


@dataclass(frozen=True)
class StepSeconds:
    """Start-up, warm-up and evaluation are left out. Checkpoints are not."""

    mean: float | None = None
    median: float | None = None
    p95: float | None = None


@dataclass(frozen=True)
class Shares:
    """Of the step's critical path. They sum to 1."""

    compute: float = 0.0
    network: float = 0.0
    io: float = 0.0
    unexplained: float = 1.0


@dataclass(frozen=True)
class OutsideSteps:
    """Time that is in the run and in no step. Start-up lasts until the first step has ended."""

    startup_seconds: float | None = None
    warmup_steps: int | None = None
    warmup_seconds: float | None = None
    evaluation_seconds: float | None = None


@dataclass(frozen=True)
class Straggler:
    rank: int
    node: str
    seconds_per_step: float


@dataclass(frozen=True)
class Network:
    """How the step relates to traffic, on the link that is busy for longest."""

    node: str | None = None
    link: str | None = None
    gradient_bytes: int | None = None
    transmit_bytes_per_step: float | None = None
    receive_bytes_per_step: float | None = None
    sustained_bytes_per_second: float | None = None
    wire_seconds_per_step: float | None = None
    throughput_correlation: float | None = None
    wire_time_slope: float | None = None


@dataclass(frozen=True)
class NodeSummary:
    name: str
    gpus: int | None
    gpu_utilization: float | None
    cpu_busy: float | None
    receive_bytes_per_second: float | None
    transmit_bytes_per_second: float | None


@dataclass(frozen=True)
class Diagnosis:
    run_id: str
    verdict: Verdict
    cause: Cause | None
    confidence: Confidence
    attempt: int
    attempts: int
    ranks: int
    seconds: float
    coverage: float | None  # Of the run's time, by scrapes. None for a recording.
    steps: Steps
    step_seconds: StepSeconds
    outside_steps: OutsideSteps
    shares: Shares
    stragglers: tuple[Straggler, ...]
    network: Network
    nodes: tuple[NodeSummary, ...]
    evidence: tuple[str, ...]
    advice: tuple[str, ...]
    missing: tuple[str, ...]
    what_if: tuple[()] = ()
    segments: tuple[()] = ()

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self)}
