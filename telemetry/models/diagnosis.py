"""The answer, as every front end shows it. Field names are the keys of `diagnose --json`."""

from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from telemetry.models.failure import Failure
from telemetry.models.trace_details import TraceDetails

SCHEMA = 1


class Verdict(StrEnum):
    COMPUTE = "compute"
    NETWORK = "network"
    IO = "io"
    INCONCLUSIVE = "inconclusive"


RESOURCES = (Verdict.COMPUTE, Verdict.NETWORK, Verdict.IO)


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
    HOST_TO_DEVICE = "host-to-device"
    STORAGE_LATENCY = "storage-latency"
    BLOCKING_CALL = "blocking-call"
    WORKER_RESTARTS = "worker-restarts"
    RECOMPILATION = "recompilation"
    GARBAGE_COLLECTION = "garbage-collection"


class Confidence(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


def least_sure(*confidences: Confidence) -> Confidence:
    return min(confidences, key=list(Confidence).index)


@dataclass(frozen=True)
class Steps:
    count: int | None = 0
    first: int | None = None
    last: int | None = None


@dataclass(frozen=True)
class StepSeconds:
    """The length of a step, with checkpoints but without start-up, evaluation and pauses."""

    mean: float | None = None
    median: float | None = None
    p95: float | None = None
    noise: float | None = None  # By how much the mean of an identical run may differ.


@dataclass(frozen=True)
class Shares:
    """The shares of the step's critical path. They sum to 1."""

    compute: float = 0.0
    network: float = 0.0
    io: float = 0.0
    unexplained: float = 1.0

    def of(self, resource: Verdict) -> float:
        share: float = getattr(self, resource)
        return share


# By the fields of `Shares`, as each is written in a sentence.
SHARE_NAMES = {
    "compute": "compute",
    "network": "network",
    "io": "I/O",
    "unexplained": "unexplained",
}


@dataclass(frozen=True)
class OutsideSteps:
    """Time that is in the run and in no step. Start-up lasts until the first step has ended."""

    startup_seconds: float | None = None
    warmup_steps: int | None = None
    warmup_seconds: float | None = None
    evaluation_seconds: float | None = None


@dataclass(frozen=True)
class Pause:
    """One long wait that does not recur. `rank` is None if no one rank held the others up."""

    step: int  # In which it fell.
    seconds: float
    rank: int | None
    phase: str | None


@dataclass(frozen=True)
class WallClock:
    """The run's time, divided. The seconds after `seconds` add up to it."""

    seconds: float  # With `restart_seconds`, which came before this attempt.
    steps_seconds: float  # Without checkpoints.
    evaluation_seconds: float
    checkpoint_seconds: float
    startup_seconds: float  # With what the first steps took beyond the usual.
    restart_seconds: float
    pause_seconds: float  # With a stall.
    other_seconds: float  # After the last step, or not recorded.
    goodput: float  # The share that `steps_seconds` has.
    steps_per_hour: float
    pauses: tuple[Pause, ...] = ()
    # "evaluation", "startup", "restart" or "pause", if it costs more than any wait in the steps.
    largest_loss: str | None = None
    # The fields that are null in the JSON. Their time, if there was any, is in the others.
    unmeasured: tuple[str, ...] = ()


# By the fields of `WallClock` without `_seconds`, as each is written in a sentence.
WALL_CLOCK_NAMES = {
    "steps": "steps",
    "evaluation": "evaluation",
    "checkpoint": "checkpoints",
    "startup": "start-up",
    "restart": "restarts",
    "pause": "pauses",
    "other": "other",
}


@dataclass(frozen=True)
class Throughput:
    """By the wall clock from the end of warm-up on, so with evaluation, checkpoints and pauses."""

    samples_per_second: float | None = None
    tokens_per_second: float | None = None
    model_flops_utilization: float | None = None  # An estimate, against the card's 16-bit peak.


@dataclass(frozen=True)
class FunctionTime:
    """The time under one function of the user's, from sampled stacks."""

    function: str
    file: str
    line: int  # The one with most of that time.
    callee: str | None  # The library's function under it, or else what that line calls.
    state: str | None  # "running" or "waiting".
    waits_for: str | None
    rank: int | None
    thread: str  # "training", "helper" or "loader".
    seconds_per_step: float | None
    share: float  # Of the step, or of the time where there are no steps.
    samples: int


@dataclass(frozen=True)
class Measurement:
    """One cost that was measured by itself, such as garbage collection."""

    kind: str
    text: str
    seconds_per_step: float | None


@dataclass(frozen=True)
class Tip:
    text: str
    line: str | None = None  # To paste.
    fix: str | None = None  # A name for the kind of change, if it is a definite one.
    speedup: float | None = None  # In samples a second.
    assumes: str | None = None  # What the speed-up rests on, if the tip does not ensure it.

    @property
    def sentence(self) -> str:
        return f"{self.text} `{'; '.join(self.line.splitlines())}`" if self.line else self.text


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
class LinkCeiling:
    """The rate that a finding names as a link's limit."""

    link: str
    bytes_per_second: float


@dataclass(frozen=True)
class NodeSummary:
    name: str
    gpus: int | None
    gpu_utilization: float | None
    cpu_busy: float | None
    receive_bytes_per_second: float | None
    transmit_bytes_per_second: float | None


@dataclass(frozen=True)
class Prediction:
    """The step after a change. Without the evidence for one, it has only `change` and `note`."""

    change: str
    step_seconds: float | None = None
    low: float | None = None
    high: float | None = None
    speedup: float | None = None  # In samples a second, as a changed step may hold more of them.
    note: str | None = None


@dataclass(frozen=True)
class Segment:
    first_step: int
    last_step: int
    verdict: Verdict
    cause: Cause | None
    confidence: Confidence
    step_seconds: float
    shares: Shares


@dataclass(frozen=True)
class TimedSegment:
    """A segment of a run that has no steps. Its times count from the run's start."""

    start_seconds: float
    end_seconds: float
    verdict: Verdict
    cause: Cause | None
    confidence: Confidence
    shares: Shares


@dataclass(frozen=True)
class Stall:
    """A job that has stopped. `rank` is None if all wait, and `phase` if the rank cannot say."""

    seconds: float
    step: int | None  # The last that ended, if steps are known.
    rank: int | None
    node: str | None
    phase: str | None
    # Only where counters show the stall:
    gpu: str | None = None  # The suspect's index on `node`.
    start_seconds: float | None = None  # Since the run's start.


@dataclass(frozen=True)
class HardwareFault:
    """One thing that is wrong with a GPU or an RDMA port of the job's."""

    kind: str
    node: str
    part: str  # Such as "GPU 3" or "RDMA port mlx5_0/1".
    start_seconds: float | None  # Since the run's start. None if it was there before.
    explains: str | None  # "stall", "failure", "straggler" or "network", if it fits one.
    text: str


@dataclass(frozen=True)
class Dropped:
    """The evidence that was taken out for one reason, before anything was judged."""

    reason: str
    series: tuple[str, ...]  # The names of metrics, or of the steps' columns.
    nodes: tuple[str, ...]
    samples: int
    text: str


@dataclass(frozen=True)
class Allocation:
    """What the scheduler gave a job that was found by its id."""

    scheduler: str
    owner: str
    account: str | None
    gpus: int
    idle_gpus: int | None  # Those that never worked. None if none was measured.
    cores: int | None
    gpu_hours: float
    shared_nodes: tuple[str, ...]  # Where other jobs ran meanwhile.
    runs: tuple[str, ...]  # Those with steps that ran inside it.


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    run_id: str
    verdict: Verdict = Verdict.INCONCLUSIVE
    cause: Cause | None = None
    confidence: Confidence = Confidence.LOW
    attempt: int
    attempts: int
    ranks: int
    seconds: float
    coverage: float | None  # Of the run's time, by scrapes. None for a recording.
    steps: Steps
    step_seconds: StepSeconds
    outside_steps: OutsideSteps
    shares: Shares = Shares()
    stragglers: tuple[Straggler, ...] = ()
    network: Network = Network()
    nodes: tuple[NodeSummary, ...]
    evidence: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    what_if: tuple[Prediction, ...] = ()
    segments: tuple[Segment, ...] = ()
    timed_segments: tuple[TimedSegment, ...] = ()  # The JSON has them under `segments`.
    stall: Stall | None = None
    failure: Failure | None = None
    hardware_faults: tuple[HardwareFault, ...] = ()
    # Differs from `shares` where hidden time counts as that of the activity that hides it.
    exposed_shares: Shares = Shares()
    steps_inferred: bool = False  # From the period of the traffic.
    functions: tuple[FunctionTime, ...] = ()
    findings: tuple[Measurement, ...] = ()
    tips: tuple[Tip, ...] = ()  # `advice`, with each one's line and gain.
    wall_clock: WallClock | None = None
    throughput: Throughput = Throughput()
    trace: TraceDetails | None = None
    allocation: Allocation | None = None
    dropped: tuple[Dropped, ...] = ()  # Their sentences are in `missing` too.
    # By steady window, the rank that the others waited for. It is for figures, and not in the JSON.
    critical_ranks: tuple[int, ...] = field(default=(), repr=False)
    link_ceiling: LinkCeiling | None = field(default=None, repr=False)  # Likewise.

    def to_json(self) -> dict[str, Any]:
        values = asdict(replace(self, critical_ranks=()))
        del values["critical_ranks"], values["link_ceiling"]
        unknown = {each.name: None for kind in (Segment, TimedSegment) for each in fields(kind)}
        segments = (*values["segments"], *values.pop("timed_segments"))
        values["segments"] = tuple(unknown | segment for segment in segments)
        if clock := values["wall_clock"]:
            clock |= dict.fromkeys(clock.pop("unmeasured"))
        return {"schema": SCHEMA, **values}
