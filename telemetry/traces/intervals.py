"""Arithmetic on sets of time intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from telemetry.models.counters import Floats

Indices = NDArray[np.intp]
NONE = -1


@dataclass(frozen=True, eq=False)
class Intervals:
    """A set of moments, as intervals that are in order and do not overlap."""

    starts: Floats
    ends: Floats

    @classmethod
    def union(cls, starts: Floats, ends: Floats) -> "Intervals":
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        is_first = starts > np.roll(reach, 1)
        is_first[:1] = True
        return cls(starts[is_first], reach[np.roll(is_first, -1)])

    def __or__(self, other: "Intervals") -> "Intervals":
        return self.union(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __invert__(self) -> "Intervals":
        return Intervals(np.append(-np.inf, self.ends), np.append(self.starts, np.inf))

    def __and__(self, other: "Intervals") -> "Intervals":
        both = ~(~self | ~other)
        has_length = both.starts < both.ends
        return Intervals(both.starts[has_length], both.ends[has_length])

    def __sub__(self, other: "Intervals") -> "Intervals":
        return self & ~other

    def within(self, starts: Floats, ends: Floats) -> Floats:
        """Returns how much of the set lies between each start and its end."""
        if not len(self.starts):
            return np.zeros(len(starts))
        return np.asarray(np.interp(ends, *self._totals) - np.interp(starts, *self._totals))

    def holds(self, times: Floats) -> NDArray[np.bool_]:
        return np.asarray(self.starts.searchsorted(times, "right") > self.ends.searchsorted(times))

    @cached_property
    def _totals(self) -> tuple[Floats, Floats]:
        """Every edge, and the length of the set up to it."""
        after = np.cumsum(self.ends - self.starts)
        before = np.append(0.0, after[:-1])
        return np.stack([self.starts, self.ends], 1).ravel(), np.stack([before, after], 1).ravel()


@dataclass(frozen=True, eq=False)
class Innermost:
    """Of spans that nest, the innermost one at each moment."""

    edges: Floats
    spans: Indices  # For the time from each edge to the next. NONE where no span is open.

    @classmethod
    def of(cls, starts: Floats, ends: Floats) -> "Innermost":
        order = np.lexsort((-ends, starts))
        edges, spans, open_spans = [-np.inf], [NONE], [(np.inf, NONE)]

        def close_until(time: float) -> None:
            while open_spans[-1][0] <= time:
                edges.append(max(open_spans.pop()[0], edges[-1]))
                spans.append(open_spans[-1][1])

        ordered = zip(starts[order].tolist(), ends[order].tolist(), order.tolist(), strict=True)
        for start, end, span in ordered:
            close_until(start)
            open_spans.append((end, span))
            edges.append(start)
            spans.append(span)
        close_until(float(ends.max(initial=0.0)))
        return cls(np.array(edges), np.array(spans, np.intp))

    def at(self, times: Floats) -> Indices:
        return self.spans[self.edges.searchsorted(times, "right") - 1]

    def own_seconds(self, counted: Intervals, count: int) -> Floats:
        """Returns, for each of the `count` spans, how much of `counted` it is innermost for."""
        seconds = counted.within(self.edges[:-1], self.edges[1:])
        return np.asarray(np.bincount(self.spans[:-1] + 1, seconds, count + 1)[1:], float)
