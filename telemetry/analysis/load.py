"""How a node spends its time, from its counters alone."""

from dataclasses import dataclass
from functools import cached_property

from collectors import metrics
from collectors.metrics import LOOPBACK
from telemetry.analysis import thresholds
from telemetry.analysis.nodes import LinkUse, NodeView, ratio
from telemetry.models.run import Node


@dataclass(frozen=True)
class Load:
    """One node. Its view counts each second as a step, so seconds a step are shares of the time."""

    view: NodeView

    @classmethod
    def of(cls, node: Node) -> "Load":
        view = NodeView(node.name, node.counters, node.span, node.span.seconds)
        return cls(view.with_gpus_in_use())

    @cached_property
    def gpu_busy(self) -> float | None:
        return self.view.gpu_mean(metrics.GPU_UTILIZATION) if self.view.gpus else None

    @cached_property
    def working(self) -> float | None:
        """The share of the time in compute, at most. None where the counters cannot say."""
        if self.gpu_busy is not None:
            real = self.view.gpu_working_share
            return self.gpu_busy if real is None else min(self.gpu_busy, real)
        busy = self.busiest_core if self.is_cpu_only else self.view.summary().cpu_busy
        if busy is None:
            return None
        # Ready to run but kept off the CPU: that is a want of compute too.
        queued = self.view.rate(metrics.JOB_TASK_SECONDS, role="trainer", state="queued")
        busy = min(busy + (ratio(queued, self.view.mean(metrics.JOB_CPU_LIMIT)) or 0.0), 1.0)
        return max(busy - self.loading - self.polling, self.main_thread_works, 0.0)

    @property
    def main_thread_works(self) -> float:
        """A job with fewer threads than cores computes for longer than its cores show."""
        view = self.view
        busy = min(view.rate(metrics.JOB_MAIN_THREAD_SECONDS) or 0.0, 1.0)
        in_kernel = ratio(view.rate(metrics.JOB_KERNEL_SECONDS), view.rate(metrics.JOB_CPU_SECONDS))
        return busy - self._polling(busy, busy * (in_kernel or 0.0))

    @cached_property
    def busiest_core(self) -> float | None:
        """It is busy for as long as the job computes, with one thread or with many."""
        return self.view.rate(metrics.BUSIEST_CPU_SECONDS)

    @property
    def is_cpu_only(self) -> bool:
        """A capture with no figures of the job's own, from a node known to have no GPU."""
        return self.view.mean(metrics.GPU_DRIVERS) == 0 and self.busiest_core is not None

    @cached_property
    def polling(self) -> float:
        """MPI keeps a core busy while it waits for a socket, and mostly in the kernel."""
        view = self.view
        busy = view.summary().cpu_busy
        kernel = ratio(view.rate(metrics.JOB_KERNEL_SECONDS), view.mean(metrics.JOB_CPU_LIMIT))
        if self.is_cpu_only:
            busy, kernel = self.busiest_core, view.rate(metrics.BUSIEST_CPU_SECONDS, mode="kernel")
        return self._polling(busy, kernel)

    def _polling(self, busy: float | None, kernel: float | None) -> float:
        if not kernel or not busy or not any(link.is_exchange for link in self.links):
            return 0.0
        if busy < thresholds.NEARLY_ALWAYS or kernel < thresholds.SELDOM * busy:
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
        return self.working is not None and self.working < thresholds.EXPLAINS

    @property
    def is_sure(self) -> bool:
        """A node's CPUs say little: few threads may be busy, or a GPU that nothing measures."""
        has_own_cpu = self.view.rate(metrics.JOB_CPU_SECONDS) is not None
        return bool(self.view.gpus) or has_own_cpu or self.is_cpu_only

    @property
    def least_share(self) -> float:
        """Where the compute is in doubt, a wait must take most of the time to count at all."""
        return thresholds.NOTICEABLE if self.is_sure else thresholds.EXPLAINS

    @cached_property
    def links(self) -> list[LinkUse]:
        links = (link for link in self.view.links if link.name != LOOPBACK)
        return [link for link in links if self.view.is_material(link.busier.moved_bytes)]

    @cached_property
    def disk_wait(self) -> float:
        waits = (
            self.view.rate(metrics.PRESSURE_SECONDS, resource="io"),
            self.view.rate(metrics.CPU_SECONDS, mode="iowait"),
            self.view.rate(metrics.JOB_TASK_SECONDS, role="loader", state="blocked"),
        )
        return min(max(wait or 0.0 for wait in waits), 1.0)


def time_at_ceiling(link: LinkUse) -> float:
    flow = link.busier
    wire, node = flow.wire_seconds or 0.0, link.node
    own = node.rate(metrics.TCP_BYTES, path="remote", direction=metrics.TRANSMIT) or 0.0
    if not link.is_rdma and own >= thresholds.EXPLAINS * flow.moved_bytes:
        # Short bursts that follow each other closely average into a false plateau.
        wire = min(wire, node.rate(metrics.TCP_BUSY_SECONDS, path="remote") or 0.0)
    return min(max(wire, ratio(flow.moved_bytes, flow.rated_speed) or 0.0), 1.0)


def sampled_seconds(node: Node) -> float:
    """How much of its span the counters cover."""
    return max((t.overlap(node.span).seconds for t in node.counters.traces.values()), default=0.0)
