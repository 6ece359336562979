"""A step as activities that add up or overlap, so that any of them can be changed."""

from dataclasses import dataclass, replace

from telemetry.analysis import thresholds
from telemetry.models.diagnosis import Cause, Verdict
from telemetry.models.exchange import BACKWARD


@dataclass(frozen=True)
class StepModel:
    """Seconds of an average step."""

    compute: float
    optimizer: float = 0.0  # The part of compute that does not grow with the batch.
    host: float = 0.0  # The part of compute in which the GPU waits for its host.
    loading: float = 0.0  # Data work that the step waits for in full.
    loader: float = 0.0  # What a background loader needs to make a step's data.
    blocked: float = 0.0  # In calls that wait for something else, such as a tracking server.
    checkpoint: float = 0.0
    wire: float = 0.0  # The exchange's bytes at the link's rate.
    moved_bytes: float = 0.0  # Those bytes, or 0 if they are not known.
    latency: float = 0.0  # Its round trips.
    exchange_cpu: float = 0.0  # Its CPU work, as far as that adds to the step.
    overhead: float = 0.0  # What else it takes, on any link.
    overlap: float = 0.0  # Compute under which the exchange can run.
    tail: float = 0.0  # The share of the exchange that can start only when the compute is done.
    blocking: float | None = None  # That share, as the probe counted it.
    max_overlap: float = BACKWARD  # Of the compute, the most that the exchange can hide under.
    other_exchange: float = 0.0  # The wait on the links, or on the GPUs' bus, whichever is less.
    data_wire: float = 0.0  # Data that crosses the exchange's link.
    other: float = 0.0

    @property
    def exposed(self) -> float:
        """The part of the exchange that the step waits for."""
        exchange = self.wire + self.latency
        return self.overhead + max(exchange - self.overlap, self.tail * exchange)

    @property
    def foreground(self) -> float:
        exchange = self.exposed + self.exchange_cpu + self.other_exchange
        return self.compute + self.loading + self.blocked + exchange + self.other

    @property
    def background(self) -> float:
        return max(self.loader, self.data_wire and self.data_wire + self.wire)

    @property
    def seconds(self) -> float:
        return max(self.foreground, self.background) + self.checkpoint

    def scaled(self, factor: float, *names: str) -> "StepModel":
        return replace(self, **{name: getattr(self, name) * factor for name in names})

    def faster(self, resource: Verdict, factor: float) -> "StepModel":
        parts = {
            Verdict.COMPUTE: ("compute", "optimizer", "host", "overlap"),
            Verdict.NETWORK: ("wire",),
            Verdict.IO: ("loading", "loader", "blocked", "checkpoint", "data_wire"),
        }
        return self.scaled(1 / factor, *parts[resource])

    def gain(self, resource: Verdict) -> float:
        """Returns the seconds saved by doubling a resource's speed, and halving its delays."""
        relieved = self.faster(resource, 2)
        if resource is Verdict.NETWORK:
            relieved = relieved.scaled(0.5, "latency", "overhead", "other_exchange")
        return self.seconds - relieved.seconds

    def with_exchange(self, exposed: float, wire: float, latency: float = 0.0) -> "StepModel":
        """Fits an exchange to its measured wait. What it took beyond that ran under compute."""
        exchange = wire + latency
        plain = replace(self, wire=wire, latency=latency, overhead=0.0, overlap=0.0, tail=0.0)
        if exchange <= exposed:
            return replace(plain, overhead=exposed - exchange, tail=self.blocking or 0.0)
        overlap, backward = exchange - exposed, self.max_overlap * self.compute
        tail = min(self.blocking or 0.0, exposed / exchange)
        if exposed < max(thresholds.MAX_TAIL, thresholds.TAIL_TOLERANCE * tail) * exchange:
            overlap, tail = max(overlap, backward), exposed / exchange
        elif overlap > backward:
            # More than that cannot have hidden, so the wire time was overestimated.
            wire, overlap = wire - (overlap - backward), backward
        return replace(plain, wire=wire, overlap=overlap, tail=tail)


@dataclass(frozen=True)
class FittedStep:
    """The model of a stretch of steps with one bottleneck, and what else predictions need of it."""

    model: StepModel
    steps: int
    noise: float  # Of the step, between equal stretches of the run.
    nodes: int
    ranks: int
    link_rate: float | None
    is_timed: bool = False  # By phase. Otherwise its parts were inferred from counters.
    is_wire_timed: bool = False
    is_on_bus: bool = False  # The model's exchange is the one between a node's GPUs.
    has_uneven_ranks: bool = False
    gradient_bytes: int | None = None
    gradient_share: float = 1.0  # Of the exchange. The rest is parameters or activations.
    has_narrow_gradients: bool = False
    exchanges_each_batch: bool = False  # As ZeRO does from stage 2, even while it accumulates.
    has_peers: bool = True
    typical: tuple[float, float] | None = None  # Compute and data wait of an ordinary rank.
    knows_nodes: bool = True  # A trace may not say where its ranks are.
    # Of a loader with no workers, as a trace has it: the wait for it, and all of its own time.
    fetches: tuple[float, float] | None = None
    causes: frozenset[Cause | None] = frozenset()  # Those that the diagnosis reports.
    alternatives: tuple[StepModel, ...] = ()  # Models that fit the evidence as well.
    # Takes the other side of each assumption that the evidence cannot settle, to find the range.
    uses_other_assumptions: bool = False

    @property
    def reads_remotely(self) -> bool:
        return Cause.REMOTE_STORAGE in self.causes
