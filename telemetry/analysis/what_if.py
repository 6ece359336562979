"""What a change would do to the step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.model import StepModel
from telemetry.analysis.path import Path
from telemetry.models.changes import Change, Scenario, scenario
from telemetry.models.diagnosis import Cause, Prediction, Verdict
from telemetry.models.exchange import GOODPUT, all_reduce_bytes, latency_hops

FIXES = ("network=2x", "gradients=0.5x", "io=2x", "compute=2x", "stragglers=none", "accumulate=4")
TEMPTING = ("compute=2x", "network=2x", "io=2x")  # What people buy when they guess.
MOST_SUGGESTED = 3
# The number of nodes sets the traffic, and the gradients' size scales it, before any rate applies.
ORDER = ("stragglers", "nodes", "gradients", "network", "io", "compute", "accumulate")


class UnsupportedError(Exception):
    """Says what the evidence lacks for a prediction."""


@dataclass(frozen=True)
class Basis:
    """A stretch of steps with one bottleneck, and what is known of it beside its model."""

    model: StepModel
    steps: int
    noise: float  # Of the step, between equal stretches of the run.
    nodes: int
    ranks: int
    is_timed: bool = False  # By phase. Otherwise its parts were inferred from counters.
    link_rate: float | None = None
    is_wire_timed: bool = False
    gradient_bytes: int | None = None
    gradient_share: float = 1.0  # Of the exchange. The rest is parameters or activations.
    typical: tuple[float, float] | None = None  # Compute and data wait of an ordinary rank.
    causes: frozenset[Cause | None] = frozenset()
    reads_remotely: bool = False
    is_on_bus: bool = False  # The model's exchange is the one between a node's GPUs.
    other_readings: tuple[StepModel, ...] = ()  # That fit the evidence as well.

    @classmethod
    def of(
        cls, evidence: Evidence, path: Path, model: StepModel, causes: set[Cause | None]
    ) -> "Basis":
        table = evidence.table
        collectives, is_on_bus = evidence.collectives_seen, 2 * path.intra_node > path.network
        gradient_share = collectives.gradient_share
        if is_on_bus and not evidence.is_one_node:
            gradient_share = collectives.local_gradient_share
        work = table.work
        if np.isfinite(table["compute_floor"]).all():
            work = table["compute_floor"]
        compute, data = (
            float(np.quantile(seconds, 0.5, axis=1, method="lower").sum()) / table.step_count
            for seconds in (work, table["data"])
        )
        if table.are_all_loaders_behind:
            data = math.inf
        return cls(
            model,
            table.step_count,
            table.noise,
            len(evidence.nodes),
            max(evidence.run.world_size, 1),
            is_timed=True,
            link_rate=evidence.link_rate,
            is_wire_timed=evidence.wire_seconds is not None,
            gradient_bytes=evidence.gradient_bytes,
            gradient_share=gradient_share,
            typical=None if evidence.absent_ranks or path.other_stages else (compute, data),
            causes=frozenset(causes),
            is_on_bus=is_on_bus,
            reads_remotely=Cause.REMOTE_STORAGE in causes,
        )


def _network(basis: Basis, model: StepModel, change: Change, bold: bool) -> StepModel:
    if change.is_rate and basis.is_on_bus and basis.nodes > 1:
        raise UnsupportedError(
            "the bus between a node's GPUs sets the pace, and not the link's rate"
        )
    if Cause.LOSS in basis.causes:
        raise UnsupportedError("lost packets set the pace, and not the link's rate")
    factor = change.value
    if change.is_rate:
        if model.moved_bytes and not basis.is_wire_timed:
            return replace(model, wire=model.moved_bytes / (change.value * GOODPUT))
        if model.wire and not basis.link_rate:
            raise UnsupportedError(
                "the link's present rate is not known (between nodes, give --link-rate)"
            )
        factor = change.value * GOODPUT / (basis.link_rate or change.value)
    model = model.faster(Verdict.NETWORK, factor).scaled(1 / factor, "data_wire")
    # Remote data speeds up with the link only if the link, and not the store, is its limit.
    return model.scaled(1 / factor, "loading", "loader") if bold and basis.reads_remotely else model


def _compute(basis: Basis, model: StepModel, change: Change, bold: bool) -> StepModel:
    """A faster GPU leaves the host's time as it is. A slower one may outlast the host."""
    host = 0.0 if bold and change.value < 1 else model.host
    kept = host / model.compute if host else 0.0
    factor = kept + (1 - kept) / change.value
    return replace(model.faster(Verdict.COMPUTE, 1 / factor), host=host)


def _gradients(basis: Basis, model: StepModel, change: Change, bold: bool) -> StepModel:
    return model.scaled(
        1 + (change.value - 1) * basis.gradient_share, "wire", "moved_bytes", "copying", "overhead"
    )


def _stragglers(basis: Basis, model: StepModel, change: Change, bold: bool) -> StepModel:
    if basis.typical is None:
        raise UnsupportedError("it needs the phases of every rank, all doing the same work")
    compute, data = basis.typical
    waited = model.loading + max(model.background - model.foreground, 0.0)
    spared = max(waited - data, 0.0)
    if model.background > model.foreground:
        model = replace(model, loader=max(model.loader - spared, 0.0))
    else:
        model = replace(model, loading=max(model.loading - spared, 0.0))
    return model.scaled(min(compute / (model.compute or math.inf), 1.0), "compute", "cover")


def _accumulate(basis: Basis, model: StepModel, change: Change, bold: bool) -> StepModel:
    batches = change.value
    model = model.scaled(batches, "loading", "loader", "data_wire", "other_exchange", "other")
    model = model.scaled(
        batches - (batches - 1) * basis.gradient_share,
        "wire",
        "moved_bytes",
        "latency",
        "copying",
        "overhead",
        "cover",
    )
    return replace(model, compute=model.optimizer + (model.compute - model.optimizer) * batches)


def _nodes(basis: Basis, model: StepModel, change: Change, bold: bool) -> StepModel:
    """Each rank keeps its batch, so a step does more work."""
    if basis.typical is None:
        raise UnsupportedError("it needs the phases of every rank, all doing the same work")
    if basis.is_on_bus and basis.nodes > 1:
        raise UnsupportedError("the bus between a node's GPUs sets the pace, and not the links")
    if basis.gradient_share < thresholds.NOTICEABLE and change.value != basis.nodes:
        raise UnsupportedError(
            "the ranks share one model and send no gradients, as new nodes would"
        )
    ranks = basis.ranks / basis.nodes * change.value
    if basis.reads_remotely and bold:  # If the store is the limit, the new nodes share it.
        model = model.scaled(change.value / basis.nodes, "loading", "loader")
    if change.value == 1 < basis.nodes:
        return model.scaled(0.0, "wire", "moved_bytes", "latency")
    if basis.nodes > 1:
        model = model.scaled(
            all_reduce_bytes(1, ranks) / all_reduce_bytes(1, basis.ranks),
            "wire",
            "moved_bytes",
            "copying",
            "overhead",
        )
        return model.scaled(latency_hops(ranks) / latency_hops(basis.ranks), "latency")
    if change.value == 1:
        return model
    if not (basis.link_rate and basis.gradient_bytes):
        raise UnsupportedError(
            "this run crossed no link; add a rate, as in nodes=8,network=25Gbit/s"
        )
    wire = all_reduce_bytes(basis.gradient_bytes / basis.gradient_share, ranks) / basis.link_rate
    cover = (not bold) * model.cover_share * model.compute
    return replace(model, wire=wire, tail=model.blocking or 0.0, cover=cover)


RULES: dict[str, Callable[[Basis, StepModel, Change, bool], StepModel]] = {
    "network": _network,
    "io": lambda _, model, change, bold: model.faster(Verdict.IO, change.value),
    "compute": _compute,
    "gradients": _gradients,
    "stragglers": _stragglers,
    "accumulate": _accumulate,
    "nodes": _nodes,
}


def _outcomes(basis: Basis, changes: Scenario) -> list[float]:
    """The likeliest step time, then those under other readings of the same evidence."""
    model = basis.model
    if model.other > thresholds.UNEXPLAINED_TO_PREDICT * model.seconds:
        raise UnsupportedError(f"{model.other / model.seconds:.0%} of the step is unexplained")
    rate = next((change.value for change in changes if change.is_rate), None)
    if basis.nodes == 1 and rate and any(change.kind == "nodes" for change in changes):
        basis = replace(basis, link_rate=rate * GOODPUT)
    # The exposed wait may all have been a tail that nothing can hide, or the wire time may be off.
    exchange = model.wire + model.latency
    share = min(model.exposed / exchange, 1.0) if exchange else 0.0
    readings = [
        (model, False),
        (replace(model, burst=0.0), True),
        (replace(model, cover=model.compute, tail=share) if model.cover else model, False),
        (
            model.with_exchange(model.exposed, model.wire * thresholds.WIRE_DOUBT, model.latency),
            False,
        ),
    ]
    readings += [(other, False) for other in basis.other_readings]
    outcomes = []
    for reading, bold in readings:
        before = reading.seconds
        for change in sorted(changes, key=lambda change: ORDER.index(change.kind)):
            reading = RULES[change.kind](basis, reading, change, bold)
        outcomes.append(reading.seconds * model.seconds / before)
    return outcomes


def predict(bases: Sequence[Basis], changes: Scenario, step_seconds: float | None) -> Prediction:
    name = ",".join(change.text for change in changes)
    try:
        if not bases or not step_seconds:
            raise UnsupportedError("it needs step times, and a verdict")
        weights = [basis.steps for basis in bases]
        outcomes = np.average([_outcomes(basis, changes) for basis in bases], 0, weights)
    except UnsupportedError as lack:
        return Prediction(name, note=f"Not predicted: {lack}.")
    outcomes *= step_seconds / np.average([basis.model.seconds for basis in bases], 0, weights)
    values = {change.kind: change.value for change in changes}
    work = values.get("accumulate", 1.0) * values.get("nodes", bases[0].nodes) / bases[0].nodes
    # No part scales quite as told, so the doubt grows with the size of the change.
    seconds, unchanged = float(outcomes[0]), step_seconds * values.get("accumulate", 1.0)
    doubt = thresholds.SCALING_DOUBT * abs(math.log(max(seconds, 1e-9) / unchanged))
    computing = max(basis.model.compute for basis in bases) / values.get("compute", 1.0)
    doubt += thresholds.COMPUTE_DOUBT * min(computing / max(seconds, 1e-9), 1.0)
    doubt += max(basis.noise for basis in bases)
    doubt *= 1 if all(basis.is_timed for basis in bases) else 2
    return Prediction(
        name,
        seconds,
        float(outcomes.min()) / (1 + doubt),
        float(outcomes.max()) * (1 + doubt),
        work * step_seconds / max(seconds, 1e-9),
    )


def suggest(bases: Sequence[Basis], step_seconds: float, has_stragglers: bool) -> list[Prediction]:
    """The few changes most worth making, then a tempting one that would gain nothing."""
    found = {text: predict(bases, scenario(text), step_seconds) for text in FIXES}
    gains = {text: each.speedup for text, each in found.items() if each.speedup}
    if not has_stragglers:
        gains.pop("stragglers=none", None)
    if (
        gains.get("gradients=0.5x", 1.0) < thresholds.WORTH_MAKING
        and Cause.LATENCY not in bases[0].causes
    ):
        gains.pop("accumulate=4", None)  # It changes the training, so the exchange must be why.
    worthwhile = [text for text in gains if gains[text] >= thresholds.WORTH_MAKING]
    best = sorted(worthwhile, key=gains.__getitem__, reverse=True)[:MOST_SUGGESTED]
    futile = [text for text in TEMPTING if gains.get(text, math.inf) < thresholds.WORTH_MAKING]
    return [found[text] for text in (*best, *futile[:1])]


def with_all_together(asked: Sequence[Scenario]) -> list[Scenario]:
    everything = tuple(change for changes in asked for change in changes)
    is_combinable = len({change.kind for change in everything}) == len(everything)
    return [*asked, *[everything] * (len(asked) > 1 and is_combinable)]
