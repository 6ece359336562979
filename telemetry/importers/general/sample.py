"""A log's first rows, and how the values of each field behave in them."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from telemetry.importers import cells, names
from telemetry.importers.general.reading import Row
from telemetry.importers.steps.columns import UNITS, Role, role_of

TICKS = (360.0, 60.0, 36.0, 6.0, 1.0, 0.1)  # Tenths and hundredths of hours and minutes too.
MAX_VALUE = 1e20
MIN_TICKS = 5  # A clock that has moved less than this tells nothing of the pace.

Series = list[tuple[int, float]]  # Steps and values.


def _spelling(name: str) -> list[str]:
    return [word for word in names.words(name).split() if word not in UNITS] or [name]


class FirstRows:
    """`named` maps a field to the name that the user gave it with `--columns`."""

    def __init__(self, rows: Sequence[Row], named: dict[str, str], has_decimal_comma: bool) -> None:
        self.rows, self.has_decimal_comma = rows, has_decimal_comma
        filled = (name for row in rows for name, cell in row.items() if cells.is_filled(cell))
        self.names = list(dict.fromkeys(filled))
        self.roles: dict[str, Role] = {}
        self.named: set[str] = set()
        for name in (name for name in self.names if "\n" not in name):
            own = role_of(name)
            if (ours := name_given_to(name, named)) and (role := role_of(ours)):
                self.named.add(name)
                self.roles[name] = Role(role.name, role.unit or stated_unit(name))
            elif own:
                self.roles[name] = own
        given = (name_given_to(name, named) or name for name in self.names if "\n" not in name)
        self.curves = [name for name in given if names.curve_kind(name)]
        self.step: str | None = None

    def with_role(self, *roles: str) -> list[str]:
        """Returns the fields with one of these roles, those that the user named first."""
        found = [name for role in roles for name, its in self.roles.items() if its.name == role]
        return sorted(found, key=lambda name: name not in self.named)

    def parsed(self, name: str, parse: Callable[[Any], float | None]) -> list[tuple[Row, float]]:
        found = []
        for row in self.rows:
            try:
                value = parse(row[name]) if cells.is_filled(row.get(name)) else None
            except (ValueError, TypeError, ArithmeticError):
                continue
            if value is not None and abs(value) < MAX_VALUE:  # Which NaN is not.
                found.append((row, value))
        return found

    def series(self, name: str, parse: Callable[[Any], float | None] | None = None) -> Series:
        """Returns a field's value at each step, once even if several ranks print it."""
        parse = parse or (lambda cell: cells.duration(cell, 1.0, self.has_decimal_comma))
        counts = self.parsed(self.step, cells.whole_number) if self.step else []
        steps = {id(row): int(step) for row, step in counts}
        series: Series = []
        for place, (row, value) in enumerate(self.parsed(name, parse)):
            step = steps.get(id(row)) if self.step else place
            if step is not None and not (series and series[-1][0] == step):
                series.append((step, value))
        return series

    def is_spelt_out(self, name: str) -> bool:
        """Returns whether a field's cells carry their own unit, as `0:01:05` and `35ms` do."""
        cell = next(row[name] for row in self.rows if cells.is_filled(row.get(name)))
        return isinstance(cell, str) and bool(re.search(r"\d:\d|\d ?[a-z]+$", cell))


def name_given_to(name: str, named: dict[str, str]) -> str | None:
    """Returns what `--columns` calls a field. Letter case and a unit need not be typed."""
    if name in named or not named:
        return named.get(name)
    spelt = _spelling(name)
    return next((ours for theirs, ours in named.items() if _spelling(theirs) == spelt), None)


def stated_unit(name: str) -> float | None:
    return next((UNITS[word] for word in names.words(name).split() if word in UNITS), None)


def rises(series: Series) -> Series:
    """Returns by how much the step and the value rose, between rows whose step rose."""
    return [(b - a, later - value) for (a, value), (b, later) in pairwise(series) if b > a]


def usual_interval(series: Series) -> int:
    return round(median([steps for steps, _ in rises(series)] or [1]))


def tick_of(values: Sequence[float]) -> float:
    """Returns the seconds to which values are rounded, or 0 if that is finer than a tenth."""
    divides = (t for t in TICKS if all(abs(v / t - round(v / t)) < 1e-6 for v in values))
    return next(divides, 0.0)


def pace(series: Series, tick: float) -> float | None:
    """Returns the usual seconds a step by a clock, or None if the clock has hardly moved."""
    moves = [(steps, seconds) for steps, seconds in rises(series) if seconds >= 0]
    if not moves or sum(seconds for _, seconds in moves) <= MIN_TICKS * tick:
        return None
    usual = median(seconds for _, seconds in moves)
    if not tick:
        return median(seconds / steps for steps, seconds in moves) or None
    each = median(steps for steps, _ in moves)
    moves = [(n, s) for n, s in moves if s <= 1.5 * usual * max(n / each, 1) + tick]
    return sum(seconds for _, seconds in moves) / sum(steps for steps, _ in moves) or None


def is_cumulative(series: Series, is_named_so: bool = False) -> bool:
    """Returns whether values rise as a time since the start does.

    They may start again, as with each epoch, and one may be stray.
    """
    moves, values = rises(series), [value for _, value in series]
    paces = [seconds / steps for steps, seconds in moves]
    if len(paces) < 2 or sum(each < 0 for each in paces) > len(paces) // 4:
        return False
    if is_named_so:
        return values[-1] != values[0] and sum(each > 0 for each in paces) > 3 * sum(
            each < 0 for each in paces
        )
    if sum(earlier / 2 < later < earlier for earlier, later in pairwise(values)) > 1:
        return False
    if (usual := median(paces)) <= 0:  # A coarse clock, or a constant.
        return values == sorted(values) and values[-1] > 2 * values[0] and len(set(values)) > 2
    # A step's time may creep up too, but it did not start from nothing.
    steps = max(median(step for step, _ in series), sum(steps for steps, _ in moves))
    is_from_zero = median(values) < 3 * usual * steps
    return is_from_zero and 2 * sum(usual / 2 < each < 2 * usual for each in paces) > len(paces)
