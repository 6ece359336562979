"""What one rank's own GPU does during the steps. All times are seconds of an average step."""

from dataclasses import replace

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.nodes import NodeView


def own_gpu(evidence: Evidence, column: int) -> NodeView:
    """Returns the rank's node, with only its own GPU if it named one."""
    rank = evidence.table.ranks[column]
    node = evidence.nodes[rank.node]
    return replace(node, gpus=(rank.gpu,)) if rank.gpu and node.gpus != (rank.gpu,) else node


def idle_seconds(evidence: Evidence, column: int) -> float | None:
    """Returns the time with no kernel running, not even a collective's, or None if unknown."""
    gpu = own_gpu(evidence, column)
    utilization = gpu.gpu_mean(metrics.GPU_UTILIZATION)
    return None if utilization is None else (1 - utilization) * gpu.seconds_per_step


def idle_inside_passes(evidence: Evidence, column: int) -> float:
    """Returns the idle time that no wait for data or for a checkpoint accounts for."""
    table = evidence.table
    waited = table.per_step("data")[column] + table.per_step("checkpoint")[column]
    idle = (idle_seconds(evidence, column) or 0.0) - float(waited)
    return idle if idle > thresholds.NOTICEABLE * table.step_seconds else 0.0


def starved_seconds(evidence: Evidence, column: int) -> float:
    """Returns the time in which the GPU had run all its work, in the passes or between steps."""
    table, idle = evidence.table, idle_seconds(evidence, column)
    between = float(table.per_step("other")[column]) * (table.ranks[column].device is not None)
    return float(table.per_step("starved")[column]) + (
        between if idle is None else min(between, idle)
    )


def copied_bytes(evidence: Evidence, column: int) -> float:
    """Returns the bytes that come over PCIe and cannot be its peers' part of a collective."""
    gpu = own_gpu(evidence, column)
    received, sent = gpu.bus_bytes("pcie", metrics.RECEIVE), gpu.bus_bytes("pcie")
    from_peers = 2 * float(evidence.table.per_step("payload_bytes")[column])
    return max(received - min(sent, from_peers), 0.0)


def copy_seconds(evidence: Evidence, column: int) -> float:
    """Returns the time that the GPU waits for copies from the host, in which it reads as idle."""
    if not (speed := own_gpu(evidence, column).pcie_speed):
        return 0.0
    least = copied_bytes(evidence, column) / speed
    updating = float(evidence.table.per_step("optimizer")[column])  # Perhaps on the CPU.
    idle = max(idle_inside_passes(evidence, column) - updating, 0.0)
    return idle if least >= thresholds.SLOWEST_COPY * idle else min(least, idle)
