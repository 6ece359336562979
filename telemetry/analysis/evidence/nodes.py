"""What one node's counters say about the steady steps."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from collectors import metrics
from collectors.metrics import LOOPBACK, RECEIVE, TRANSMIT, Metric
from telemetry.analysis import thresholds
from telemetry.models.counters import Counters, Span
from telemetry.models.diagnosis import NodeSummary
from telemetry.models.run import Node

NETWORK_FILESYSTEM = re.compile(
    r"nfs|lustre|gpfs|fuse(?!blk|.*overlay)|cifs|smb|ceph|beegfs|weka|9p|virtiofs"
)
RDMA_PORT_MARK = "/"  # As in mlx5_0/1. No interface has one in its name.


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


@dataclass(frozen=True)
class LinkDirection:
    """One direction of one link, for each step."""

    name: str
    moved_bytes: float
    sustained_rate: float | None  # None where bursts are too short to show one.
    rated_speed: float | None
    active_seconds: float | None

    @property
    def wire_seconds(self) -> float | None:
        return ratio(self.moved_bytes, self.sustained_rate)

    @property
    def seconds_at_rated_speed(self) -> float:
        return ratio(self.moved_bytes, self.rated_speed) or 0.0

    @property
    def longest_seconds(self) -> float:
        """The most time on the wire that the counters allow."""
        return max(self.wire_seconds or self.active_seconds or 0.0, self.seconds_at_rated_speed)


@dataclass(frozen=True)
class LinkUse:
    node: "NodeView"
    name: str
    transmit: LinkDirection
    receive: LinkDirection

    @property
    def busier(self) -> LinkDirection:
        return max(self.transmit, self.receive, key=lambda direction: direction.longest_seconds)

    @property
    def most_bytes(self) -> float:
        return max(self.transmit.moved_bytes, self.receive.moved_bytes)

    @property
    def is_exchange(self) -> bool:
        """Whether it sends about as much as it receives, as collectives do and downloads do not."""
        fewer = min(self.transmit.moved_bytes, self.receive.moved_bytes)
        return fewer >= thresholds.MIN_EXCHANGE_SYMMETRY * self.most_bytes

    @property
    def is_rdma(self) -> bool:
        return RDMA_PORT_MARK in self.name

    @property
    def tcp_path(self) -> str:
        return "local" if self.name == LOOPBACK else "remote"

    def peak_rate(self) -> float | None:
        """Returns a capture's rate while it sends, if its samples resolve the pause in a step."""
        (start, end), step = self.node.span, self.node.seconds_per_step
        trace = self.node.counters.select(metrics.LINK_BYTES, link=self.name, direction=RECEIVE)[0]
        times = trace.times[(trace.times >= start) & (trace.times <= end)]
        if len(times) < 2 or times[-1] - times[0] < thresholds.MIN_STEPS * step:
            return None
        if np.median(np.diff(times)) > step / thresholds.MIN_SAMPLES_PER_STEP:
            return None
        moved = np.diff(np.interp(times, trace.times, trace.cumulative()))
        return float(np.quantile(moved / np.maximum(np.diff(times), 1e-9), 0.9)) or None


@dataclass(frozen=True, eq=False)
class NodeView:
    name: str
    counters: Counters
    span: Span
    steps: float
    gpus: tuple[str, ...] = ()  # Those that the job's ranks named. Without any, all count.

    @classmethod
    def whole(cls, node: Node) -> "NodeView":
        """Views a node with no steps. Each second counts as a step, so times are shares."""
        return cls(node.name, node.counters, node.span, node.span.seconds or 1.0)

    @property
    def seconds_per_step(self) -> float:
        """The mean step by the wall clock, so with evaluation."""
        return self.span.seconds / self.steps

    def with_gpus_in_use(self) -> "NodeView":
        """Narrows the view to the GPUs that are not idle, for a job that did not name its own."""
        in_use = (
            gpu
            for gpu in self.counters.labels(metrics.GPU_UTILIZATION, "gpu")
            if (self.mean(metrics.GPU_UTILIZATION, gpu=gpu) or 0) > thresholds.GPU_IN_USE
        )
        return replace(self, gpus=tuple(in_use))

    def rate(self, metric: Metric, **labels: str) -> float | None:
        return self.counters.rate(metric, self.span, **labels)

    def per_step(self, metric: Metric, **labels: str) -> float | None:
        rate = self.rate(metric, **labels)
        return None if rate is None else rate * self.seconds_per_step

    def mean(self, metric: Metric, **labels: str) -> float | None:
        return self.counters.mean(metric, self.span, **labels)

    def newest_label(self, metric: Metric, label: str) -> str:
        seen = [
            (trace.times[trace.times <= self.span.end].max(initial=0.0), dict(series.labels)[label])
            for series, trace in self.counters.traces.items()
            if series.name == metric.name
        ]
        return max(seen, default=(0.0, ""))[1]

    def gpu_mean(self, metric: Metric, **labels: str) -> float | None:
        if not self.gpus:
            return self.mean(metric, **labels)
        means = [self.mean(metric, gpu=gpu, **labels) for gpu in self.gpus]
        known = [mean for mean in means if mean is not None]
        return ratio(sum(known), len(known))

    def gpu_per_step(self, metric: Metric, **labels: str) -> float | None:
        """Returns a counter's increase in a step, averaged over the job's GPUs."""
        gpus = self.gpus or self.counters.labels(metric, "gpu")
        each = (self.per_step(metric, gpu=gpu, **labels) for gpu in gpus)
        known = [value for value in each if value is not None]
        return ratio(sum(known), len(known))

    def bus_bytes(self, bus: str, direction: str = TRANSMIT) -> float:
        """Returns what each of the job's GPUs moves over "pcie" or "nvlink" in a step."""
        return self.gpu_per_step(metrics.GPU_BUS_BYTES, bus=bus, direction=direction) or 0.0

    @property
    def pcie_speed(self) -> float:
        return self.gpu_mean(metrics.GPU_BUS_SPEED, bus="pcie") or 0.0

    def task(self, rank: int, role: str, *states: str) -> float | None:
        """Returns the seconds a step that a rank's trainer or loaders spent in these states."""
        seconds = [
            self.per_step(metrics.JOB_TASK_SECONDS, rank=str(rank), role=role, state=state)
            for state in states
        ]
        return sum(filter(None, seconds)) if any(s is not None for s in seconds) else None

    def is_material(self, bytes_per_step: float | None) -> bool:
        floor = thresholds.MIN_BYTES_PER_SECOND * self.seconds_per_step
        return (bytes_per_step or 0.0) >= max(thresholds.MIN_BYTES_PER_STEP, floor)

    @cached_property
    def links(self) -> list[LinkUse]:
        return [
            LinkUse(self, name, transmit, receive)
            for name in self.counters.labels(metrics.LINK_BYTES, "link")
            if (transmit := self._direction(name, TRANSMIT))
            and (receive := self._direction(name, RECEIVE))
        ]

    def _direction(self, link: str, direction: str) -> LinkDirection | None:
        labels = {"link": link, "direction": direction}
        moved = self.per_step(metrics.LINK_BYTES, **labels)
        if moved is None:
            return None
        speed = self.mean(metrics.LINK_SPEED, link=link)
        if RDMA_PORT_MARK in link and speed:
            # Collectives of a few milliseconds average into a false plateau, so none is used.
            held_up = self.per_step(metrics.LINK_TRANSMIT_WAIT_SECONDS, link=link) or 0.0
            wire = moved / speed + held_up * (direction == TRANSMIT)
            return LinkDirection(direction, moved, ratio(moved, wire), speed, wire)
        sustained = self.per_step(metrics.LINK_SUSTAINED_BYTES, **labels) or 0.0
        rate = ratio(sustained, self.per_step(metrics.LINK_SUSTAINED_SECONDS, **labels))
        return LinkDirection(
            direction,
            moved,
            rate if sustained >= thresholds.MIN_SUSTAINED_BYTES * moved else None,
            speed,
            self.per_step(metrics.LINK_ACTIVE_SECONDS, **labels),
        )

    @cached_property
    def inbound_bytes(self) -> float:
        """The bytes a step that came in beyond what was sent, as only training data does.

        The links' count stands in only where the job's sockets or mounts may have missed some.
        """
        own = max(
            0.0, self.own_inbound_bytes, self._excess(metrics.TCP_BYTES), self.remote_file_bytes
        )
        if self.rate(metrics.TCP_BYTES) is not None and not (
            self.is_material(own) or self.remote_mounts
        ):
            return own
        return max(
            own, sum(link.receive.moved_bytes - link.transmit.moved_bytes for link in self.links)
        )

    def may_carry_job(self, link: LinkUse) -> bool:
        """False for a link on which the job's own sockets and mounts are seen to move nothing."""
        own = self.per_step(metrics.TCP_BYTES, path=link.tcp_path)
        has_mounts = link.name != LOOPBACK and (self.remote_mounts or self.remote_file_bytes)
        return bool(link.is_rdma or own is None or self.is_material(own) or has_mounts)

    @cached_property
    def own_inbound_bytes(self) -> float:
        """What the job took in from other nodes, less what it sent them."""
        return self._excess(metrics.TCP_BYTES, path="remote") + self.remote_file_bytes

    @cached_property
    def remote_mounts(self) -> list[str]:
        """The network and FUSE mounts on which the job has had files open, most files first."""
        found = {
            f"{mount} ({kind})": self.mean(metrics.JOB_OPEN_FILES, mount=mount, filesystem=kind)
            for kind in self.counters.labels(metrics.JOB_OPEN_FILES, "filesystem")
            if NETWORK_FILESYSTEM.match(kind)
            for mount in self.counters.labels(metrics.JOB_OPEN_FILES, "mount", filesystem=kind)
        }
        return sorted(filter(found.get, found), key=lambda name: -(found[name] or 0.0))

    @cached_property
    def remote_file_bytes(self) -> float:
        """What the job reads in a step from NFS, Lustre or GPFS, whose counters are the node's."""
        nfs = self.per_step(metrics.NFS_BYTES, operation="read") or 0.0
        if (own := self.per_step(metrics.JOB_FILE_BYTES, operation="read")) is None:
            return nfs
        parallel = self.per_step(metrics.FILESYSTEM_BYTES, operation="read") or 0.0
        # A mapped file is read with no system call, but its descriptor mostly stays open.
        return (
            (nfs + min(parallel, own))
            if self.remote_mounts
            else min(nfs + parallel, own) * self._is_blocked
        )

    @property
    def _is_blocked(self) -> bool:
        """Whether the job waits for I/O, as it would for files that it holds open only briefly."""
        blocked = self.rate(metrics.JOB_TASK_SECONDS, state="blocked") or 0.0
        return blocked >= thresholds.NOTICEABLE

    def _excess(self, metric: Metric, **labels: str) -> float:
        received = self.per_step(metric, direction=RECEIVE, **labels) or 0.0
        return received - (self.per_step(metric, direction=TRANSMIT, **labels) or 0.0)

    def disk_bytes(self, operation: str) -> float:
        """Returns the bytes a step that the job reads from or writes to a local disk."""
        own = self.per_step(metrics.JOB_DISK_BYTES, operation=operation)
        node = self.per_step(metrics.DISK_BYTES, operation=operation)
        return min((moved for moved in (own, node) if moved is not None), default=0.0)

    @property
    def gpu_power_share(self) -> float | None:
        return ratio(self.gpu_mean(metrics.GPU_POWER), self.gpu_mean(metrics.GPU_POWER_LIMIT))

    @property
    def gpu_working_share(self) -> float | None:
        """Share of the time in real kernels, from SM activity or power and never utilization."""
        for level, idle, busy in (
            (self.gpu_mean(metrics.GPU_SM_ACTIVITY), thresholds.IDLE_SMS, thresholds.BUSY_SMS),
            (self.gpu_power_share, thresholds.IDLE_POWER, thresholds.BUSY_POWER),
        ):
            if level is not None:
                return min(max((level - idle) / (busy - idle), 0.0), 1.0)
        return None

    @property
    def gpu_least_working_share(self) -> float:
        """Share of the time in real kernels that tensor and memory activity prove.

        Low figures prove nothing, as 32-bit arithmetic uses no tensor core. Collectives use memory
        too, so that counts for no more than twice the tensor activity.
        """
        tensor = self.gpu_mean(metrics.GPU_TENSOR_ACTIVITY) or 0.0
        dram = min(self.gpu_mean(metrics.GPU_DRAM_ACTIVITY) or 0.0, 2 * tensor)
        share = max(
            tensor / thresholds.BUSY_TENSOR, (tensor + dram) / thresholds.BUSY_TENSOR_AND_DRAM
        )
        return min(share, self.gpu_mean(metrics.GPU_UTILIZATION) or 0.0)

    @cached_property
    def summary(self) -> NodeSummary:
        def traffic(direction: str) -> float | None:
            links = set(self.counters.labels(metrics.LINK_BYTES, "link")) - {LOOPBACK}
            rates = [self.rate(metrics.LINK_BYTES, link=n, direction=direction) for n in links]
            return sum(filter(None, rates)) if any(rate is not None for rate in rates) else None

        found = len(self.counters.labels(metrics.GPU_INFO, "gpu"))
        sources = self.counters.labels(metrics.SOURCE_UP, "source")
        cpu = ratio(self.rate(metrics.JOB_CPU_SECONDS), self.mean(metrics.JOB_CPU_LIMIT))
        if cpu is None:
            cpu = ratio(self.rate(metrics.CPU_SECONDS, mode="busy"), self.rate(metrics.CPU_SECONDS))
        return NodeSummary(
            name=self.name,
            gpus=len(self.gpus) or found or (0 if sources and "gpu" not in sources else None),
            gpu_utilization=self.gpu_mean(metrics.GPU_UTILIZATION),
            cpu_busy=None if cpu is None else min(cpu, 1.0),
            receive_bytes_per_second=traffic(RECEIVE),
            transmit_bytes_per_second=traffic(TRANSMIT),
        )
