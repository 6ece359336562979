"""A step as activities that add up or overlap, so that any of them can be changed."""

from dataclasses import dataclass, replace

from telemetry.analysis import thresholds
from telemetry.models.diagnosis import Verdict
from telemetry.models.exchange import BACKWARD


@dataclass(frozen=True)
class StepModel:
    """Seconds of an average step."""

    compute: float
    optimizer: float = 0.0  # The part of compute that does not grow with the batch.
    host: float = 0.0  # The part of compute in which the GPU waits for its host.
    loading: float = 0.0  # Data work that the step waits for in full.
    loader: float = 0.0  # What a background loader needs to make a step's data.
    checkpoint: float = 0.0
    wire: float = 0.0  # The exchange's bytes at the link's rate.
    moved_bytes: float = 0.0  # Those bytes, or 0 if they are not known.
    latency: float = 0.0  # Its round trips.
    copying: float = 0.0  # Its CPU work, as far as that adds to the step.
    overhead: float = 0.0  # What else it takes, on any link.
    cover: float = 0.0  # Compute under which the exchange can hide.
    tail: float = 0.0  # The share of the exchange that can start only when the compute is done.
    blocking: float | None = None  # That share, as the probe counted it.
    cover_share: float = BACKWARD  # Of the compute, the most that the exchange can hide under.
    other_exchange: float = 0.0  # The wait on the links, or on the GPUs' bus, whichever is less.
    data_wire: float = 0.0  # Data that crosses the exchange's link.
    burst: float = 0.0  # Reading or saving that a rate limiter lets through without a wait.
    other: float = 0.0

    @property
    def exposed(self) -> float:
        exchange = self.wire + self.latency
        return self.overhead + max(exchange - self.cover, self.tail * exchange)

    @property
    def foreground(self) -> float:
        return (
            self.compute
            + self.loading
            + self.exposed
            + self.copying
            + self.other_exchange
            + self.other
        )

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
            Verdict.COMPUTE: ("compute", "optimizer", "host", "cover"),
            Verdict.NETWORK: ("wire",),
            Verdict.IO: ("loading", "loader", "checkpoint", "data_wire"),
        }
        model = self.scaled(1 / factor, *parts[resource])
        if resource is not Verdict.IO:
            return model
        limited = "checkpoint" if self.checkpoint > self.loading else "loading"
        waited = getattr(model, limited) - self.burst * (1 - 1 / factor)
        return replace(model, **{limited: max(waited, 0.0)})

    def gain(self, resource: Verdict) -> float:
        """From doubling a resource's speed. For the network, that halves its delays too."""
        relieved = self.faster(resource, 2)
        if resource is Verdict.NETWORK:
            relieved = relieved.scaled(0.5, "latency", "overhead", "other_exchange")
        return self.seconds - relieved.seconds

    def with_exchange(self, exposed: float, wire: float, latency: float = 0.0) -> "StepModel":
        """What the exchange took beyond its exposed part, compute has hidden."""
        exchange = wire + latency
        plain = replace(self, wire=wire, latency=latency, overhead=0.0, cover=0.0, tail=0.0)
        if exchange <= exposed:
            return replace(plain, overhead=exposed - exchange, tail=self.blocking or 0.0)
        cover, backward = exchange - exposed, self.cover_share * self.compute
        tail = min(self.blocking or 0.0, exposed / exchange)
        if exposed < max(thresholds.SELDOM, thresholds.RATE_TOLERANCE * tail) * exchange:
            cover, tail = max(cover, backward), exposed / exchange
        elif cover > backward:
            # More than that cannot have hidden, so the wire time was overestimated.
            wire, cover = wire - (cover - backward), backward
        return replace(plain, wire=wire, cover=cover, tail=tail)
