"""Finds the time in which nothing shows a rank at work, and what it may have been waiting for."""

import numpy as np
from numpy.typing import NDArray

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence, gpus
from telemetry.models.counters import Floats


def by_window(evidence: Evidence) -> tuple[Floats, Floats, Floats]:
    """Returns the idle seconds inside the passes and the update, and those between steps.

    Third comes the share of each rank's idle time that could be a wait in an untimed collective.
    """
    table = evidence.table
    inside = table["compute"] + table["optimizer"]
    idle_inside = np.maximum(inside - table["compute_cpu"], 0.0)
    idle_between = np.maximum(table["other"] - table["other_cpu"], 0.0)
    may_be_waiting = np.ones(len(table.ranks))
    for column, rank in enumerate(table.ranks):
        node = evidence.nodes[rank.node]
        if evidence.uses_gpu(rank):
            # A host thread spins while it waits for a GPU, so its CPU time proves nothing.
            gpu = gpus.own_gpu(evidence, column)
            utilization = gpu.gpu_mean(metrics.GPU_UTILIZATION)
            working = busy = 1.0 if utilization is None else utilization
            if evidence.links.has_untimed_traffic:
                # A GPU in a collective is busy and does no work. An idle one waits for its host.
                real = gpu.gpu_working_share
                working = min(busy, real or 0.0)
                is_known = real is not None and working < 1
                may_be_waiting[column] = (busy - working) / (1 - working) if is_known else 0.0
            seconds = working * node.span.seconds + table["starved"][:, column].sum()
            total, between = inside[:, column].sum(), table["other"][:, column]
            if rank.device is None:  # Marked by hand, so any of the step may be the GPU's.
                total += between.sum()
                idle_between[:, column] = between * _uncovered_share(seconds, total)
            idle_inside[:, column] = inside[:, column] * _uncovered_share(seconds, total)
        else:
            # Ready to run but kept off the CPU: that counts as compute too.
            queued = (node.task(rank.rank, "trainer", "queued") or 0.0) * table.step_count
            # While a rank's other threads work, the one that is timed may be waiting for them.
            running = (node.task(rank.rank, "trainer", "running") or 0.0) * table.step_count
            side_by_side = min(rank.threads or 1, node.mean(metrics.JOB_CPU_LIMIT) or 1)
            if (rank.threads or 1) > 1:
                queued = max(queued, running / side_by_side - table["compute_cpu"][:, column].sum())
            total = idle_inside[:, column].sum() + idle_between[:, column].sum()
            uncovered = _uncovered_share(queued, total)
            idle_inside[:, column] *= uncovered
            idle_between[:, column] *= uncovered
    return idle_inside, idle_between, may_be_waiting


def _uncovered_share(seen_working: float, total: float) -> float:
    return max(1 - seen_working / total, 0.0) if total else 0.0


def share_on_storage(evidence: Evidence, idle: Floats) -> Floats:
    """Returns the share of each rank's idle time spent on reads and writes that were not timed."""
    table, shares = evidence.table, np.zeros(len(idle))
    data, checkpoint = table.per_step("data"), table.per_step("checkpoint")
    in_process = table["workers"].max(axis=0) == 0
    timed = checkpoint + in_process * np.maximum(data - table.per_step("data_cpu"), 0.0)
    for column, rank in enumerate(table.ranks):
        node = evidence.nodes[rank.node]
        seconds = (node.task(rank.rank, "trainer", "blocked") or 0.0) - timed[column]
        # Traffic that is not on the job's sockets is another job's, or a file system's.
        is_own = node.is_material(node.own_inbound_bytes) or not evidence.links.own_bytes
        if not data[column] and node.is_material(node.inbound_bytes) and is_own:
            for link in node.links:
                if link.receive.moved_bytes > 2 * link.transmit.moved_bytes:
                    seconds = max(seconds, link.receive.wire_seconds or 0.0)
        share = max(seconds, 0.0) / idle[column] if idle[column] else 0.0
        shares[column] = 1.0 if share >= thresholds.MIN_SHARE_OF_IO_WAIT else share
    return shares


def may_not_be_compute(evidence: Evidence) -> NDArray[np.bool_]:
    """Returns which ranks' idle time inside the passes cannot be presumed to be compute.

    Such a rank has no timed loader while something else reads or works for it, or it has untimed
    traffic and nothing shows whether its GPU works.
    """
    table, found = evidence.table, []
    own_cpu = table.per_step("compute_cpu") + table.per_step("other_cpu")
    for rank, data, cpu in zip(table.ranks, table.per_step("data"), own_cpu, strict=True):
        node = evidence.nodes[rank.node]
        trainer = node.task(rank.rank, "trainer", "running") or 0.0
        helpers = trainer - cpu * (rank.threads or 1)
        helpers += node.task(rank.rank, "loader", "running", "blocked") or 0.0
        reads = node.is_material(max(node.disk_bytes("read"), node.inbound_bytes))
        is_fed = not data and (
            reads or helpers > thresholds.LOADER_PARTLY_ON_CPU * table.step_seconds
        )
        may_wait = evidence.links.has_untimed_traffic and node.gpu_working_share is None
        found.append(is_fed or may_wait)
    return np.array(found)


def share_lost_to_loaders(evidence: Evidence) -> Floats:
    """Returns the share of each rank's working time in which its own loader workers had its CPU."""
    table, shares = evidence.table, []
    busy = table.per_step("compute") + table.per_step("optimizer") + table.per_step("other")
    off_cpu = busy - table.per_step("compute_cpu") - table.per_step("other_cpu")
    for column, rank in enumerate(table.ranks):
        node = evidence.nodes[rank.node]
        queued = node.task(rank.rank, "trainer", "queued") or 0.0
        loading = node.task(rank.rank, "loader", "running") or 0.0
        lost = max(min(queued, loading, off_cpu[column]), 0.0)
        is_full = (node.summary.cpu_busy or 0.0) >= thresholds.SATURATED
        on_node = table.columns_on[rank.node]
        wanted = len(on_node) * (rank.threads or 1) + table["workers"][-1, on_node].sum()
        is_full |= wanted > (node.mean(metrics.JOB_CPU_LIMIT) or wanted)
        counts = is_full and table["workers"][:, column].any() and not evidence.uses_gpu(rank)
        shares.append(lost / busy[column] if lost and counts else 0.0)
    return np.array(shares)
