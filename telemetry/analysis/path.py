"""The step's critical path, and which resource answers for each part of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collectors import metrics
from telemetry.analysis import gpus, thresholds
from telemetry.analysis.bus import wait_on_bus
from telemetry.analysis.evidence import Evidence
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import Shares


@dataclass(frozen=True)
class Path:
    """Seconds of an average step. Each array has what each rank puts on the path."""

    computing: Floats  # Seen to work.
    presumed: Floats  # In forward or backward, not seen to work, and with nothing else to blame.
    data: Floats
    untimed_storage: Floats
    crowded_out: Floats  # Off the CPU, while the rank's own loader workers had it.
    behind_data: float  # The exchange queues on a link that incoming data fills.
    checkpoint: Floats
    network: float
    intra_node: float  # The part of `network` that is on the bus between a node's GPUs.
    unexplained_wait: float
    unexplained_idle: float
    turns: float  # Already in the parts above: slow steps that the sums of a window had hidden.
    other_stages: float  # Likewise: work that other ranks did while this one had to wait for it.
    waits: Floats  # By window and rank: time spent on peers and on the network.

    @property
    def compute(self) -> float:
        return float(self.computing.sum() + self.presumed.sum())

    @property
    def loading(self) -> Floats:
        return self.data + self.untimed_storage + self.crowded_out

    @property
    def io(self) -> float:
        return float(self.loading.sum() + self.checkpoint.sum()) + self.behind_data

    def shares(self) -> Shares:
        parts = (self.compute, self.network, self.io, self.unexplained_wait + self.unexplained_idle)
        return Shares(*(part / sum(parts) for part in parts)) if sum(parts) else Shares()


def critical_path(evidence: Evidence) -> Path:
    """In each step, the rank that waited least is the one that the others waited for.

    Its wait bounds the transfer from above, and its own time is what held everyone up.
    """
    table, untimed = evidence.table, evidence.has_untimed_traffic
    idle_inside, idle_between, may_be_waiting = _idle(evidence)
    idle = idle_inside + idle_between
    on_storage = _share_on_storage(evidence, idle.sum(axis=0) / table.step_count)
    waiting = untimed * may_be_waiting * (1 - on_storage)  # The share of each rank's idle time.
    waits = table["communication"] + idle * waiting
    # Where no rank waits, the slowest counts.
    last = np.argmin(waits - 1e-9 * table.durations, axis=1)
    is_last = (last[:, None] == np.arange(len(table.ranks))).astype(float)

    def on_path(seconds: Floats, weights: Floats = is_last) -> Floats:
        return np.asarray((seconds * weights).sum(axis=0) / table.step_count)

    # Ranks leave an exchange at different times, and the last to leave starts its next step late.
    # So the wait is what remains of the step after the last rank's own time.
    own = float(on_path(table.durations - table["evaluation"] - waits).sum())
    wait = max(table.step_seconds - own, 0.0) if waits.any() else 0.0
    turns, of_data, of_work, of_saves = _turns_inside_windows(evidence, waits, is_last, wait)
    wait -= turns
    intra_node = wait_on_bus(evidence, is_last, wait)
    if evidence.is_one_node and evidence.link:  # The GPUs talk through sockets, at least in part.
        intra_node = min(intra_node, max(wait - evidence.transfer_seconds, 0.0))
    on_links = min(wait - intra_node, evidence.transfer_seconds)
    network = on_links + intra_node
    other_stages, extra = _turns_inside_steps(evidence, waits, is_last, wait - network)
    wait -= other_stages
    of_data, of_work, of_saves = (weights + extra for weights in (of_data, of_work, of_saves))
    # A loader that fills the link makes the exchange queue behind its data.
    data_wire, exchange_wire = evidence.data_on_link
    # What came in while the rank was waiting for it was in no exchange's way.
    data_wire = max(data_wire - float(table.per_step("data").max()), 0.0)
    behind_data = min(max(on_links - exchange_wire, 0.0), data_wire)
    loose = 1 - on_storage - waiting
    presumed = on_path(idle_inside, of_work) * loose * ~_may_be_other_work(evidence)
    working = on_path(table.work - idle, of_work)
    crowded = working * _share_lost_to_loaders(evidence)
    return Path(
        computing=working - crowded,
        presumed=presumed,
        data=on_path(table["data"], of_data),
        untimed_storage=on_path(idle, of_work) * on_storage,
        crowded_out=crowded,
        behind_data=behind_data,
        checkpoint=on_path(table["checkpoint"], of_saves),
        network=network - behind_data,
        intra_node=intra_node,
        unexplained_wait=max(wait - network, 0.0),
        unexplained_idle=max(float((on_path(idle, of_work) * loose - presumed).sum()), 0.0),
        turns=turns,
        other_stages=other_stages,
        waits=waits,
    )


def _turns_inside_windows(
    evidence: Evidence, waits: Floats, is_last: Floats, wait: float
) -> tuple[float, Floats, Floats, Floats]:
    """In a window of many steps, even the rank that waited least waited in some of them.

    Its wait above its floor goes to the other ranks' slow steps, as far as they had any. Returns
    those seconds, and the weights on the path of each rank's data wait, work and checkpoints.
    """
    table = evidence.table
    totals = (
        table["data"],
        table.work,
        table["checkpoint"],
    )
    # What the rank on the path spent on saving, the others spent beside it.
    together = (table["checkpoint"] * is_last).sum(axis=1, keepdims=True)
    floors = (table["data_floor"], table["compute_floor"], together)
    above = [np.maximum(t - f, 0.0) * (1 - is_last) for t, f in zip(totals, floors, strict=True)]
    spare = float(np.sum(above)) / table.step_count
    if not spare > 0:  # Or NaN, as single steps have no floors.
        return 0.0, is_last, is_last, is_last
    at_floor = waits - table["communication"] + table["communication_floor"]
    floor = float((at_floor * is_last).sum()) / table.step_count
    if evidence.link:  # Among many ranks, one is seldom the slowest and seldom sees its true floor.
        floor = min(floor, evidence.transfer_seconds)
    if (sending := evidence.tcp_busy_seconds) < thresholds.WORTH_FIXING * table.step_seconds:
        # A short transfer jitters, so its mean lies between its floor and TCP's time on it.
        floor = max(floor, (floor + sending) / 2)
    turns = min(max(wait - floor, 0.0), spare)
    data, work, saves = (
        is_last + turns / spare * part / np.maximum(total, 1e-12)
        for part, total in zip(above, totals, strict=True)
    )
    return turns, data, work, saves


def _turns_inside_steps(
    evidence: Evidence, waits: Floats, is_last: Floats, unexplained: float
) -> tuple[float, Floats]:
    """In a pipeline, or with a parameter server, every rank waits while another works.

    If the traffic is seen and explains too little of a wait, it goes to the other ranks' own time.
    """
    table = evidence.table
    own = (table.durations - table["evaluation"] - waits) * (1 - is_last)
    spare = float(own.sum()) / table.step_count
    if (
        not evidence.is_exchange_seen
        or (evidence.uses_gpu(table.ranks[0]) and not evidence.collectives_seen.may_wait_in_turn)
        or evidence.has_untimed_traffic
        or not 0 < unexplained <= spare
    ):
        return 0.0, np.zeros_like(waits)
    if unexplained < thresholds.NOTICEABLE * table.step_seconds:
        return 0.0, np.zeros_like(waits)
    return unexplained, (1 - is_last) * unexplained / spare


def _share_lost_to_loaders(evidence: Evidence) -> Floats:
    """Of each rank's working time: kept off a CPU that the job's own loader workers were using."""
    table, shares = evidence.table, []
    busy = table.per_step("compute") + table.per_step("optimizer") + table.per_step("other")
    off_cpu = busy - table.per_step("compute_cpu") - table.per_step("other_cpu")
    for column, rank in enumerate(table.ranks):
        node = evidence.nodes[rank.node]
        queued = node.task(rank.rank, "trainer", "queued") or 0.0
        loading = node.task(rank.rank, "loader", "running") or 0.0
        lost = max(min(queued, loading, off_cpu[column]), 0.0)
        is_full = (node.summary().cpu_busy or 0.0) >= thresholds.NEARLY_ALWAYS
        on_node = table.columns_on[rank.node]
        wanted = len(on_node) * (rank.threads or 1) + table["workers"][-1, on_node].sum()
        is_full |= wanted > (node.mean(metrics.JOB_CPU_LIMIT) or wanted)
        counts = is_full and table["workers"][:, column].any() and not evidence.uses_gpu(rank)
        shares.append(lost / busy[column] if lost and counts else 0.0)
    return np.array(shares)


def _idle(evidence: Evidence) -> tuple[Floats, Floats, Floats]:
    """Time with no witness of work: inside forward, backward and update, and between steps.

    Third is the share of each rank's such time that could be a wait in an untimed collective.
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
            if evidence.has_untimed_traffic:
                # A GPU in a collective is busy and does no work. An idle one waits for its host.
                real = gpu.gpu_working_share
                working = min(busy, real or 0.0)
                is_known = real is not None and working < 1
                may_be_waiting[column] = (busy - working) / (1 - working) if is_known else 0.0
            seconds = working * node.span.seconds + table["starved"][:, column].sum()
            if rank.device is None:  # Marked by hand, so any of the step may be the GPU's.
                total = inside[:, column].sum() + table["other"][:, column].sum()
                idle_between[:, column] = table["other"][:, column] * _lack(seconds, total)
            else:
                total = inside[:, column].sum()
            idle_inside[:, column] = inside[:, column] * _lack(seconds, total)
        else:
            # Ready to run but kept off the CPU: that is a want of compute too.
            queued = (node.task(rank.rank, "trainer", "queued") or 0.0) * table.step_count
            # While a rank's other threads work, the one that is timed may be waiting for them.
            running = (node.task(rank.rank, "trainer", "running") or 0.0) * table.step_count
            side_by_side = min(rank.threads or 1, node.mean(metrics.JOB_CPU_LIMIT) or 1)
            if (rank.threads or 1) > 1:
                queued = max(queued, running / side_by_side - table["compute_cpu"][:, column].sum())
            lack = _lack(queued, idle_inside[:, column].sum() + idle_between[:, column].sum())
            idle_inside[:, column] *= lack
            idle_between[:, column] *= lack
    return idle_inside, idle_between, may_be_waiting


def _lack(witnessed: float, total: float) -> float:
    return max(1 - witnessed / total, 0.0) if total else 0.0


def _share_on_storage(evidence: Evidence, idle: Floats) -> Floats:
    """How much of each rank's idle time went on reads and writes that the probe did not time."""
    table, shares = evidence.table, np.zeros(len(idle))
    data, checkpoint = table.per_step("data"), table.per_step("checkpoint")
    in_process = table["workers"].max(axis=0) == 0
    timed = checkpoint + in_process * np.maximum(data - table.per_step("data_cpu"), 0.0)
    for column, rank in enumerate(table.ranks):
        node = evidence.nodes[rank.node]
        seconds = (node.task(rank.rank, "trainer", "blocked") or 0.0) - timed[column]
        # Traffic that is not on the job's sockets is another job's, or a file system's.
        is_own = node.is_material(node.own_inbound_bytes) or not evidence.own_bytes
        if not data[column] and node.is_material(node.inbound_bytes) and is_own:
            for link in node.links:
                if link.receive.moved_bytes > 2 * link.transmit.moved_bytes:
                    seconds = max(seconds, link.receive.wire_seconds or 0.0)
        share = max(seconds, 0.0) / idle[column] if idle[column] else 0.0
        shares[column] = 1.0 if share >= thresholds.EXPLAINS else share
    return shares


def _may_be_other_work(evidence: Evidence) -> NDArray[np.bool_]:
    """True for a rank whose idle time inside its passes cannot be presumed to be compute.

    It has no timed loader while something else reads or works for it, or it has untimed traffic
    and nothing shows whether its GPU works.
    """
    table, found = evidence.table, []
    own_cpu = table.per_step("compute_cpu") + table.per_step("other_cpu")
    for rank, data, cpu in zip(table.ranks, table.per_step("data"), own_cpu, strict=True):
        node = evidence.nodes[rank.node]
        trainer = node.task(rank.rank, "trainer", "running") or 0.0
        helpers = trainer - cpu * (rank.threads or 1)
        helpers += node.task(rank.rank, "loader", "running", "blocked") or 0.0
        reads = node.is_material(max(node.disk_bytes("read"), node.inbound_bytes))
        is_fed = not data and (reads or helpers > thresholds.SOME_CPU * table.step_seconds)
        found.append(is_fed or (evidence.has_untimed_traffic and node.gpu_working_share is None))
    return np.array(found)
