"""Runs PromQL queries. Each is narrowed by `--match`, and checked for clashing names."""

import math
import multiprocessing
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

import numpy as np

from telemetry.models.counters import Floats
from telemetry.stores.prometheus import name_clashes
from telemetry.stores.prometheus.endpoint import Endpoint, QueryTooLongError
from telemetry.stores.prometheus.match import LabelMatcher
from telemetry.stores.prometheus.promql import own_labels
from telemetry.stores.prometheus.rewriting import narrowed, selectors, split_until

Key = TypeVar("Key", bound=Hashable)
CONCURRENT_QUERIES = 4
MAX_STEP_STRETCH = 1.25


class Grid(NamedTuple):
    """The evenly spaced times of a range query, in whole seconds by the server's clock."""

    start: int
    step: int
    points: int

    @classmethod
    def over(cls, start: float, end: float, most_points: int) -> "Grid":
        """Returns a grid that covers a span. It may have one point over `most_points`.

        Its times are multiples of its step, as Thanos rounds any others down and so loses the end.
        Of the steps that are nearly the finest, it has the one that overshoots the end least.
        """
        last = math.floor(end)
        finest = math.ceil(max(end - start, 1) / (most_points - 1))
        choices = np.arange(finest, math.floor(MAX_STEP_STRETCH * finest) + 1)
        step = int(choices[np.argmin(-last % choices)])
        last += -last % step
        steps = max(math.ceil((last - start) / step), 1)
        return cls(last - steps * step, step, steps + 1)

    @property
    def times(self) -> Floats:
        return self.start + self.step * np.arange(self.points, dtype=float)


class ResultSeries(NamedTuple):
    labels: dict[str, str]
    values: Floats  # One for each point that was asked for, and NaN where there is none.


@dataclass(frozen=True, repr=False)
class Client:
    """Several threads may use one client at once."""

    endpoint: Endpoint
    match: tuple[LabelMatcher, ...] = ()

    @property
    def url(self) -> str:
        return self.endpoint.url

    @property
    def warnings(self) -> set[str]:
        """What was said or seen so far about answers that may be partial."""
        return self.endpoint.warnings

    @property
    def place(self) -> str:
        """Where it reads, as text for a message."""
        return f"{self.url} matching {{{self._matchers}}}" if self.match else self.url

    @property
    def _matchers(self) -> str:
        return ",".join(map(str, self.match))

    def now(self) -> float:
        """Returns the server's current time."""
        found = self.at({"now": "vector(time())"}, None)["now"]
        if not found:
            raise self.endpoint.error("gave an answer that is not Prometheus's.")
        return float(found[0].values[0])

    def at(self, queries: Mapping[Key, str], time: float | None) -> dict[Key, list[ResultSeries]]:
        """Runs instant queries at one time, or at the server's present if that is None."""
        when = {} if time is None else {"time": f"{time:.3f}"}
        answers = self._all(
            queries.values(),
            "query",
            when,
            lambda found: np.array([[float(series["value"][1])] for series in found]),
        )
        return dict(zip(queries, map(self._merged, answers), strict=True))

    def over(self, queries: Mapping[Key, str], grid: Grid) -> dict[Key, list[ResultSeries]]:
        """Runs range queries. Each series has a value, or NaN, for every point of the grid."""

        def on_grid(found: list[Any]) -> Floats:
            pairs = [series["values"] for series in found]
            rows = np.repeat(np.arange(len(found)), list(map(len, pairs)))
            numbers = map(float, chain.from_iterable(chain.from_iterable(pairs)))
            times, values = np.fromiter(numbers, float).reshape(len(rows), 2).T
            places = np.rint((times - grid.start) / grid.step).astype(int)
            if (np.abs(times - grid.start - places * grid.step) >= 1).any():
                self.endpoint.warnings.add("its answers are for other times than were asked for.")
            inside = (places >= 0) & (places < grid.points) & np.isfinite(values)
            filled = np.full((len(found), grid.points), np.nan)
            filled[rows[inside], places[inside]] = values[inside]
            return filled

        unmerged = _unmerged_counters(queries.values(), grid.step)
        when = {"start": str(grid.start), "end": f"{grid.times[-1]:.0f}", "step": str(grid.step)}
        answers = self._all([*queries.values(), *unmerged.values()], "query_range", when, on_grid)
        merged = dict(zip(queries, map(self._merged, answers), strict=False))
        for metric, copies in zip(unmerged, answers[len(queries) :], strict=True):
            name_clashes.check_counters(self.place, metric, copies, grid.times)
        return merged

    def _all(
        self,
        queries: Collection[str],
        route: str,
        when: dict[str, str],
        rows_of: Callable[[list[Any]], Floats],
    ) -> list[list[ResultSeries]]:
        """Returns each query's series as the server labels them."""

        def ask(query: str) -> list[ResultSeries]:
            body = self.endpoint.post(route, {"query": query, **when})
            try:
                found = body["data"]["result"] or []
                rows = zip(found, rows_of(found) if found else (), strict=True)
                return [ResultSeries(dict(series["metric"]), values) for series, values in rows]
            except (KeyError, TypeError, ValueError, IndexError, AttributeError):
                raise self.endpoint.error("gave an answer that is not Prometheus's.") from None

        parts = list(map(self._parts, queries))
        while True:
            try:
                return self._in_parallel(ask, parts)
            except QueryTooLongError:
                refused, parts = parts, list(map(self._parts, queries))
                if parts == refused:
                    raise

    def _in_parallel(
        self, ask: Callable[[str], list[ResultSeries]], parts: list[list[str]]
    ) -> list[list[ResultSeries]]:
        # Its threads are daemons, so a server that answers drop by drop cannot hold up our exit.
        with ThreadPool(CONCURRENT_QUERIES) as pool:
            answers, seconds = pool.imap(ask, chain(*parts)), self.endpoint.timeout_seconds
            try:
                return [[each for _ in own for each in answers.next(seconds)] for own in parts]
            except multiprocessing.TimeoutError:
                raise self.endpoint.too_slow() from None

    def _parts(self, query: str) -> list[str]:
        """Returns what is sent for a query: several shorter ones, if the server needs that."""

        def sent(part: str) -> str:
            return narrowed(part, self._matchers, name_clashes.KEPT_LABELS)

        room = self.endpoint.max_query_bytes - len(sent(query).encode()) + len(query.encode())
        return list(map(sent, split_until(query, lambda part: len(part.encode()) <= room)))

    def _merged(self, found: list[ResultSeries]) -> list[ResultSeries]:
        """Merges the copies of each series, once it is known that they are copies."""
        joined = [each.label for each in self.match if each.operator == "=~"]
        name_clashes.check_labels(self.place, [series.labels for series in found], joined)
        merged: dict[frozenset[tuple[str, str]], Floats] = {}
        for labels, values in found:
            own = own_labels(labels)
            for label in own.keys() & name_clashes.KEPT_LABELS:
                del own[label]
            key = frozenset(own.items())
            merged[key] = np.fmax(values, merged[key]) if key in merged else values
        return [ResultSeries(dict(key), values) for key, values in merged.items()]


def _unmerged_counters(queries: Iterable[str], step: int) -> dict[str, str]:
    """Builds a query for each scraper's copy of the compared counters that these queries read."""
    text = " ".join(queries)
    return {
        metric: " or ".join(f"last_over_time({each}[{step}s])" for each in dict.fromkeys(found))
        for metric in name_clashes.COMPARED_COUNTERS
        if (found := selectors(text, metric))
    }
