"""The prepared context that every rule reads."""

from dataclasses import dataclass, field
from functools import cached_property

from collectors import metrics
from collectors.metrics import LOOPBACK
from telemetry.analysis import thresholds
from telemetry.analysis.collectives import Collectives
from telemetry.analysis.nodes import LinkUse, NodeView, ratio
from telemetry.analysis.steps import StepTable
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.models.exchange import latency_hops
from telemetry.models.run import Rank, Run


@dataclass(frozen=True)
class Finding:
    """What one rule has to say about one resource."""

    cause: Cause | None
    evidence: list[str]
    advice: list[str]
    missing: list[str] = field(default_factory=list)
    confidence: Confidence = Confidence.HIGH


@dataclass(frozen=True)
class Inferred:
    """Seconds a step that the probe booked to another phase than the table now has them in."""

    between_steps: Floats  # By rank, as is the next. Both are now `data`.
    copying: Floats
    waiting: float  # Now `communication`.


@dataclass(frozen=True)
class Evidence:
    """All times and bytes are for one steady step."""

    run: Run
    table: StepTable
    inferred: Inferred | None = None

    @cached_property
    def nodes(self) -> dict[str, NodeView]:
        """Those that have ranks. A log speaks for every node."""
        table, views = self.table, {}
        for node in self.run.nodes:
            ranks = [table.ranks[column] for column in table.columns_on.get(node.name, ())]
            if ranks or not self.run.has_phases:
                named = tuple({rank.gpu for rank in ranks if rank.gpu})
                view = NodeView(
                    node.name, node.counters, table.span(node.name), table.step_count, named
                )
                is_on_cpu = ranks and all(rank.device == "cpu" for rank in ranks)
                views[node.name] = view if named or is_on_cpu else view.with_gpus_in_use()
        return views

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
        return bool(self.nodes[rank.node].gpus)

    @cached_property
    def gradient_bytes(self) -> int | None:
        """The whole model's. Of a pipeline that also has replicas, the largest stage's."""
        by_rank = self.table["gradient_bytes"].max(axis=0)
        is_divided = self.collectives_seen.is_pipeline_alone
        return int(by_rank.sum() if is_divided else by_rank.max()) or None

    @cached_property
    def payload_bytes(self) -> float:
        """Of the timed collectives, on the rank that has most. NaN if it is not known."""
        return float(self.table.per_step("payload_bytes").max())

    @cached_property
    def collectives(self) -> float:
        return float(self.table.per_step("collectives").max())

    @cached_property
    def collectives_seen(self) -> Collectives:
        return Collectives.of(self.run, self.table)

    @cached_property
    def links(self) -> list[LinkUse]:
        """Those that ranks may be talking over."""
        links = [link for node in self.nodes.values() for link in node.links]
        if self.is_one_node:
            return [link for link in links if link.name == LOOPBACK]
        if self.run.world_size > 1 or len(self.nodes) > 1:
            return [link for link in links if link.name != LOOPBACK]
        return links

    @cached_property
    def link(self) -> LinkUse | None:
        """The one that is busy for longest."""
        used = [link for link in self.links if link.node.is_material(link.busier.moved_bytes)]
        used = [link for link in used if link.node.name in self.slow_ends[:1]] or used
        return max(used, key=lambda link: link.busier.longest_seconds, default=None)

    @cached_property
    def slow_ends(self) -> list[str]:
        """The node that all slow connections share, or both ends if there is only one such.

        In a ring every link moves at the slowest one's pace, but only there does data queue.
        """
        busy = {
            name: node.per_step(metrics.TCP_BUSY_SECONDS, path="remote") or 0.0
            for name, node in self.nodes.items()
        }
        slow = [name for name in busy if busy[name] > thresholds.EXPLAINS * max(busy.values())]
        is_slight = max(busy.values()) < thresholds.WORTH_FIXING * self.table.step_seconds
        if self.uses_rdma or is_slight or len(busy) < 3 or len(slow) == len(busy):
            return []
        owners = {
            address: name
            for name, node in self.nodes.items()
            for address in node.counters.labels(metrics.TCP_PEER, "address")
        }
        paths = [
            {name, owners.get(self.nodes[name].newest_label(metrics.TCP_PEER, "peer"))}
            for name in slow
        ]
        shared = set.intersection(*paths)
        return sorted((name for name in shared if name), key=lambda name: name in slow)

    @property
    def link_rate(self) -> float | None:
        if self.link is None or self.link.name == LOOPBACK:
            return None
        return (
            ratio(self.link.busier.moved_bytes, self.wire_seconds) or self.link.busier.rated_speed
        )

    @cached_property
    def own_bytes(self) -> float | None:
        """The job's own part of that link's busier direction, where its sockets can tell."""
        if (link := self.link) is None or link.is_rdma:
            return None
        way = metrics.TRANSMIT if link.busier is link.transmit else metrics.RECEIVE
        own = link.node.per_step(metrics.TCP_BYTES, path=link.tcp_path, direction=way)
        return own if link.node.is_material(own) else None

    @property
    def foreign_bytes(self) -> float:
        """What others move on that link in a step, if it is more than headers and chatter."""
        if self.link is None or self.own_bytes is None or self.link.name == LOOPBACK:
            return 0.0
        moved = self.link.busier.moved_bytes
        foreign = moved - self.own_bytes - self.link.node.nfs_bytes
        return foreign if foreign > thresholds.SELDOM * moved else 0.0

    @cached_property
    def wire_seconds(self) -> float | None:
        """How long that link sends for in a step. None where its bursts are too short to time.

        Bursts that follow each other closely average into a plateau that is too low, or false.
        TCP's busy time has no such gaps in it.
        """
        if self.link is None or (wire := self.link.busier.wire_seconds) is None:
            return None
        if self.latency_seconds >= thresholds.EXPLAINS * wire:
            return None  # A stream of small messages, each waiting for the last.
        if not self.own_bytes or self.foreign_bytes or self.data_on_link[0] > wire / 2:
            return wire
        busy = self.tcp_busy_seconds
        return min(wire, busy) if busy >= thresholds.EXPLAINS * wire else None

    @cached_property
    def own_wire_seconds(self) -> float | None:
        """The exchange's part of that."""
        if (wire := self.wire_seconds) is None:
            return None
        data, exchange = self.data_on_link
        if data > thresholds.SELDOM * wire:
            wire = min(wire, exchange)
        return min(wire, self.tcp_busy_seconds or wire) if self.own_bytes else wire

    @cached_property
    def is_exchange_seen(self) -> bool:
        """Whether links that are measured carried what the timed collectives had to move."""
        sent = self.collectives_seen.sent_bytes
        payload = sent or self.payload_bytes
        moved = self.link.busier.moved_bytes if self.link else 0.0
        is_slight = bool(self.links) and not self.links[0].node.is_material(payload)
        return payload > 0 and (is_slight or moved >= thresholds.SELDOM * payload)

    @cached_property
    def uses_rdma(self) -> bool:
        """Then TCP carries only side traffic, and says nothing about the exchange."""
        most = max(self.links, key=lambda link: link.transmit.moved_bytes, default=None)
        return most is not None and most.is_rdma and most.transmit.moved_bytes > 0

    @property
    def tcp_path(self) -> str:
        """The label of the exchange's sockets, which matches none where there are none."""
        if self.uses_rdma:
            return "rdma"
        return self.link.tcp_path if self.link else "local" if self.is_one_node else "remote"

    @cached_property
    def tcp_busy_seconds(self) -> float:
        nodes = self.nodes.values()
        return max(n.per_step(metrics.TCP_BUSY_SECONDS, path=self.tcp_path) or 0.0 for n in nodes)

    @cached_property
    def most_resent(self) -> tuple[float, str]:
        """The largest share of its TCP segments that a node sent again, and that node."""

        def resent(node: NodeView) -> float:
            again = node.rate(metrics.TCP_RETRANSMITS, path=self.tcp_path)
            return ratio(again, node.rate(metrics.TCP_SEGMENTS, path=self.tcp_path)) or 0.0

        return max((resent(node), name) for name, node in self.nodes.items())

    @cached_property
    def round_trip_seconds(self) -> float:
        nodes = self.nodes.values()
        return max(node.mean(metrics.TCP_ROUND_TRIP, path=self.tcp_path) or 0.0 for node in nodes)

    @property
    def latency_seconds(self) -> float:
        """A collective goes up and down a tree, and each hop takes up to a round trip."""
        on_gpus = self.uses_gpu(self.table.ranks[0])
        overhead = thresholds.GPU_HOP_SECONDS if on_gpus else thresholds.CPU_HOP_SECONDS
        hops = latency_hops(self.run.world_size)
        return self.collectives * hops * (self.round_trip_seconds + overhead)

    @cached_property
    def untimed_wire_seconds(self) -> float:
        """The least time on the wire of those collectives whose waits no event timed."""
        collectives, wire = self.collectives_seen, self.own_wire_seconds
        if not collectives.untimed_share:
            return 0.0
        if wire is None and self.link is not None:
            flow = self.link.busier
            wire = max(ratio(flow.moved_bytes, flow.rated_speed) or 0.0, self.tcp_busy_seconds)
        elif wire is None and self.is_one_node:
            (node,) = self.nodes.values()
            sent = node.gpu_per_step(metrics.GPU_BUS_BYTES, bus="pcie", direction=metrics.TRANSMIT)
            wire = ratio(sent, node.gpu_mean(metrics.GPU_BUS_SPEED, bus="pcie"))
        return collectives.untimed_share * (wire or 0.0)

    @cached_property
    def transfer_seconds(self) -> float:
        """The most waiting that the links can answer for."""
        link = self.link  # Its two directions may take turns, as with a parameter server.
        wire = link.transmit.longest_seconds + link.receive.longest_seconds if link else 0.0
        if link and not self.wire_seconds:
            wire = link.busier.longest_seconds
        # After a loss, each side in turn waits out the other's timeouts.
        busy = self.tcp_busy_seconds * (2 if self.most_resent[0] >= thresholds.LOSSY else 1)
        longest = max(wire, busy) + self.latency_seconds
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
            columns = self.table.columns_on[name]
            timed = payloads[columns].sum()
            # A job whose collectives are seen has other reasons to use PCIe, such as offloading.
            if self.is_one_node and self.uses_gpu(self.table.ranks[0]) and not timed:
                each = node.gpu_per_step(metrics.GPU_BUS_BYTES, direction=metrics.TRANSMIT)
                sent += (each or 0.0) * len(columns)
            if node.is_material(sent) and sent > thresholds.UNTIMED_TRAFFIC * timed:
                return True
        return False
