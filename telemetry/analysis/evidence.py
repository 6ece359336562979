"""The prepared context that every rule reads."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.nodes import LOOPBACK, LinkUse, NodeView
from telemetry.analysis.steps import StepTable
from telemetry.diagnosis import Cause, Confidence
from telemetry.run import Rank, Run


@dataclass(frozen=True)
class Finding:
    """What one rule has to say about one resource."""

    cause: Cause | None
    evidence: list[str]
    advice: list[str]
    missing: list[str] = field(default_factory=list)
    confidence: Confidence = Confidence.HIGH


@dataclass(frozen=True)
class Evidence:
    """All times and bytes are for one steady step."""

    run: Run
    table: StepTable

    @cached_property
    def nodes(self) -> dict[str, NodeView]:
        """Those that have ranks."""
        table = self.table
        return {
            node.name: NodeView(
                node.name,
                node.counters,
                table.span(node.name),
                table.step_count,
                tuple({gpu for c in table.columns_on[node.name] if (gpu := table.ranks[c].gpu)}),
            )
            for node in self.run.nodes
            if node.name in table.columns_on
        }

    @property
    def absent_ranks(self) -> int:
        return max(self.run.world_size - len(self.table.ranks), 0)

    @property
    def is_one_node(self) -> bool:
        """Several ranks, all known to be on the same node."""
        return len(self.nodes) == 1 and len(self.table.ranks) > 1 and not self.absent_ranks

    def uses_gpu(self, rank: Rank) -> bool:
        if rank.device is not None:
            return rank.device != "cpu"
        return bool(self.nodes[rank.node].gpu_mean(metrics.GPU_UTILIZATION))

    @cached_property
    def gradient_bytes(self) -> int | None:
        return int(self.table["gradient_bytes"].max()) or None

    @cached_property
    def collectives(self) -> float:
        return float(self.table.per_step("collectives").max())

    @cached_property
    def links(self) -> list[LinkUse]:
        """Those that ranks may be talking over."""
        links = [link for node in self.nodes.values() for link in node.links]
        if self.is_one_node:
            return [link for link in links if link.name == LOOPBACK]
        if self.run.world_size > 1:
            return [link for link in links if link.name != LOOPBACK]
        return links

    @cached_property
    def link(self) -> LinkUse | None:
        """The one that is busy for longest."""
        used = [link for link in self.links if link.node.is_material(link.busier.moved_bytes)]
        return max(used, key=lambda link: link.busier.longest_seconds, default=None)

    @property
    def tcp_path(self) -> str:
        return self.link.tcp_path if self.link else "local" if self.is_one_node else "remote"

    @cached_property
    def tcp_busy_seconds(self) -> float:
        nodes = self.nodes.values()
        return max(n.per_step(metrics.TCP_BUSY_SECONDS, path=self.tcp_path) or 0.0 for n in nodes)

    @cached_property
    def round_trip_seconds(self) -> float:
        nodes = self.nodes.values()
        return max(node.mean(metrics.TCP_ROUND_TRIP, path=self.tcp_path) or 0.0 for node in nodes)

    @property
    def latency_seconds(self) -> float:
        """A ring takes 2(n - 1) hops for each collective, and a hop is half a round trip."""
        return self.collectives * max(self.run.world_size - 1, 1) * self.round_trip_seconds

    @cached_property
    def gpu_bus_seconds(self) -> float:
        """The longest that the timed collectives could need between the GPUs of one node."""
        payload = float(self.table.per_step("payload_bytes").max())
        if not self.is_one_node or not self.uses_gpu(self.table.ranks[0]) or math.isnan(payload):
            return 0.0
        return 2 * payload / thresholds.SLOWEST_GPU_BUS_BYTES_PER_SECOND

    @cached_property
    def transfer_seconds(self) -> float:
        """The most waiting that the network can answer for."""
        wire = self.link.busier.longest_seconds if self.link else 0.0
        longest = max(wire, self.tcp_busy_seconds, self.gpu_bus_seconds) + self.latency_seconds
        return thresholds.PROTOCOL_OVERHEAD * longest

    @cached_property
    def data_on_link(self) -> tuple[float, float]:
        """Wire seconds on the busiest link: of data from outside the job, and of all the rest."""
        link = self.link
        if link is None or link.name == LOOPBACK or not (rate := link.receive.sustained_rate):
            return 0.0, 0.0
        # What one rank sends to another is no data, and cancels out in the sum.
        from_outside = sum(node.own_inbound_bytes for node in self.nodes.values())
        data = max(min(link.node.own_inbound_bytes, from_outside, link.receive.moved_bytes), 0.0)
        return data / rate, (link.receive.moved_bytes - data) / rate

    @cached_property
    def has_untimed_traffic(self) -> bool:
        """Whether the ranks sent more than the collectives that the probe timed can explain."""
        if self.run.world_size == 1 and self.table.ranks[0].device is not None:
            return False  # PyTorch says that it has no peers.
        payloads = self.table.per_step("payload_bytes")
        for name, node in self.nodes.items():
            sent = sum(link.transmit.moved_bytes for link in self.links if link.node is node)
            own = node.per_step(metrics.TCP_BYTES, path=self.tcp_path, direction=metrics.TRANSMIT)
            if own is not None and not any(link.is_rdma for link in node.links):
                sent = own
            if self.is_one_node and self.uses_gpu(self.table.ranks[0]):
                sent += node.per_step(metrics.GPU_BUS_BYTES, direction=metrics.TRANSMIT) or 0.0
            timed = payloads[self.table.columns_on[name]].sum()
            if node.is_material(sent) and sent > thresholds.UNTIMED_TRAFFIC * timed:
                return True
        return False
