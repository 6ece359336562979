"""A node's counters over time, whichever store they came from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.metrics import Metric, Series
from collectors.storage.recording import LONGEST_PAUSE_SECONDS

Floats = NDArray[np.float64]


class Span(NamedTuple):
    """Unix times on one node's own clock."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def overlap(one: Span, other: Span) -> float:
    """Returns the seconds that two spans share. If negative, they are that far apart."""
    return min(one.end, other.end) - max(one.start, other.start)


def out_of_order(values: Floats) -> NDArray[np.bool_]:
    """Marks the readings of a rising total that lie above or below both of their neighbours.

    A reading may repeat, as when an exporter refreshes less often than it is scraped. A fall
    after which the total rises from its new level is a reset, and is not marked.
    """
    is_new = np.diff(values, prepend=np.nan) != 0
    distinct = np.concatenate([[-np.inf], values[is_new], [np.inf]])
    is_marked = np.zeros(len(distinct), bool)
    falls = np.flatnonzero(np.diff(distinct) < 0)
    before, high, low, after = (distinct[falls + offset] for offset in (-1, 0, 1, 2))
    is_spike = (low >= before) & (falls > 1)
    is_dip = (after >= high) & (falls < len(distinct) - 3) & ~is_spike
    is_marked[falls[is_spike]] = is_marked[falls[is_dip] + 1] = True
    return np.asarray(is_marked[np.cumsum(is_new)])


class Trace(NamedTuple):
    """One series, in time order, with no NaN."""

    times: Floats
    values: Floats

    def cumulative(self) -> Floats:
        """Returns the total since the first sample. A fall is a reset to zero."""
        changes = np.zeros_like(self.values)
        changes[1:] = self.values[1:] - self.values[:-1]
        return np.cumsum(np.where(changes < 0, self.values, changes))

    def mean(self, span: Span) -> float | None:
        """Returns the mean over time. Each sample counts for the pause before it, up to a limit."""
        rows = slice(
            self.times.searchsorted(span.start), self.times.searchsorted(span.end, "right")
        )
        times, values = self.times[rows], self.values[rows]
        if len(values) < 2:
            return float(values[0]) if len(values) else None
        pauses = np.minimum(times[1:] - times[:-1], LONGEST_PAUSE_SECONDS) + 1e-9
        return float(values[0] + pauses @ (values[1:] - values[0]) / (pauses.sum() + pauses[0]))

    def overlap(self, span: Span) -> Span:
        return Span(max(span.start, self.times[0]), min(span.end, self.times[-1]))


@dataclass(frozen=True)
class Counters:
    """A node's series. Labels narrow a query, and it gives None where nothing was measured."""

    traces: Mapping[Series, Trace]

    def labels(self, metric: Metric, label: str, **labels: str) -> list[str]:
        """The values that one label takes."""
        found = (dict(series.labels).get(label) for series, _ in self._matching(metric, labels))
        return sorted({value for value in found if value is not None})

    def rate(self, metric: Metric, span: Span, **labels: str) -> float | None:
        """Increase per second, summed over series, each over the part of the span that it has."""
        rates = [
            float(np.diff(np.interp(part, trace.times, trace.cumulative()))[0]) / part.seconds
            for _, trace in self._matching(metric, labels)
            if (part := trace.overlap(span)).seconds > 0
        ]
        return sum(rates) if rates else None

    def increases(self, metric: Metric, edges: Floats, **labels: str) -> Floats | None:
        """Increase between neighbouring times, summed over series. NaN outside the samples."""
        totals = [
            np.interp(edges, trace.times, trace.cumulative(), left=np.nan, right=np.nan)
            for _, trace in self._matching(metric, labels)
        ]
        return np.diff(np.sum(totals, axis=0)) if totals else None

    def mean(self, metric: Metric, span: Span, **labels: str) -> float | None:
        """A gauge's mean over time, averaged over series."""
        each = (trace.mean(span) for _, trace in self._matching(metric, labels))
        means = [mean for mean in each if mean is not None]
        return sum(means) / len(means) if means else None

    def select(self, metric: Metric, **labels: str) -> list[Trace]:
        return [trace for _, trace in self._matching(metric, labels)]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Series, Trace]]]:
        by_name: dict[str, list[tuple[Series, Trace]]] = {}
        for series, trace in self.traces.items():
            by_name.setdefault(series.name, []).append((series, trace))
        return by_name

    def _matching(
        self, metric: Metric, labels: Mapping[str, str]
    ) -> Iterator[tuple[Series, Trace]]:
        wanted = set(labels.items())
        for series, trace in self._by_name.get(metric.name, ()):
            if wanted.issubset(series.labels):
                yield series, trace
