"""The stored line of one profiler trace."""

import json
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

import numpy as np

from telemetry.importers import clock
from telemetry.models.counters import Span
from telemetry.models.traced import TracedRank
from telemetry.stores.serialization import CONVERTER

READER = "PyTorch profiler trace"


@dataclass(frozen=True)
class TraceInfo:
    """What every imported part tells of itself."""

    host: str | None
    clock: str
    notes: tuple[str, ...]
    reader: str = READER
    damaged: int = 0  # The notes count the events that were skipped.


def trace_line(trace: TracedRank) -> dict[str, Any]:
    return {
        "trace": json.loads(json.dumps(CONVERTER.unstructure(trace), default=np.ndarray.tolist))
    }


@dataclass(frozen=True, eq=False)
class StoredTrace:
    trace: TracedRank

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> "StoredTrace":
        """Parses a line from `trace_line`. Raises one of BAD_CONTENT if it is damaged."""
        trace = CONVERTER.structure(line["trace"], TracedRank)
        are_timed = all(
            step.seconds > 0 and isfinite(step.seconds + step.end) for step in trace.steps
        )
        if not (trace.steps and are_timed and 0 <= trace.rank < (trace.world_size or inf)):
            raise ValueError(trace.rank)
        return cls(trace)

    @property
    def info(self) -> TraceInfo:
        trace = self.trace
        return TraceInfo(trace.host, clock.ZONED if trace.has_date else clock.NONE, trace.notes)

    @property
    def span(self) -> Span:
        return self.trace.span

    def shifted(self, seconds: float) -> "StoredTrace":
        return replace(self, trace=self.trace.shifted(seconds))
