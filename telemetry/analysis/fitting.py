"""Fits the model of a step to what was measured."""

from dataclasses import replace

import numpy as np

from collectors import metrics
from telemetry.analysis import gpus, thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.model import StepModel
from telemetry.analysis.path import Path


def fit_model(evidence: Evidence, path: Path) -> StepModel:
    """Its `seconds` are the measured step."""
    model = StepModel(
        compute=path.compute,
        optimizer=min(float(evidence.table.per_step("optimizer").mean()), path.compute),
        host=min(_host_seconds(evidence, path), path.compute),
        blocking=evidence.collectives_seen.blocking_share,
        cover_share=evidence.collectives_seen.cover_share,
        loading=float(path.loading.sum()),
        checkpoint=float(path.checkpoint.sum()),
        other=path.unexplained_wait + path.unexplained_idle,
    )
    for fit in (_with_exchange, _with_exchange_on_cpu, _with_loader, _with_limiter):
        model = fit(model, evidence, path)
    return model


def _host_seconds(evidence: Evidence, path: Path) -> float:
    """Compute that a faster GPU would not shorten."""
    column = int((path.computing + path.presumed).argmax())
    if evidence.table.ranks[column].device != "cuda":
        return 0.0
    return max(gpus.starved_seconds(evidence, column), gpus.idle_inside_passes(evidence, column))


def _with_exchange(model: StepModel, evidence: Evidence, path: Path) -> StepModel:
    """The exchange is the one on the links or the one on the GPUs' bus, whichever holds up more."""
    waited = path.network - path.intra_node
    if path.intra_node > waited:
        model = replace(model, other_exchange=waited)
        return model.with_exchange(
            path.intra_node, _unmeasured_wire(model, evidence, path.intra_node)
        )
    wire = evidence.own_wire_seconds
    if wire and evidence.link and waited > thresholds.PROTOCOL_OVERHEAD * wire:
        flows = (evidence.link.transmit, evidence.link.receive)  # They may have taken turns.
        wire = min(wire + min(wire, *(flow.longest_seconds for flow in flows)), waited)
    latency = min(evidence.latency_seconds, waited)
    moved = 0.0
    if evidence.link and not evidence.is_one_node:
        flow = evidence.link.busier
        moved = min(evidence.own_bytes or flow.moved_bytes, evidence.link.transmit.moved_bytes)
        if wire is None and flow.rated_speed:
            wire = max(moved / flow.rated_speed, waited - latency)
    wire = max(waited - latency, 0.0) if wire is None else wire
    model = replace(model, moved_bytes=moved, other_exchange=path.intra_node)
    return model.with_exchange(waited, wire, latency)


def _unmeasured_wire(model: StepModel, evidence: Evidence, waited: float) -> float:
    """An exchange that can overlap the compute, and is waited for, has used up its cover."""
    if model.blocking is None or evidence.collectives_seen.sends_activations(is_local=True):
        return waited
    covered = waited + model.cover_share * model.compute
    is_long = waited > thresholds.WORTH_FIXING * covered
    return min(covered, waited / max(model.blocking, 1e-9)) if is_long else waited


def _with_exchange_on_cpu(model: StepModel, evidence: Evidence, path: Path) -> StepModel:
    """Copying and summing take as long on any link, and slow the compute that shares their core."""
    table, column = evidence.table, int(path.computing.argmax())
    rank = table.ranks[column]
    node, exchange = evidence.nodes[rank.node], model.wire + model.latency + model.overhead
    if evidence.uses_gpu(rank) or (rank.threads or 1) > 1 or not exchange:
        return model  # Other threads' CPU time cannot be told from the exchange's.
    elsewhere = ("data_cpu", "compute_cpu", "other_cpu", "evaluation")
    cpu = (node.task(rank.rank, "trainer", "running") or 0.0) - sum(
        float(table.per_step(name)[column]) for name in elsewhere
    )
    is_long = model.exposed > thresholds.WORTH_FIXING * model.seconds
    if cpu <= 0 or (is_long and cpu >= thresholds.NEARLY_ALWAYS * model.exposed):
        return model  # A library that spins while it waits, as MPI does, is always on the CPU.
    waited_for = min(cpu / exchange, 1.0) * model.exposed
    queued = node.task(rank.rank, "trainer", "queued") or 0.0
    taken = min(cpu - waited_for, queued, model.compute - model.optimizer)
    from_wire = min(max(waited_for - model.overhead, 0.0), model.wire)
    waited_for = min(waited_for, model.overhead + from_wire)
    rest = model.exposed - waited_for, model.wire - from_wire, model.latency
    model = replace(model, compute=model.compute - taken, copying=waited_for + taken)
    return model.with_exchange(*rest)


def _with_loader(model: StepModel, evidence: Evidence, path: Path) -> StepModel:
    table, column, loading = evidence.table, int(path.loading.argmax()), model.loading
    unhindered = model.foreground + path.behind_data
    is_link_shared = path.behind_data > thresholds.WORTH_FIXING * unhindered
    # What remains in the foreground is taking each batch over, and sharing cores with the worker.
    taking = min(float(table.per_step("data_cpu")[column] + path.crowded_out.sum()), loading)
    if is_link_shared:
        return replace(model, loading=taking, data_wire=unhindered - model.wire)
    model = replace(model, loading=loading + path.behind_data)
    if not table["workers"][:, column].any():
        return model
    if path.crowded_out.sum() > thresholds.SELDOM * path.compute:
        return model  # The loader and the compute share their cores, so their times add up.
    loader = _loader_seconds(evidence, column)
    if _loader_sets_the_pace(evidence, column, loader, loading - taking):
        return replace(model, loading=taking, loader=unhindered)
    return replace(model, loader=min(loader, unhindered))


def _with_limiter(model: StepModel, evidence: Evidence, path: Path) -> StepModel:
    """A job that waits for an idle disk is held by a limiter, which lets a first burst through."""
    table, is_saving = evidence.table, model.checkpoint > model.loading
    column = int((path.checkpoint if is_saving else path.loading).argmax())
    node, waited = evidence.nodes[table.ranks[column].node], max(model.checkpoint, model.loading)
    busy = node.per_step(metrics.DISK_BUSY_SECONDS)
    blocked = node.task(table.ranks[column].rank, "trainer", "blocked") or 0.0
    if busy is None or not busy < thresholds.SELDOM * blocked:
        return model
    if waited < thresholds.NOTICEABLE * model.seconds or blocked < thresholds.SOME_CPU * waited:
        return model
    if not node.is_material(node.disk_bytes("write" if is_saving else "read")):
        return model
    saves = np.count_nonzero(table["checkpoint"][:, column]) / table.step_count
    burst = thresholds.LIMITER_BURST_SECONDS * (saves if is_saving else 1.0)
    return replace(model, burst=min(burst, model.seconds - waited))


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
    if np.isfinite(table["data_floor"]).all():
        return bool(table.per_step("data_floor")[column] >= thresholds.EXPLAINS * waited)
    # Workers deliver in turn, so only one step in each round need wait.
    round_of = max(int(table["workers"][:, column].max()), 1)
    waits = np.add.reduceat(table["data"].max(axis=1), np.arange(0, len(table), round_of))
    return bool(np.mean(waits > least * round_of / 2) >= thresholds.NEARLY_ALWAYS)
