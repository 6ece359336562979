"""What a change would do to the step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.prediction.model import FittedStep, StepModel
from telemetry.analysis.prediction.outside_steps import with_changes_outside
from telemetry.models.changes import OUTSIDE_STEPS, Change, Scenario, scenario
from telemetry.models.diagnosis import Cause, Prediction, Verdict, WallClock
from telemetry.models.exchange import GOODPUT, all_reduce_bytes, latency_hops

FIXES = ("network=2x", "gradients=0.5x", "io=2x", "compute=2x", "stragglers=none", "accumulate=4")
MORE_WORKERS = "workers=4"
TEMPTING = ("compute=2x", "network=2x", "io=2x")  # What people buy when they guess.
MAX_SUGGESTED = 3
# The number of nodes sets the traffic, and the gradients' size scales it, before any rate applies.
ORDER = ("workers", "stragglers", "nodes", "gradients", "network", "io", "compute", "accumulate")
EXCHANGE_BYTES = ("wire", "moved_bytes", "exchange_cpu", "overhead")  # What grows with its size.
BUS_IS_THE_LIMIT = "the bus between a node's GPUs sets the pace, and not the links"
NEEDS_EQUAL_RANKS = "it needs the phases of every rank, all doing the same work"

Models = Sequence[FittedStep | None]  # One for each stretch of the run. None if it has no verdict.


class UnsupportedError(Exception):
    """Says what the evidence lacks for a prediction."""


def _network(fitted: FittedStep, model: StepModel, change: Change) -> StepModel:
    if change.is_rate and fitted.is_on_bus and fitted.nodes > 1:
        raise UnsupportedError(BUS_IS_THE_LIMIT)
    if Cause.LOSS in fitted.causes:
        raise UnsupportedError("lost packets set the pace, and not the link's rate")
    factor = change.value
    if change.is_rate:
        if model.moved_bytes and not fitted.is_wire_timed:
            return replace(model, wire=model.moved_bytes / (change.value * GOODPUT))
        if model.wire and not fitted.link_rate:
            raise UnsupportedError(
                "the link's present rate is not known (between nodes, give --link-rate)"
            )
        factor = change.value * GOODPUT / (fitted.link_rate or change.value)
    model = model.faster(Verdict.NETWORK, factor).scaled(1 / factor, "data_wire")
    # Remote data speeds up with the link only if the link, and not the store, is its limit.
    is_link_limited = fitted.uses_other_assumptions and fitted.reads_remotely
    return model.scaled(1 / factor, "loading", "loader") if is_link_limited else model


def _compute(fitted: FittedStep, model: StepModel, change: Change) -> StepModel:
    """Speeds up the compute, but not a GPU's wait for its host. A slower GPU may outlast that."""
    host = 0.0 if fitted.uses_other_assumptions and change.value < 1 else model.host
    kept = host / model.compute if host else 0.0
    factor = kept + (1 - kept) / change.value
    return replace(model.faster(Verdict.COMPUTE, 1 / factor), host=host)


def _gradients(fitted: FittedStep, model: StepModel, change: Change) -> StepModel:
    return model.scaled(1 + (change.value - 1) * fitted.gradient_share, *EXCHANGE_BYTES)


def _stragglers(fitted: FittedStep, model: StepModel, change: Change) -> StepModel:
    if fitted.typical is None:
        raise UnsupportedError(NEEDS_EQUAL_RANKS)
    compute, data = fitted.typical
    waited = model.loading + model.blocked + max(model.background - model.foreground, 0.0)
    unblocked = min(max(waited - data, 0.0), model.blocked)
    spared = max(waited - data, 0.0) - unblocked
    model = replace(model, blocked=model.blocked - unblocked)
    if model.background > model.foreground:
        model = replace(model, loader=max(model.loader - spared, 0.0))
    else:
        model = replace(model, loading=max(model.loading - spared, 0.0))
    return model.scaled(min(compute / (model.compute or math.inf), 1.0), "compute", "overlap")


def _workers(fitted: FittedStep, model: StepModel, change: Change) -> StepModel:
    """Moves loading to workers. They share its time, unless one disk or one core has it all."""
    if fitted.fetches is None:
        raise UnsupportedError(
            "it needs a trace of a loader with no workers; otherwise see the tips"
        )
    waited, fetching = fitted.fetches
    workers = 1 if fitted.uses_other_assumptions else change.value
    return replace(model, loading=max(model.loading - waited, 0.0), loader=fetching / workers)


def _accumulate(fitted: FittedStep, model: StepModel, change: Change) -> StepModel:
    batches = change.value
    model = model.scaled(batches, "loading", "loader", "data_wire", "other_exchange", "other")
    traffic = batches - (batches - 1) * fitted.gradient_share * (not fitted.exchanges_each_batch)
    model = model.scaled(traffic, *EXCHANGE_BYTES, "latency", "overlap")
    return replace(model, compute=model.optimizer + (model.compute - model.optimizer) * batches)


def _nodes(fitted: FittedStep, model: StepModel, change: Change) -> StepModel:
    """Changes the number of nodes. Each rank keeps its batch, so a step does more work."""
    if fitted.typical is None:
        raise UnsupportedError(NEEDS_EQUAL_RANKS)
    if not fitted.knows_nodes:
        raise UnsupportedError("the traces do not say which nodes they are from; give NODE=FILE")
    if fitted.is_on_bus and fitted.nodes > 1:
        raise UnsupportedError(BUS_IS_THE_LIMIT)
    if fitted.gradient_share < thresholds.NEGLIGIBLE_TRAFFIC and change.value != fitted.nodes:
        raise UnsupportedError(
            "the ranks share one model and send no gradients, as new nodes would"
        )
    ranks = fitted.ranks / fitted.nodes * change.value
    if fitted.reads_remotely and fitted.uses_other_assumptions:  # The new nodes share the store.
        model = model.scaled(change.value / fitted.nodes, "loading", "loader")
    if change.value == 1 < fitted.nodes:
        gone = EXCHANGE_BYTES if ranks == 1 else ("wire", "moved_bytes")
        return model.scaled(0.0, *gone, "latency")
    if fitted.nodes > 1:
        growth = all_reduce_bytes(1, ranks) / all_reduce_bytes(1, fitted.ranks)
        model = model.scaled(growth, *EXCHANGE_BYTES)
        return model.scaled(latency_hops(ranks) / latency_hops(fitted.ranks), "latency")
    if change.value == 1:
        return model
    if not (fitted.link_rate and fitted.gradient_bytes):
        raise UnsupportedError(
            "this run crossed no link; add a rate, as in nodes=8,network=25Gbit/s"
        )
    wire = all_reduce_bytes(fitted.gradient_bytes / fitted.gradient_share, ranks) / fitted.link_rate
    overlap = (not fitted.uses_other_assumptions) * model.max_overlap * model.compute
    return replace(model, wire=wire, tail=model.blocking or 0.0, overlap=overlap)


RULES: dict[str, Callable[[FittedStep, StepModel, Change], StepModel]] = {
    "network": _network,
    "io": lambda _, model, change: model.faster(Verdict.IO, change.value),
    "compute": _compute,
    "gradients": _gradients,
    "stragglers": _stragglers,
    "accumulate": _accumulate,
    "nodes": _nodes,
    "workers": _workers,
}


def _outcomes(fitted: FittedStep, changes: Scenario) -> list[float]:
    """Returns the likeliest step time, then those of other models that fit the same evidence."""
    model = fitted.model
    if model.other > thresholds.MAX_UNEXPLAINED_TO_PREDICT * model.seconds:
        raise UnsupportedError(f"{model.other / model.seconds:.0%} of the step is unexplained")
    rate = next((change.value for change in changes if change.is_rate), None)
    if fitted.nodes == 1 and rate and any(change.kind == "nodes" for change in changes):
        fitted = replace(fitted, link_rate=rate * GOODPUT)
    # The exposed wait may all have been a tail that nothing can hide, or the wire time may be off.
    exchange = model.wire + model.latency
    share = min(model.exposed / exchange, 1.0) if exchange else 0.0
    shorter = model.wire * thresholds.MIN_TRUE_WIRE
    others = [model.with_exchange(model.exposed, shorter, model.latency), *fitted.alternatives]
    others.append(replace(model, overlap=model.compute, tail=share) if model.overlap else model)

    def outcome(assumed: FittedStep, variant: StepModel) -> float:
        changed = variant
        for change in sorted(changes, key=lambda change: ORDER.index(change.kind)):
            changed = RULES[change.kind](assumed, changed, change)
        return changed.seconds * model.seconds / variant.seconds

    otherwise = outcome(replace(fitted, uses_other_assumptions=True), model)
    return [outcome(fitted, model), otherwise, *(outcome(fitted, other) for other in others)]


def predict(models: Models, changes: Scenario, step_seconds: float | None) -> Prediction:
    stretches = [fitted for fitted in models if fitted]
    name = ",".join(change.text for change in changes)
    try:
        if len(stretches) < len(models) or not step_seconds:
            raise UnsupportedError("it needs step times, and a verdict")
        weights = [fitted.steps for fitted in stretches]
        outcomes = np.average([_outcomes(fitted, changes) for fitted in stretches], 0, weights)
    except UnsupportedError as lack:
        return Prediction(name, note=f"Not predicted: {lack}.")
    outcomes *= step_seconds / np.average([each.model.seconds for each in stretches], 0, weights)
    values, nodes = {change.kind: change.value for change in changes}, stretches[0].nodes
    work = values.get("accumulate", 1.0) * values.get("nodes", nodes) / nodes
    # No part scales quite as told, so the error grows with the size of the change.
    seconds, unchanged = float(outcomes[0]), step_seconds * values.get("accumulate", 1.0)
    error = thresholds.SCALING_ERROR * abs(math.log(max(seconds, 1e-9) / unchanged))
    computing = max(fitted.model.compute for fitted in stretches) / values.get("compute", 1.0)
    error += thresholds.COMPUTE_ERROR * min(computing / max(seconds, 1e-9), 1.0)
    error += max(fitted.noise for fitted in stretches)
    error *= 1 if all(fitted.is_timed for fitted in stretches) else 2
    low, high = float(outcomes.min()) / (1 + error), float(outcomes.max()) * (1 + error)
    if all(map(_is_relief, changes)):  # A rerun may be slower by chance, but not because of it.
        seconds, high = min(seconds, step_seconds), min(high, step_seconds)
    return Prediction(
        name, seconds, min(low, seconds), high, work * step_seconds / max(seconds, 1e-9)
    )


def _is_relief(change: Change) -> bool:
    is_faster = (
        change.kind in ("network", "io", "compute") and not change.is_rate and change.value > 1
    )
    return (
        is_faster
        or change.kind in ("stragglers", "workers")
        or (change.kind == "gradients" and change.value < 1)
    )


def suggest(models: Models, step_seconds: float | None) -> tuple[Prediction, ...]:
    """Predicts the few changes most worth making, then a tempting one that would gain nothing."""
    found = {text: predict(models, scenario(text), step_seconds) for text in (*FIXES, MORE_WORKERS)}
    gains = {text: each.speedup for text, each in found.items() if each.speedup}
    if not any(fitted and fitted.has_uneven_ranks for fitted in models):
        gains.pop("stragglers=none", None)
    has_latency = any(fitted and Cause.LATENCY in fitted.causes for fitted in models)
    if gains.get("gradients=0.5x", 1.0) < thresholds.MIN_SPEEDUP and not has_latency:
        gains.pop("accumulate=4", None)  # It changes the training, so the exchange must be why.
    if any(fitted and fitted.has_narrow_gradients for fitted in models):
        gains.pop("gradients=0.5x", None)
    if not any(fitted and fitted.has_peers for fitted in models):
        gains.pop("network=2x", None)
    worthwhile = [text for text in gains if gains[text] >= thresholds.MIN_SPEEDUP]
    best = sorted(worthwhile, key=gains.__getitem__, reverse=True)[:MAX_SUGGESTED]
    useless = [text for text in TEMPTING if gains.get(text, math.inf) < thresholds.MIN_SPEEDUP]
    return tuple(found[text] for text in (*best, *useless[:1]))


def predict_each(
    models: Models,
    asked: Sequence[Scenario],
    step_seconds: float | None,
    clock: WallClock | None = None,
) -> tuple[Prediction, ...]:
    """Predicts each scenario, and all of them together if they change different things."""
    everything = tuple(change for changes in asked for change in changes)
    is_combinable = len({change.kind for change in everything}) == len(everything)
    scenarios = [*asked, everything] if len(asked) > 1 and is_combinable else asked
    return tuple(_predict_for_run(models, changes, step_seconds, clock) for changes in scenarios)


def _predict_for_run(
    models: Models, changes: Scenario, step_seconds: float | None, clock: WallClock | None
) -> Prediction:
    outside = tuple(change for change in changes if change.kind in OUTSIDE_STEPS)
    if not outside:
        return predict(models, changes, step_seconds)
    steps = Prediction("", step_seconds, step_seconds, step_seconds, step_seconds and 1.0)
    if inside := tuple(change for change in changes if change not in outside):
        steps = predict(models, inside, step_seconds)
    name = ",".join(change.text for change in changes)
    return with_changes_outside(replace(steps, change=name), outside, clock)
