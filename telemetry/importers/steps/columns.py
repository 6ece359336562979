"""Rows whose values have names, as a table's columns and a pattern's groups do."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

from collectors.probe.faults import suppress
from telemetry.importers import clock, names
from telemetry.importers.cells import number, whole_number
from telemetry.importers.context import Context
from telemetry.importers.reader import StepReader
from telemetry.importers.text import RefusedError

Row = Mapping[str, Any]

_STEP = r"(step|iter|iteration|batch|it|update)"
ROLES = {
    "step": rf"(global|current|total|num) ?{_STEP}s?|{_STEP}s?( (num|number|no|idx|id|count))?",
    "epoch": r"epoch",
    "rank": r"(global |local )?rank|worker",
    "seconds": rf"{_STEP} ?(time|duration|latency)|(time|duration) (per )?{_STEP}|duration|dt"
    r"|end to end",
    "elapsed": r"elapsed( time)?|time elapsed|run ?time|relative( time)?|total time",
    "data": r"data( ?(time|wait|loading|load))?( time)?|(load|loading|dataloader) time",
    "time": r"time|t",
    "timestamp": r"time ?stamp|ts|wall ?(time|clock)|date ?time|date|(unix|epoch) time|clock",
}
UNITS = {
    name: seconds
    for spelt, seconds in {
        "s sec secs second seconds": 1.0,
        "ms msec millis milliseconds": 1e-3,
        "us microseconds": 1e-6,
        "min minutes": 60.0,
    }.items()
    for name in spelt.split()
}
CLOCKS = ("seconds", "elapsed", "time", "timestamp")
MICRO = re.compile(r"[\xb5\u03bc\ufffd](?=s\b)")  # The last is all that a code page leaves of it.
ROWS_TO_INFER_ROLE, MIN_TO_OVERRULE = 12, 6
SPREADSHEET_DAYS = (30_000, 80_000)


@lru_cache(maxsize=4096)
def role_of(name: str) -> tuple[str, float] | None:
    """Returns a column's role, such as `step` or `data`, and the seconds in its unit."""
    if "%" in name or names.is_evaluation(name):
        return None
    name = MICRO.sub("u", name)
    parts = names.words(name.rpartition("/")[2] if "/s" not in name else name)
    words = [word for word in parts.split() if word not in ("train", "in")]
    units = [UNITS[word] for word in words if word in UNITS]
    rest = " ".join(word for word in words if word not in UNITS)
    if units and re.fullmatch(rf"((per )?{_STEP})?", rest):
        is_rate = bool(rest) and words[0] not in UNITS and "/" in name  # As `it/s` is.
        return None if is_rate else ("seconds", units[0])
    found = next((role for role, form in ROLES.items() if re.fullmatch(form, rest)), None)
    return (found, units[0] if units else 1.0) if found else None


class Columns(StepReader):
    """Base of the readers whose records are rows of named values."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        pairs = (each.partition("=") for each in context.columns if "=" in each)
        self._renamed = {theirs.strip(): ours.strip() for ours, _, theirs in pairs}
        self._layouts: dict[tuple[str, ...], tuple[dict[str, tuple[str, float]], list[str]]] = {}
        self._ambiguous_role: str | None = None  # A role that its name did not settle.
        self._inferred_role = ""  # The role that its values showed.
        self._pending: list[tuple[Row, str, float | None, str]] = []
        self._elapsed: float | None = None
        self._epoch: float | None = None
        self._earlier_steps = self._rows = 0
        self._rank: Any = None
        self.has_decimal_comma = False

    def layout(self, columns: tuple[str, ...]) -> tuple[dict[str, tuple[str, float]], list[str]]:
        """Returns each role's column and unit, and the columns that are curves."""
        if columns not in self._layouts:
            roles: dict[str, tuple[str, float]] = {}
            # What the user named comes first, then `global_step` and `step` before `batch`.
            for name in sorted(
                columns, key=lambda n: (n not in self._renamed, *_name_preference(n))
            ):
                if role := role_of(self._renamed.get(name, name)):
                    roles.setdefault(role[0], (name, role[1]))
            if len(self._layouts) > 1000:
                self._layouts.clear()
            curves = [name for name in columns if names.curve_kind(self._renamed.get(name, name))]
            self._layouts[columns] = roles, curves
        return self._layouts[columns]

    def add(self, row: Row, before: str = "") -> None:
        """Adds a row. `before` is the text on its line ahead of the values."""
        roles, _ = self.layout(tuple(row))
        if self._ambiguous_role is None and (role := self._find_ambiguous_role(roles)):
            self._pending.append((row, before, self.context.arrival, role))
            if len(self._pending) >= ROWS_TO_INFER_ROLE:
                self.finish()
            return
        try:
            self._add(row, before)
        except (ValueError, ArithmeticError, TypeError):
            self.damaged += 1

    def _find_ambiguous_role(self, roles: dict[str, tuple[str, float]]) -> str | None:
        """Returns a role that must be checked against its column's values, if there is one.

        `time` may mean anything, and people swap `elapsed` and `seconds`.
        """
        if "time" in roles:
            return "time"
        lengths = [role for role in ("seconds", "elapsed") if role in roles]
        if len(lengths) != 1 or self.context.arrival or roles[lengths[0]][0] in self._renamed:
            return None
        return None if re.search("step|iter|batch", roles[lengths[0]][0], re.I) else lengths[0]

    def finish(self) -> None:
        pending, self._pending, arrival = self._pending, [], self.context.arrival
        if pending:
            self._ambiguous_role = role = pending[0][3]
            self._inferred_role = self._infer_role(
                role, [row for row, _, _, its in pending if its == role]
            )
        for row, before, self.context.arrival, _ in pending:
            self.add(row, before)
        self.context.arrival = arrival

    def _infer_role(self, role: str, rows: list[Row]) -> str:
        """Infers from its values whether a column is a timestamp, elapsed time or step time."""
        cells: dict[object, Any] = {}  # One for each step, as several ranks may write it.
        for place, row in enumerate(rows):
            roles, _ = self.layout(tuple(row))
            name = roles[role][0]
            cells.setdefault(str(row[roles["step"][0]]) if "step" in roles else place, row[name])
        values = []
        for cell in cells.values():
            with suppress(ValueError, TypeError, OverflowError):
                values.append(number(cell, self.has_decimal_comma))
        rises = [later - earlier for earlier, later in pairwise(values)]
        if role == "time":
            if 2 * len(values) < len(cells) or min(values) > clock.EARLIEST:
                return "timestamp"
            is_rising = len(rises) > 1 and min(rises) >= 0
            is_elapsed = is_rising and (min(rises) > 0 or values[-1] > 2 * values[0])
        elif len(rises) < MIN_TO_OVERRULE:
            return role
        elif role == "seconds":
            is_elapsed = min(rises) > 0 and values[-1] > 2 * values[0]
        else:
            is_elapsed = 4 * sum(rise < 0 for rise in rises) <= len(rises)
        if is_elapsed and role != "elapsed":
            self.log.note(f'"{name}" only rises, so it is taken as the time since the start.')
        elif not is_elapsed and role != "seconds":
            self.log.note(f'"{name}" is taken as the length of one step.')
        return "elapsed" if is_elapsed else "seconds"

    def _add(self, row: Row, before: str) -> None:
        (roles, curves), log, comma = self.layout(tuple(row)), self.log, self.has_decimal_comma
        cells = {
            role: (row[name], unit) for role, (name, unit) in roles.items() if _is_filled(row[name])
        }
        if self._ambiguous_role and (cell := cells.pop(self._ambiguous_role, None)):
            if self._inferred_role == "timestamp" and "timestamp" in cells:  # Date and time apart.
                cells["timestamp"] = f"{cells['timestamp'][0]} {cell[0]}", 1.0
            cells.setdefault(self._inferred_role, cell)
        if "rank" in cells:
            self._rank = cells["rank"][0] if self._rank is None else self._rank
            if cells["rank"][0] != self._rank:
                log.records, log.repeats = log.records + 1, log.repeats + 1
                return
        step = self._step(cells, "step" in roles)
        time = self._timestamp(*cells["timestamp"]) if "timestamp" in cells else None
        if before and not time:
            time = self.clock.read(before)
        if time:
            log.clock = self.clock.kind
        seconds, data, elapsed = (
            _parse_seconds(*cells[role], comma) if role in cells else None
            for role in ("seconds", "data", "elapsed")
        )
        since_last = None
        if elapsed is not None and self._elapsed is not None and elapsed >= self._elapsed:
            since_last = elapsed - self._elapsed
        tick = 1.0 if elapsed is not None and since_last is not None and not since_last % 1 else 0.0
        if since_last is None and time and not time % 60:
            tick = 60.0
        is_timed = time or self.context.arrival or seconds is not None or elapsed is not None
        current_step, repeats = log.current_step, log.repeats
        if step is not None and is_timed:
            if log.step(step, time, seconds, since_last, tick, data, line_prefix=before):
                self._elapsed = elapsed
            elif step != current_step:
                return
        for name in curves:
            if _is_filled(row[name]) and (log.repeats == repeats or names.is_evaluation(name)):
                log.value(self._renamed.get(name, name), number(row[name], comma), step)

    def _step(self, cells: dict[str, tuple[Any, float]], is_counted: bool) -> int | None:
        if not is_counted:
            self._rows += 1
            return self._rows
        if "step" not in cells:
            return None
        step, current_step = whole_number(cells["step"][0]), self.log.current_step
        if "epoch" in cells:
            epoch = number(cells["epoch"][0], self.has_decimal_comma)
            if current_step is not None and self._epoch is not None and epoch != self._epoch:
                if epoch < self._epoch - 1:
                    self._earlier_steps = 0
                elif epoch < self._epoch:
                    return None  # Another rank is still in the epoch before.
                elif self._earlier_steps + step < current_step or self._earlier_steps:
                    self._earlier_steps = current_step + (step == 0)
            self._epoch = epoch
        return self._earlier_steps + step

    def _timestamp(self, cell: Any, _: float) -> float:
        try:
            value = number(cell, self.has_decimal_comma)
        except ValueError:
            time = self.clock.cell(str(cell))
        else:
            if re.fullmatch(r"\d[.,]\d{1,6}E\+\d+", str(cell)):
                raise RefusedError(
                    f"a spreadsheet has rounded its times to {cell}. Format that column as a "
                    "number, and save it again"
                )
            if SPREADSHEET_DAYS[0] < value < SPREADSHEET_DAYS[1]:
                time = self.clock.read(clock.spreadsheet_time(value))
            else:
                times = (value / 1000**power for power in range(4))
                time = next((each for each in times if 1e9 < each < clock.LATEST), None)
                self.clock.kind = clock.ZONED
        if time is None:
            self.refusal_reason = f"{str(cell)[:40]!r} is not a time that can be read"
            raise ValueError(cell)
        return time


def _name_preference(name: str) -> tuple[bool, bool]:
    return not re.search("global|num", name, re.I), "step" not in name.lower()


def _is_filled(cell: Any) -> bool:
    return cell is not None and cell != ""


def _parse_seconds(cell: Any, unit: float, has_decimal_comma: bool) -> float:
    """Parses a duration such as `0.35`, `350ms` or `0:00:01.5` into seconds."""
    if isinstance(cell, str) and not cell[-1:].isdecimal():
        digits = cell.rstrip("abcdefghijklmnopqrstuvwxyz ")
        cell, unit = digits, UNITS.get(cell[len(digits) :].strip(), float("nan"))
    elif isinstance(cell, str) and ":" in cell:
        parts = enumerate(reversed(cell.split(":")))
        return sum(number(part, has_decimal_comma) * 60.0**power for power, part in parts)
    return number(cell, has_decimal_comma) * unit
