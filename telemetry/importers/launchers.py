"""Facts that NCCL, launchers and DeepSpeed's engine print, whichever trainer runs on them."""

from collections.abc import Iterator
from typing import Any

from telemetry.importers.context import Context
from telemetry.importers.nccl_info import NcclInfo
from telemetry.importers.reader import Match, Reader, Rule, fact, prefix
from telemetry.importers.schedules import Schedules

NO_LOG = -1  # In place of the number of a sequence of steps.
BITS = {"float32": 32, "fp32": 32, "float16": 16, "fp16": 16, "bfloat16": 16, "bf16": 16}


class Launchers(Reader):
    name = "launchers"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._facts = context.facts
        self._hosts: dict[int, str] = {}
        self._readers = (NcclInfo(context), Schedules(context))
        self._written_facts: dict[str, Any] = {}

    def apply(self, rules: list[Rule], block: str) -> None:
        super().apply(rules, block)
        for reader in self._readers:
            reader.read(block)

    def lines(self) -> Iterator[dict[str, Any]]:
        """Yields a line to store if the facts have changed, for output that may have no steps."""
        if self._facts != self._written_facts:
            self._written_facts = dict(self._facts)
            yield {"log": NO_LOG, "facts": self._written_facts}

    def _at_least(self, name: str, value: int) -> None:
        """Keeps the largest value of a fact, as subgroups of the job print their sizes too."""
        self._facts[name] = max(self._facts.get(name, 0), value)

    @fact(r"NCCL INFO [^\n]{0,80}?rank (\d+) n[rR]anks (\d+)(?: nNodes (\d+))?")
    def _communicator(self, found: Match) -> None:
        rank, ranks = int(found[1]), int(found[2])
        if ranks > self._facts.get("gpus", 0):
            self._hosts.clear()
        self._at_least("gpus", ranks)
        if found[3]:
            self._at_least("nodes", int(found[3]))
        elif ranks == self._facts["gpus"] and len(parts := prefix(found).split(":")) > 2:
            self._hosts[rank] = parts[-3].rpartition(" ")[2]
            if len(self._hosts) == ranks:  # Or else this is one node's part of the output.
                self._at_least("nodes", len(set(self._hosts.values())))

    @fact(r"dist_world_size=(\d+)")
    def _world(self, found: Match) -> None:
        self._facts["gpus"] = int(found[1])

    @fact(r"nnodes=(\d+), num_local_procs=")
    def _nodes(self, found: Match) -> None:
        self._facts["nodes"] = int(found[1])

    @fact(r"world_size: (\d+), local_world_size: (\d+)")
    def _both_sizes(self, found: Match) -> None:
        self._facts.update(gpus=int(found[1]), nodes=int(found[1]) // int(found[2]))

    @fact(r"All distributed processes registered\. Starting with (\d+) processes")
    def _lightning(self, found: Match) -> None:
        self._facts["gpus"] = int(found[1])

    @fact(r" train_batch_size \.+ (\d+)")
    def _batch(self, found: Match) -> None:
        self._facts["samples_per_step"] = int(found[1])

    @fact(r" zero_optimization_stage \.+ (\d)")
    @fact(r"'zero_optimization': \{'stage': (\d)")
    def _zero(self, found: Match) -> None:
        self._facts["strategy"] = "sharded" if found[1] == "3" else "all-reduce"

    @fact(r" communication_data_type \.+ (?:torch\.)?(\w+)")
    def _width(self, found: Match) -> None:
        if found[1] in BITS:
            self._facts["gradient_bits"] = BITS[found[1]]
