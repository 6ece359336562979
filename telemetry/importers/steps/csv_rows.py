"""A table with a heading, whose columns are known by their names.

step,timestamp,step_time,loss
"""

import re
from collections import Counter

from telemetry.importers import cells, names
from telemetry.importers.context import Context
from telemetry.importers.general.tables import CLOCKS, TableReader
from telemetry.importers.text import RefusedError

LINES_TO_HEADING = 50
MAX_HEADING_LENGTH = 1 << 16
MAX_NAME_WORDS = 8
LENGTH = re.compile(r"(?i)(duration|seconds|ms)( ?[_(]\w+\)?)?")
WANDB_NAME = re.compile(r"(.+) - (\S+?)(__MIN|__MAX)?")  # A run's name, and a metric's.


class CsvRows(TableReader):
    name = "CSV"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._given = [name for name in context.columns if "=" not in name]
        self._heading: list[str] = []
        self._as_written: list[str] = []
        self._delimiter = ","
        self._lines = 0

    def read(self, block: str) -> None:
        self.unclaimed = None
        if self.rows.is_useless or (not self.rows.seen and self._lines > LINES_TO_HEADING):
            return
        if self.rows.reading and self._read_columns(block):
            self.unclaimed = ""
        else:
            for line in block.split("\n"):
                try:
                    self._line(line)
                except ValueError:
                    self.torn += 1
        self.end_block()

    def _line(self, line: str) -> None:
        if not self.rows.seen:
            if self._lines > LINES_TO_HEADING or not line.strip(cells.DELIMITERS + " -+=:"):
                return
            self._lines += 1
            if self._look_for_heading(line[:MAX_HEADING_LENGTH]):
                return
        if self._heading:
            self._row(line)

    def _look_for_heading(self, line: str) -> bool:
        delimiter = cells.delimiter_of(line)
        found = cells.split(line.lstrip("#"), delimiter)
        heading = self._given or _without_run_names(found)
        is_prose = any(len(names.words(cell).split()) > MAX_NAME_WORDS for cell in heading)
        if len(heading) < 2 or len(found) < len(heading) or is_prose or "{" in line:
            return False
        if not self._given and any(re.fullmatch(r"[-\d.]+|.*[ =]\d+\.\d.*", n) for n in heading):
            return False
        roles = self.roles(tuple(heading))
        curves = any(names.curve_kind(name) for name in heading)
        has_lengths = "seconds" in roles or any(map(LENGTH.fullmatch, heading))
        is_of_epochs = "epoch" in roles and (curves or (roles & CLOCKS and len(heading) < 5))
        if not ("step" in roles or is_of_epochs or (has_lengths and delimiter != " ")):
            if curves and roles and delimiter != " ":
                self.refusal_reason = self.refusal_reason or (
                    "it has no column called step. Say which one that is, as in "
                    "--columns step=it,step_time=dt"
                )
            return False
        self._heading, self._as_written, self._delimiter = heading, found, delimiter
        if delimiter != " ":
            self.refusal_reason = "it has a heading, but no row that can be read"
        self.rows.has_decimal_comma, self.torn = delimiter == ";", 0
        return not (self._given and any(re.match(r"\d", cell) for cell in found))

    def _row(self, line: str) -> None:
        row, width = cells.split(line, self._delimiter), len(self._heading)
        if not any(map(str.isdecimal, line)) or line.startswith("#"):
            return
        if row[:width] == self._as_written and not self._given:
            return
        if self._delimiter == " " and (len(row) != width or not row[0][-1:].isdecimal()):
            return  # Other output, between the rows of a table that a job prints.
        if any(row[width:]):
            raise ValueError(line)
        if not self.rows.has_decimal_comma and (self._delimiter != "," or '"' in line):
            self.rows.has_decimal_comma = any(
                re.fullmatch(r"0,\d+|\d+,(?!\d{3}$)\d+", cell) for cell in row
            )
        self.rows.add(dict(zip(self._heading, row + [""] * (width - len(row)), strict=False)))

    def _read_columns(self, block: str) -> bool:
        """Reads a block a column at a time, if it holds only plain and whole rows."""
        delimiter, width = self._delimiter, len(self._heading)
        if delimiter != "," or any(text in block for text in ('"', "#", ", ", self._as_written[0])):
            return False
        flat, rows = block.replace("\n", ",\n,").split(","), block.count("\n")
        if len(flat) != rows * (width + 1) + 1 or flat[width :: width + 1].count("\n") != rows:
            return False
        columns = {name: flat[place : -1 : width + 1] for place, name in enumerate(self._heading)}
        self.rows.add_all(columns, 0, rows)
        return True


def _without_run_names(heading: list[str]) -> list[str]:
    """Renames W&B's `bold-run-7 - train/loss`, and blanks the bounds that it adds to each."""
    parts = [WANDB_NAME.fullmatch(name) for name in heading]
    if not any(found and (found[3] or found[2] == "_step") for found in parts):
        return heading
    runs = Counter(found[1] for found in parts if found)
    if len(runs) > 1:
        one, other, *_ = runs
        raise RefusedError(f'it holds several runs, such as "{one}" and "{other}". Export one')
    return [
        name if not found else "" if found[3] else found[2]
        for name, found in zip(heading, parts, strict=True)
    ]
