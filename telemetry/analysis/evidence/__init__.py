"""Checks a run's raw evidence, and prepares it as the context that every rule reads."""

from dataclasses import dataclass
from functools import cached_property

from telemetry.analysis.evidence.collectives import CollectiveSummary
from telemetry.analysis.evidence.links import JobLinks
from telemetry.analysis.evidence.nodes import NodeView
from telemetry.analysis.evidence.steps import StepTable
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import NodeSummary
from telemetry.models.run import Rank, Run


@dataclass(frozen=True)
class Evidence:
    """A run's steady steps with its counters. All times and bytes are for one average step."""

    run: Run
    table: StepTable
    # By rank, seconds that the probe timed as another phase, and that the table has as `data`.
    between_steps: Floats | None = None
    copying: Floats | None = None

    @cached_property
    def nodes(self) -> dict[str, NodeView]:
        """The nodes that have ranks. With steps from a log, that is all of them."""
        table, views = self.table, {}
        for node in self.run.nodes:
            ranks = [table.ranks[column] for column in table.columns_on.get(node.name, ())]
            if ranks or not self.run.has_phases:
                named = tuple({rank.gpu for rank in ranks if rank.gpu})
                span = table.span(node.name)
                view = NodeView(node.name, node.counters, span, table.step_count, named)
                is_on_cpu = ranks and all(rank.device == "cpu" for rank in ranks)
                views[node.name] = view if named or is_on_cpu else view.with_gpus_in_use()
        return views

    @property
    def node_summaries(self) -> tuple[NodeSummary, ...]:
        return tuple(node.summary for node in self.nodes.values())

    @property
    def absent_ranks(self) -> int:
        return max(self.run.world_size - len(self.table.ranks), 0)

    @property
    def is_one_node(self) -> bool:
        """Whether there are several ranks, all known to be on the same node."""
        return len(self.nodes) == 1 and len(self.table.ranks) > 1 and not self.absent_ranks

    def uses_gpu(self, rank: Rank) -> bool:
        return rank.device != "cpu" if rank.device else bool(self.nodes[rank.node].gpus)

    @property
    def is_on_gpus(self) -> bool:
        return self.uses_gpu(self.table.ranks[0])

    @cached_property
    def collectives(self) -> CollectiveSummary:
        return CollectiveSummary(self.table, self.run.collectives)

    @cached_property
    def links(self) -> JobLinks:
        placement = self.run.world_size, self.is_one_node, self.is_on_gpus
        return JobLinks(self.table, self.nodes, self.collectives, *placement)
