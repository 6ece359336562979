"""How much of the ranks' wait is for transfers between the GPUs of one node."""

import math

import numpy as np

from collectors import metrics
from collectors.probe.traffic import ALL_TO_ALL, SEND
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.models.counters import Floats


def wait_on_bus(evidence: Evidence, is_last: Floats, wait: float) -> float:
    """Of `wait`, the seconds a step of the rank that each window's `is_last` picks.

    The last rank to arrive at a collective waits for the transfer alone. A stage or an expert may
    be waiting for another's work, so there the bus answers only for what a slow one would need.
    """
    table, collectives = evidence.table, evidence.collectives_seen
    if not evidence.uses_gpu(table.ranks[0]) or math.isnan(evidence.payload_bytes):
        return 0.0
    local, whole = (np.nansum(table[name] * is_last) for name in ("local_wait", "communication"))
    timed = wait * min(float(local / whole), 1.0) if whole else 0.0
    slowest = thresholds.PROTOCOL_OVERHEAD * 2 / slowest_rate(evidence)
    if collectives.bytes_in(ALL_TO_ALL):
        timed = min(timed, slowest * evidence.payload_bytes)
    if not evidence.is_one_node:
        return timed
    if not collectives.may_wait_in_turn:
        return wait
    # Sends are in no `local_wait`, nor is anything where the launcher does not tell the node.
    others = collectives.bytes_in(SEND) if timed else evidence.payload_bytes
    return min(timed + slowest * others, wait)


def slowest_rate(evidence: Evidence) -> float:
    """The least that the bus in use can be expected to give, in bytes a second."""
    node = next(iter(evidence.nodes.values()))
    sent = node.gpu_per_step(metrics.GPU_BUS_BYTES, bus="nvlink", direction=metrics.TRANSMIT)
    if (sent or 0.0) > thresholds.SELDOM * evidence.payload_bytes:
        return thresholds.SLOWEST_BYTES_PER_SECOND["nvlink"]
    speed = node.gpu_mean(metrics.GPU_BUS_SPEED, bus="pcie")
    return thresholds.SLOWEST_COPY * speed if speed else thresholds.SLOWEST_BYTES_PER_SECOND["pcie"]
