"""Stores a series of any length in little memory, by keeping ever fewer of its points."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain

KEPT_IN_FULL = 20_000


def stride(kept: int, in_full: int = KEPT_IN_FULL) -> int:
    """Returns how many points the next kept one stands for. It doubles after each `in_full`."""
    return 1 << kept // in_full


def with_whole_numbers(numbers: list[float], width: int) -> list[float]:
    """Turns a flat table's columns of whole numbers into ints, which are quicker to store."""
    for start in range(width if numbers else 0):
        column = numbers[start::width]
        if column[-1].is_integer() and (whole := list(map(int, column))) == column:
            numbers[start::width] = whole
    return numbers


class DownsampledSeries:
    __slots__ = ("_in_full", "_kept", "_newest", "_numbers", "_to_skip")

    def __init__(self, in_full: int = KEPT_IN_FULL) -> None:
        self._in_full = in_full
        self._numbers = array("d")
        self._kept = self._to_skip = 0
        self._newest: tuple[float, ...] = ()

    def add(self, *point: float) -> None:
        if self._to_skip:
            self._to_skip -= 1
            self._newest = point
        else:
            self._numbers.extend(point)
            self._kept += 1
            self._to_skip, self._newest = stride(self._kept, self._in_full) - 1, ()

    def keep_of(self, count: int) -> Iterator[slice]:
        """Yields which of the next `count` points to keep. The caller gives those to `store`."""
        start = self._to_skip
        while start < count:
            each = stride(self._kept + 1, self._in_full)
            room = self._in_full - (self._kept + 1) % self._in_full
            kept = range(start, count, each)[:room]
            yield slice(start, kept[-1] + 1, each)
            self._kept += len(kept)
            start = kept[-1] + each
        self._to_skip, self._newest = start - count, ()

    def store(self, points: Iterable[tuple[float, ...]]) -> None:
        self._numbers.extend(chain.from_iterable(points))

    def take(self, is_last: bool) -> list[float]:
        """Returns the points kept since the last call, as a flat list.

        With `is_last`, the newest point is included even if it would have been skipped.
        """
        numbers, self._numbers = self._numbers.tolist(), array("d")
        if is_last:
            numbers += map(float, self._newest)
            self._newest = ()
        return numbers
