"""How a node spends its time, from its counters alone."""

from dataclasses import dataclass
from functools import cached_property

from collectors import metrics
from collectors.metrics import LOOPBACK
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.nodes import LinkUse, NodeView, ratio
from telemetry.models.run import Node


@dataclass(frozen=True)
class NodeLoad:
    """The shares of one node's time that go on compute, loading, disks and links."""

    view: NodeView

    @classmethod
    def of(cls, node: Node) -> "NodeLoad":
        return cls(NodeView.whole(node).with_gpus_in_use())

    @cached_property
    def gpu_busy(self) -> float | None:
        return self.view.gpu_mean(metrics.GPU_UTILIZATION) if self.view.gpus else None

    @cached_property
    def working(self) -> float | None:
        """The share of the time in compute, at most. None where the counters cannot say."""
        if self.gpu_busy is not None:
            real = self.view.gpu_working_share
            return self.gpu_busy if real is None else min(self.gpu_busy, real)
        busy = self.busiest_core if self.is_cpu_only else self.view.summary.cpu_busy
        if busy is None:
            return None
        # Ready to run but kept off the CPU: that counts as compute too.
        queued = self.view.rate(metrics.JOB_TASK_SECONDS, role="trainer", state="queued")
        busy = min(busy + (ratio(queued, self.view.mean(metrics.JOB_CPU_LIMIT)) or 0.0), 1.0)
        return max(busy - self.loading - self.polling, self.main_thread_share, 0.0)

    @property
    def main_thread_share(self) -> float:
        """The main thread's working share. With few threads, that is more than the cores show."""
        view = self.view
        busy = min(view.rate(metrics.JOB_MAIN_THREAD_SECONDS) or 0.0, 1.0)
        in_kernel = ratio(view.rate(metrics.JOB_KERNEL_SECONDS), view.rate(metrics.JOB_CPU_SECONDS))
        return busy - self._polling(busy, busy * (in_kernel or 0.0))

    @cached_property
    def busiest_core(self) -> float | None:
        """The busiest core's share, which is the job's compute with one thread or with many."""
        return self.view.rate(metrics.BUSIEST_CPU_SECONDS)

    @property
    def is_cpu_only(self) -> bool:
        """Whether this is a capture of a whole node that is known to have no GPU."""
        return self.view.mean(metrics.GPU_DRIVERS) == 0 and self.busiest_core is not None

    @cached_property
    def polling(self) -> float:
        """The share in which MPI spins while it waits for a socket, which is mostly kernel time."""
        view = self.view
        busy = view.summary.cpu_busy
        kernel = ratio(view.rate(metrics.JOB_KERNEL_SECONDS), view.mean(metrics.JOB_CPU_LIMIT))
        if self.is_cpu_only:
            busy, kernel = self.busiest_core, view.rate(metrics.BUSIEST_CPU_SECONDS, mode="kernel")
        return self._polling(busy, kernel)

    def _polling(self, busy: float | None, kernel: float | None) -> float:
        if not kernel or not busy or not any(link.is_exchange for link in self.links):
            return 0.0
        if busy < thresholds.SATURATED or kernel < thresholds.MIN_POLLING_IN_KERNEL * busy:
            return 0.0
        return min(kernel / thresholds.POLLING_IN_KERNEL, busy)

    @cached_property
    def loader_cores(self) -> float:
        return self.view.rate(metrics.JOB_TASK_SECONDS, role="loader", state="running") or 0.0

    @property
    def loading(self) -> float:
        """The share of the job's cores that its loader workers use."""
        return ratio(self.loader_cores, self.view.mean(metrics.JOB_CPU_LIMIT)) or 0.0

    @property
    def is_idle(self) -> bool:
        return self.working is not None and self.working < thresholds.MIN_WORKING

    @property
    def is_compute_known(self) -> bool:
        """Whether `working` is the job's. A node's CPU total misses few threads, and any GPU."""
        has_own_cpu = self.view.rate(metrics.JOB_CPU_SECONDS) is not None
        return bool(self.view.gpus) or has_own_cpu or self.is_cpu_only

    @property
    def may_use_gpus(self) -> bool:
        """Whether the node has a GPU that is not seen to be idle."""
        has_any = bool(self.view.counters.select(metrics.GPU_INFO))
        return bool(self.view.gpus) or (has_any and self.view.mean(metrics.GPU_UTILIZATION) is None)

    @property
    def min_wait_share(self) -> float:
        """The least wait that counts. With the compute unknown, it must take most of the time."""
        if self.is_compute_known:
            return thresholds.NOTICEABLE
        return thresholds.MIN_WAIT_WITH_UNKNOWN_COMPUTE

    @cached_property
    def links(self) -> list[LinkUse]:
        links = (link for link in self.view.links if link.name != LOOPBACK)
        links = (link for link in links if self.view.may_carry_job(link))
        return [link for link in links if self.view.is_material(link.busier.moved_bytes)]

    @cached_property
    def disk_wait(self) -> float:
        pressure = self.view.rate(metrics.PRESSURE_SECONDS, resource="io")
        blocked = self.view.rate(metrics.JOB_TASK_SECONDS, role="trainer", state="blocked")
        waits = (
            blocked if pressure is None else pressure,
            self.view.rate(metrics.CPU_SECONDS, mode="iowait"),
            self.view.rate(metrics.JOB_TASK_SECONDS, role="loader", state="blocked"),
        )
        return min(max(wait or 0.0 for wait in waits), 1.0)


def time_at_ceiling(link: LinkUse) -> float:
    """Returns the share of the time for which a link sends at its limit."""
    flow = link.busier
    wire, node = flow.wire_seconds or 0.0, link.node
    own = node.rate(metrics.TCP_BYTES, path="remote", direction=metrics.TRANSMIT) or 0.0
    if not link.is_rdma and own >= thresholds.MIN_OWN_TRAFFIC * flow.moved_bytes:
        # Short bursts that follow each other closely average into a false plateau.
        wire = min(wire, node.rate(metrics.TCP_BUSY_SECONDS, path="remote") or 0.0)
    return min(max(wire, flow.seconds_at_rated_speed), 1.0)


def sampled_seconds(node: Node) -> float:
    """Returns how much of the node's span its counters cover."""
    return max((t.overlap(node.span).seconds for t in node.counters.traces.values()), default=0.0)
