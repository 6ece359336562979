"""Parses the stored lines of a capture: one node's counters, from a tool such as nmon."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from collectors.metrics import Series
from telemetry.models.counters import Span, Trace
from telemetry.stores.serialization import CONVERTER


@dataclass(frozen=True)
class CaptureInfo:
    """What the reader reported about a capture."""

    reader: str  # The format's name, which is stored as `capture`.
    clock: str
    host: str | None
    damaged: int
    figures: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class StoredCapture:
    info: CaptureInfo
    traces: dict[Series, Trace]

    @classmethod
    def from_lines(cls, lines: Iterable[dict[str, Any]]) -> "StoredCapture | None":
        """Parses a capture, or returns None if it has no samples. Damage raises BAD_CONTENT."""
        info, traces = {}, {}
        for line in lines:
            if "capture" in line:
                info = line | {"reader": line["capture"]}
            elif line["points"]:
                points = np.array(line["points"], float).reshape(-1, 2)
                points = points[np.argsort(points[:, 0], kind="stable")]
                name, labels = line["series"]
                traces[Series(name, tuple(sorted(labels.items())))] = Trace(*points.T.copy())
        return cls(CONVERTER.structure(info, CaptureInfo), traces) if traces else None

    @property
    def span(self) -> Span:
        traces = self.traces.values()
        return Span(min(float(t.times[0]) for t in traces), max(float(t.times[-1]) for t in traces))

    def shifted(self, seconds: float, scale: float = 1.0) -> "StoredCapture":
        traces = {s: Trace(t.times * scale + seconds, t.values) for s, t in self.traces.items()}
        return replace(self, traces=traces)
