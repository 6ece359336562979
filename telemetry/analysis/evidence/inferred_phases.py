"""Moves time to the phase that counters show it to be, where the probe could not time it."""

from dataclasses import replace

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence, gpus
from telemetry.analysis.evidence.steps import StepTable
from telemetry.models.counters import Floats


def with_inferred_phases(evidence: Evidence) -> Evidence:
    """Moves copies and untimed loading to `data`, and untimed waits to `communication`."""
    table = evidence.table
    columns = range(len(table.ranks))
    least = thresholds.NOTICEABLE * table.step_seconds
    on_gpu = [rank.device == "cuda" for rank in table.ranks]
    copying = np.array([gpus.copy_seconds(evidence, c) if on_gpu[c] else 0.0 for c in columns])
    copying *= copying >= least
    between = _between_steps(evidence)
    between *= between.max() >= least
    # With no loader, the batch is copied between the steps. Otherwise that follows the fetch.
    in_between = np.minimum(copying, between)
    in_passes = np.minimum(copying - in_between, table.per_step("compute"))
    computing = table.per_step("compute") - in_passes
    eager, local_share = _wait_before_capture(evidence)
    waiting = np.maximum(_untimed_wait(evidence, computing), eager)
    waiting = np.minimum(waiting, thresholds.MAX_UNTIMED_WAIT * computing)
    if not (between.any() or copying.any() or waiting.any()):
        return evidence
    table = _moved(table, "other", "data", between)
    table = _moved(table, "compute", "data", in_passes)
    table = _moved(table, "compute", "communication", waiting)
    local = table["local_wait"] + table["steps"] * np.minimum(waiting, eager) * local_share
    table = replace(table, columns=table.columns | {"local_wait": local})
    return Evidence(evidence.run, table, between - in_between, in_between + in_passes)


def _between_steps(evidence: Evidence) -> Floats:
    """Returns the time from a step's end to the next forward pass, on ranks with no loader."""
    table = evidence.table
    has_no_loader = (table.per_step("batches") == 0) & (table.per_step("compute") > 0)
    seconds = table.per_step("other") * has_no_loader
    for column in np.flatnonzero(seconds):
        if table.ranks[column].device is None:  # Marked by hand, so it may be anything.
            seconds[column] = 0.0
        elif table.ranks[column].device == "cuda":
            idle = gpus.idle_seconds(evidence, int(column))
            if idle is not None and idle < thresholds.MIN_SHARE_OF_IO_WAIT * seconds[column]:
                seconds[column] = idle  # Kernels run meanwhile, as for a moving average.
    return np.asarray(seconds)


def _untimed_wait(evidence: Evidence, computing: Floats) -> Floats:
    """Returns the least wait for bytes that no CUDA event timed, as in a CUDA graph."""
    collectives, wire = evidence.collectives, evidence.links.untimed_wire_seconds
    overlap = collectives.max_overlap
    beyond_overlap = (wire - overlap * computing) / (1 - overlap)
    waiting = np.maximum(wire * (collectives.blocking_share or 0.0), beyond_overlap)
    return np.asarray(np.minimum(waiting, wire))


def _wait_before_capture(evidence: Evidence) -> tuple[float, float]:
    """Returns the least wait in the eager steps before a graph's capture, and its intra-node share.

    A replay makes the same collectives with no more compute to hide them under.
    """
    collectives, windows = evidence.collectives, evidence.run.windows
    if collectives.untimed_share < thresholds.MIN_PAYLOAD_IN_GRAPH:
        return 0.0, 0.0
    early = windows[windows["step"].between(2, thresholds.WARM_UP_STEPS) & (windows["steps"] == 1)]
    is_alike = early["payload_bytes"] > thresholds.MIN_PAYLOAD_IN_GRAPH * collectives.payload_bytes
    eager = early[is_alike & (early["untimed_bytes"] == 0) & (early["timed_steps"] > 0)]
    if eager.empty or not (least := eager.nsmallest(1, "communication").iloc[0])["communication"]:
        return 0.0, 0.0
    timed = float(evidence.table.per_step("communication").min())
    return max(least["communication"] - timed, 0.0), least["local_wait"] / least["communication"]


def _moved(table: StepTable, source: str, target: str, seconds: Floats) -> StepTable:
    """Moves each rank's `seconds` a step to another phase, with their CPU time and floors."""
    share = seconds / np.maximum(table.per_step(source), 1e-12)
    moved = table[source] * share
    cpu = np.minimum(table[f"{source}_cpu"] * share, moved)  # The optimizer's is in `compute_cpu`.
    from_floor = table["compute_floor"] * moved / np.maximum(table.work, 1e-12)
    changes = {
        source: -moved,
        target: moved,
        f"{source}_cpu": -cpu,
        "compute_floor": -from_floor,
        f"{target}_floor": from_floor,
    }
    if target == "data":
        changes["data_cpu"] = cpu
    if source == "compute":
        changes["starved"] = -table["starved"] * share
    changed = {name: table[name] + change for name, change in changes.items()}
    return replace(table, columns=table.columns | changed)
