"""A table with a heading, whose columns are known by their names.

step,timestamp,step_time,loss
"""

import re

from telemetry.importers import cells
from telemetry.importers.context import Context
from telemetry.importers.reader import GENERIC
from telemetry.importers.steps.columns import CLOCKS, Columns

LINES_TO_HEADING = 50
MAX_HEADING_LENGTH = 1 << 16


class CsvRows(Columns):
    name = "CSV"
    priority = GENERIC

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._given = [name for name in context.columns if "=" not in name]
        self._heading: list[str] = []
        self._delimiter = ","
        self._lines = 0

    def read(self, block: str) -> None:
        if not self._heading and self._lines > LINES_TO_HEADING:
            return
        for line in block.split("\n"):
            try:
                if self._heading:
                    self._row(line)
                elif line.strip(cells.DELIMITERS + " ") and self._lines <= LINES_TO_HEADING:
                    self._lines += 1
                    self._look_for_heading(line[:MAX_HEADING_LENGTH])
            except ValueError:
                self.damaged += 1

    def _look_for_heading(self, line: str) -> None:
        delimiter = cells.delimiter_of(line)
        found = cells.split(line.lstrip("#"), delimiter)
        heading = self._given or found
        roles, curves = self.layout(tuple(heading))
        if len(heading) < 2 or len(found) < len(heading):
            return
        is_counted = "step" in roles or ("seconds" in roles and "epoch" not in roles)
        if is_counted and (self.context.arrival or any(role in roles for role in CLOCKS)):
            self._heading, self._delimiter = heading, delimiter
            self.refusal_reason = "it has a heading, but no row that can be read"
            self.has_decimal_comma = delimiter == ";"
            self.damaged = 0
            if self._given and any(re.match(r"\d", cell) for cell in found):
                self._row(line)
        elif "step" in roles or (curves and roles and not re.search(r"\d[.:]\d", line)):
            lacking = "step" if not is_counted else "timestamp, step_time or elapsed"
            self.refusal_reason = self.refusal_reason or (
                f"it has no column called {lacking}. Say which one that is, as in "
                "--columns step=it,step_time=dt"
            )

    def _row(self, line: str) -> None:
        row, width = cells.split(line, self._delimiter), len(self._heading)
        if not any(row) or row[:width] == self._heading or row[0].startswith("#"):
            return
        if any(row[width:]):
            raise ValueError(line)
        if not self.has_decimal_comma and (self._delimiter != "," or '"' in line):
            self.has_decimal_comma = any(re.fullmatch(r"0,\d+|\d+,(?!\d{3}$)\d+", c) for c in row)
        self.add(dict(zip(self._heading, row + [""] * (width - len(row)), strict=False)))
