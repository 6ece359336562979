"""Joins a long stretch of ordinary records into windows, a column at a time, which is quick."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul, sub, truediv
from typing import TypeVar

from telemetry.importers.strays import UNUSUAL, Record

T = TypeVar("T")
MIN_ROWS = 16  # Fewer are quicker one at a time.


def window_ends(column: Sequence[T], each: int) -> list[T]:
    """Returns every `each`th cell. The last window takes the remainder, and ends at the last."""
    return [*column[each - 1 : max(len(column) - each, 0) : each], column[-1]]


def add_in_stretches(
    start: int, end: int, add_many: Callable[[int, int], bool], add_one: Callable[[int], object]
) -> None:
    """Adds rows in bulk where it can, and halves a stretch that `add_many` declines."""
    if end - start < MIN_ROWS:
        for row in range(start, end):
            add_one(row)
    elif not add_many(start, end):
        middle = (start + end) // 2
        add_in_stretches(start, middle, add_many, add_one)
        add_in_stretches(middle, end, add_many, add_one)


def _rises(first: float, values: Sequence[float]) -> list[float]:
    return list(map(sub, values, [first, *values]))


def _is_even(values: Sequence[float]) -> bool:
    return min(values) > 0 and max(values) <= UNUSUAL * sum(values) / len(values) < 1e12


@dataclass
class RegularRows:
    """Consecutive records. A column that the log lacks is empty."""

    count: int
    each: int  # Of `steps`, in a window.
    steps: Sequence[int]
    seconds: Sequence[float] = ()  # These two have a value for each of `steps`.
    data: Sequence[float] = ()
    times: Sequence[float] = ()  # One for each `windows_per_time` windows.
    windows_per_time: int = 1
    elapsed: Sequence[float] = ()  # These two have one for each window.
    waited: Sequence[float] = ()
    repeats: int = 0  # Of `count`. They are not among `steps`.

    @property
    def last_steps(self) -> list[int]:
        return window_ends(self.steps, self.each)

    def windows_after(self, last: Record) -> tuple[list[float], list[float], list[float]] | None:
        """Returns each window's steps, seconds and seconds of waiting for data.

        Returns None if any record may be stray, a repeat or a restart.
        """
        intervals = _rises(last.step, self.steps)
        if not _is_even(intervals) or not (self.elapsed or _is_even(self.seconds or [1])):
            return None
        steps = _rises(last.step, self.last_steps)
        gaps = _rises(last.time, self.times) if self.times and last.time else []
        if self.times and not (gaps and self._is_steady(gaps, last)):
            return None

        def sums(of_one_step: Sequence[float]) -> list[float]:
            totals = list(accumulate(map(mul, of_one_step, intervals)))
            return _rises(0.0, window_ends(totals, self.each))

        if self.elapsed:
            seconds = _rises(last.elapsed, self.elapsed) if last.elapsed is not None else []
        else:
            seconds = sums(self.seconds) if self.seconds else gaps
        if not (seconds and _is_even(list(map(truediv, seconds, steps)))):
            return None
        if not self.data:
            return steps, seconds, [0.0] * len(steps)
        data = _rises(last.waited or 0.0, self.waited) if self.waited else sums(self.data)
        fits = sum(data) >= 0 and min(data) >= 0 and min(map(sub, seconds, data)) >= 0
        return (steps, seconds, data) if fits else None

    def ends(self, windows: int) -> list[float]:
        """Returns each window's time, or 0 where the store is to count back from a later one."""
        ends = [0.0] * windows
        places = window_ends(range(windows), self.windows_per_time)
        for place, time in zip(places, self.times, strict=False):
            ends[place] = time
        return ends

    def _is_steady(self, gaps: list[float], last: Record) -> bool:
        """Returns whether the clock runs evenly, give or take the second that it may round to."""
        steps = _rises(last.step, window_ends(self.last_steps, self.windows_per_time))
        limit = UNUSUAL * sum(gaps) / sum(steps) * max(steps) + 1
        return min(gaps) >= 0 and max(gaps) <= limit  # A missing time makes the limit NaN.
