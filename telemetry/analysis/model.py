"""A step as activities that add up or overlap, so that any of them can be changed."""

from dataclasses import dataclass, replace

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.path import Path
from telemetry.diagnosis import Verdict
from telemetry.exchange import BACKWARD


@dataclass(frozen=True)
class StepModel:
    """Seconds of an average step."""

    compute: float
    optimizer: float = 0.0  # The part of compute that does not grow with the batch.
    loading: float = 0.0  # Data work that the step waits for in full.
    loader: float = 0.0  # What a background loader needs to make a step's data.
    checkpoint: float = 0.0
    wire: float = 0.0  # The exchange's bytes at the link's rate.
    moved_bytes: float = 0.0  # Those bytes, or 0 if they are not known.
    latency: float = 0.0  # Its round trips.
    copying: float = 0.0  # What else it takes, on any link.
    cover: float = 0.0  # Compute under which the exchange can hide.
    tail: float = 0.0  # The share of the exchange that can start only when the compute is done.
    data_wire: float = 0.0  # Data that crosses the exchange's link.
    other: float = 0.0

    @property
    def exposed(self) -> float:
        exchange = self.wire + self.latency
        return self.copying + max(exchange - self.cover, self.tail * exchange)

    @property
    def foreground(self) -> float:
        return self.compute + self.loading + self.exposed + self.other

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
            Verdict.COMPUTE: ("compute", "optimizer", "cover"),
            Verdict.NETWORK: ("wire",),
            Verdict.IO: ("loading", "loader", "checkpoint", "data_wire"),
        }
        return self.scaled(1 / factor, *parts[resource])

    def gain(self, resource: Verdict) -> float:
        """From doubling a resource's speed, in every respect."""
        relieved = self.faster(resource, 2)
        if resource is Verdict.NETWORK:
            relieved = relieved.scaled(0.5, "latency", "copying")
        return self.seconds - relieved.seconds

    def with_exchange(self, exposed: float, wire: float, latency: float = 0.0) -> "StepModel":
        """What the exchange took beyond its exposed part, compute has hidden."""
        exchange = wire + latency
        if exchange <= exposed:
            return replace(self, wire=wire, latency=latency, copying=exposed - exchange)
        cover, tail, backward = exchange - exposed, 0.0, BACKWARD * self.compute
        if exposed < thresholds.SELDOM * exchange:
            cover, tail = max(cover, backward), exposed / exchange
        elif cover > backward:
            # More than the backward pass cannot have hidden, so the wire time was overestimated.
            wire, cover = wire - (cover - backward), backward
        return replace(self, wire=wire, latency=latency, cover=cover, tail=tail)


def fit_model(evidence: Evidence, path: Path) -> StepModel:
    """Its `seconds` are the measured step."""
    table = evidence.table
    column = int(path.loading.argmax())
    loading, loader = float(path.loading.sum()), _loader_seconds(evidence, column)
    model = StepModel(
        compute=path.compute,
        optimizer=min(float(table.per_step("optimizer").mean()), path.compute),
        loading=loading,
        checkpoint=float(path.checkpoint.sum()),
        other=path.unexplained_wait + path.unexplained_idle,
    )
    wire = evidence.own_wire_seconds
    if wire and evidence.link:  # The two directions may have taken turns.
        flows = (evidence.link.transmit, evidence.link.receive)
        both = wire + min(wire, *(flow.longest_seconds for flow in flows))
        wire = (
            min(both, path.network) if path.network > thresholds.PROTOCOL_OVERHEAD * wire else wire
        )
    latency = min(evidence.latency_seconds, path.network)
    moved = 0.0
    if evidence.link and not evidence.is_one_node:
        flow = evidence.link.busier
        moved = min(evidence.own_bytes or flow.moved_bytes, evidence.link.transmit.moved_bytes)
        if wire is None and flow.rated_speed:
            wire = max(moved / flow.rated_speed, path.network - latency)
    wire = max(path.network - latency, 0.0) if wire is None else wire
    model = replace(model, moved_bytes=moved).with_exchange(path.network, wire, latency)
    unhindered = model.foreground + path.behind_data
    if not table["workers"][:, column].any() and not path.behind_data:
        return model
    # What remains in the foreground is taking each batch over from the worker.
    taking = min(float(table.per_step("data_cpu")[column]), loading)
    if path.behind_data > thresholds.WORTH_FIXING * unhindered:
        return replace(model, loading=taking, data_wire=unhindered - model.wire)
    model = replace(model, loading=loading + path.behind_data)
    if path.crowded_out.sum() > thresholds.SELDOM * path.compute:
        return model  # The loader and the compute share their cores, so their times add up.
    if _loader_sets_the_pace(evidence, column, loader, loading - taking):
        return replace(model, loading=taking, loader=unhindered)
    return replace(model, loader=min(loader, unhindered))


def _loader_seconds(evidence: Evidence, column: int) -> float:
    rank = evidence.table.ranks[column]
    node, workers = evidence.nodes[rank.node], float(evidence.table["workers"][:, column].max())
    busy = (node.task(rank.rank, "loader", "running", "blocked") or 0.0) / max(workers, 1)
    return max(busy, evidence.data_on_link[0])


def _loader_sets_the_pace(evidence: Evidence, column: int, busy: float, waited: float) -> bool:
    """Otherwise the waits are now and then, as when workers start for an epoch, and simply add."""
    table = evidence.table
    least = thresholds.NOTICEABLE * table.step_seconds
    if waited < least:
        return False
    if busy >= thresholds.NEARLY_ALWAYS * table.step_seconds:
        return True
    if table.steps.max() > 1:
        return bool(table.per_step("data_floor")[column] >= thresholds.EXPLAINS * waited)
    # Workers deliver in turn, so only one step in each round need wait.
    round_of = max(int(table["workers"][:, column].max()), 1)
    waits = np.add.reduceat(table["data"].max(axis=1), np.arange(0, len(table), round_of))
    return bool(np.mean(waits > least * round_of / 2) >= thresholds.NEARLY_ALWAYS)
