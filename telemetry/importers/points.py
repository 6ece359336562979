"""Keeps a series of any length in little memory, and only ever appends to it."""

from array import array

KEPT_IN_FULL = 20_000


def stride(kept: int, in_full: int = KEPT_IN_FULL) -> int:
    """How many the next one stands for: twice as many after each `in_full` that were kept."""
    return 1 << kept // in_full


class Points:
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

    def take(self, is_last: bool) -> list[float]:
        """Those since the last call, in one flat list. The series always keeps its end."""
        numbers, self._numbers = self._numbers.tolist(), array("d")
        if is_last:
            numbers += self._newest
            self._newest = ()
        return numbers
