"""Ranks that have stopped, as their probes report it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from collectors.job import is_running
from collectors.metrics import JOB_PAUSED_SINCE, Sample
from collectors.spool import read_facts


@dataclass(frozen=True)
class Pauses:
    spool: Path

    def read(self) -> Iterator[Sample]:
        for facts in map(read_facts, self.spool.glob("*.pause")):
            with suppress(KeyError, TypeError, ValueError):  # It is being written.
                if is_running(facts["pid"]):
                    labels = {"rank": str(facts["rank"]), "phase": str(facts["phase"])}
                    yield JOB_PAUSED_SINCE.sample(float(facts["since"]), **labels)
