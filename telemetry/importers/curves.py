"""Collects the losses, scores and learning rates that a log prints."""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import Any

from telemetry.importers import names
from telemetry.importers.points import DownsampledSeries, with_whole_numbers

MAX_CURVES, CURVE_IN_FULL = 64, 5_000

Parse = Callable[[Any], "float | None"]


class Curves:
    def __init__(self) -> None:
        self._series: dict[str, DownsampledSeries | None] = {}
        self._count = 0
        # By name and attempt, the step since which no value has been finite.
        self._nan_from: dict[str, dict[int, int]] = {}

    def __len__(self) -> int:
        return self._count

    def _series_of(self, name: str) -> DownsampledSeries | None:
        if name not in self._series and len(self._series) <= 100 * MAX_CURVES:
            is_kept = self._count < MAX_CURVES and bool(names.curve_kind(name))
            self._series[name] = DownsampledSeries(CURVE_IN_FULL) if is_kept else None
            self._count += is_kept
        return self._series.get(name)

    def add(self, name: str, attempt: int, step: int, value: float) -> None:
        """Adds a point, if the name is that of a loss, a score or a learning rate."""
        if series := self._series_of(name):
            if isfinite(value):
                series.add(attempt, step, value)
                if name in self._nan_from:
                    self._nan_from[name].pop(attempt, None)
            else:
                self._nan_from.setdefault(name, {}).setdefault(attempt, step)

    def extend(
        self,
        name: str,
        attempt: int,
        steps: Sequence[int],
        cells: Sequence[Any],
        parse: Parse,
    ) -> None:
        """Adds many points, and parses only those that are kept. An empty cell parses as None."""
        if not (series := self._series_of(name)):
            return
        last = parse(cells[-1])
        if last is None or not isfinite(last) or "" in cells:
            for step, value in zip(steps, map(parse, cells), strict=True):
                if value is not None:
                    self.add(name, attempt, step, value)
            return
        for kept in series.keep_of(len(cells) - 1):
            points = zip(steps[kept], map(parse, cells[kept]), strict=True)
            series.store((attempt, n, v) for n, v in points if v is not None and isfinite(v))
        self.add(name, attempt, steps[-1], last)

    def nan_from(self) -> dict[str, list[int]]:
        """Returns, for each curve that ended in NaN, a flat list of attempts and steps."""
        flat = {
            name: [n for pair in by.items() for n in pair] for name, by in self._nan_from.items()
        }
        return {name: numbers for name, numbers in flat.items() if numbers}

    def take(self, is_last: bool) -> dict[str, list[float]]:
        taken = {name: series.take(is_last) for name, series in self._series.items() if series}
        return {name: with_whole_numbers(points, 3) for name, points in taken.items() if points}
