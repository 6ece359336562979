"""Parses many consecutive rows a column at a time, and skips cells that no window needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from math import nan
from operator import lt, sub
from typing import Any

from telemetry.importers import cells
from telemetry.importers.clock import TimestampParser
from telemetry.importers.general.reading import INTERVAL, MEAN, PREFIX, RATE, Duration, Reading
from telemetry.importers.regular_rows import RegularRows, window_ends

WINDOWS_PER_TIMESTAMP = 8  # Where timestamps only place windows, and do not measure them.

Columns = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Stretch:
    reading: Reading
    columns: Columns  # Of the first row of each step.
    counts: list[int]
    repeats: int
    each: int  # Rows in a window.

    @classmethod
    def of(cls, reading: Reading, columns: Columns, last_count: int, each: int) -> "Stretch | None":
        """Returns the stretch less other ranks' repeats, or None if its count goes far back."""
        counts = list(map(int, columns[reading.step or ""]))
        if all(map(lt, [last_count, *counts], counts)):
            return cls(reading, columns, counts, 0, each)
        highest = list(accumulate(counts, max, initial=last_count))
        is_new = list(map(lt, highest, counts))
        if not any(is_new) or max(map(sub, highest, counts)) > 2 * reading.interval:
            return None
        own = {name: list(compress(column, is_new)) for name, column in columns.items()}
        return cls(reading, own, list(compress(counts, is_new)), is_new.count(False), each)

    def rows(self, steps_before: int, clock: TimestampParser) -> RegularRows:
        counts, reading = self.counts, self.reading
        steps = [steps_before + count for count in counts] if steps_before else counts
        rows = RegularRows(len(counts) + self.repeats, self.each, steps, repeats=self.repeats)
        rows.seconds, rows.data = self._lengths(reading.seconds), self._lengths(reading.data)
        if reading.timestamp:
            (name,) = reading.timestamp
            read = clock.read if name == PREFIX else clock.any_cell
            if reading.seconds or reading.elapsed:
                rows.windows_per_time = WINDOWS_PER_TIMESTAMP
            stamps = window_ends(self._at_ends(name), rows.windows_per_time)
            rows.times = [time or nan for time in map(read, stamps)]
        return rows

    def elapsed(self, before: float) -> list[float]:
        assert self.reading.elapsed
        name, unit, _ = self.reading.elapsed
        return [before + cells.duration(cell, unit) for cell in self._at_ends(name)]

    def sums(self, duration: Duration | None, extra_steps: int, before: float) -> list[float]:
        """Returns the total up to each window's end, from a duration's running mean."""
        if duration is None:
            return []
        means = zip(
            window_ends(self.counts, self.each), self._at_ends(duration.name + MEAN), strict=True
        )
        return [before + (n + extra_steps) * float(mean) * duration.unit for n, mean in means]

    def _at_ends(self, name: str) -> list[Any]:
        return window_ends(self.columns[name], self.each)

    def _lengths(self, duration: Duration | None) -> list[float]:
        """Returns the seconds a step that a column gives."""
        if duration is None:
            return []
        values, unit = list(map(float, self.columns[duration.name])), duration.unit
        if duration.covers == RATE:
            return [1 / value for value in values]
        if duration.covers == INTERVAL:
            unit *= (len(self.counts) - 1) / (self.counts[-1] - self.counts[0])
        return values if unit == 1 else [value * unit for value in values]
