"""Ranks that have stopped, as their probes report it."""

from collections.abc import Iterator
from dataclasses import dataclass

from collectors.metrics import JOB_PAUSED_SINCE, Sample
from collectors.probe.faults import suppress
from collectors.sources.tree import JobTree
from collectors.sources.writers import StepWriters


@dataclass(frozen=True)
class Pauses:
    tree: JobTree
    writers: StepWriters

    def read(self) -> Iterator[Sample]:
        members = {member.pid for member in self.tree.members}
        for facts in self.writers.pauses:
            with suppress(KeyError, TypeError, ValueError):  # It is being written.
                if facts["pid"] in members:
                    labels = {"rank": str(facts["rank"]), "phase": str(facts["phase"])}
                    yield JOB_PAUSED_SINCE.sample(float(facts["since"]), **labels)
