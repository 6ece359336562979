"""A JSON object on each line, whose keys are known by their names.

{"step": 20, "timestamp": 1767225600.5, "loss": 0.68}
"""

import json
import re
from itertools import compress, count
from typing import Any

from telemetry.importers import cells
from telemetry.importers.context import Context
from telemetry.importers.general.reading import PREFIX, TOTAL
from telemetry.importers.general.tables import TableReader

MAX_OTHER_OBJECTS = 10_000
N_OF_TOTAL = re.compile(r"(\d{1,15})/(\d{1,15})")
PAIR = re.compile(r'"([^"\\]*)"(: ?)([-+.0-9eE]+|"[^"\\]*")')


class JsonLines(TableReader):
    name = "JSON Lines"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._others = 0
        self._counts: dict[tuple[str, ...], bool] = {}

    def read(self, block: str) -> None:
        self.unclaimed = None
        if '{"' not in block and '{ "' not in block:
            return
        if self.rows.is_useless or (self._others > MAX_OTHER_OBJECTS and not self.has_records):
            return
        if self.rows.reading and (quick := _pattern_of(block[: block.find("\n")])):
            self._read_columns(block, *quick)
        else:
            self._read_lines(block)
        self.end_block()

    def _read_lines(self, text: str) -> None:
        for line in text.split("\n"):
            if "{" in line and '"' in line:
                try:
                    self._line(line)
                except (ValueError, RecursionError):
                    self.torn += 1
                    self._others += 1

    def _line(self, line: str) -> None:
        if line.startswith('"{'):  # A spreadsheet has put it in one cell.
            line = cells.split(line, ",")[0]
        start = line.find("{")
        self.add(json.loads(line[max(start, 0) : line.rfind("}") + 1]), line[:start][-200:])

    def add(self, values: dict[str, Any], prefix: str = "") -> None:
        row = _flat(values)
        if self._is_counted(tuple(row)):
            self.rows.add(row | {PREFIX: prefix} if prefix else row)
        else:
            self._others += 1

    def _is_counted(self, keys: tuple[str, ...]) -> bool:
        if keys not in self._counts:
            if len(self._counts) > 1000:
                self._counts.clear()
            self._counts[keys] = bool(self.roles(keys) & {"step", "epoch", "seconds"})
        return self._counts[keys]

    def _read_columns(self, block: str, pattern: re.Pattern[str], keys: tuple[str, ...]) -> None:
        """Takes the lines that match a pattern as columns, and the others one at a time."""
        if not self._is_counted(keys):
            self._read_lines(block)
            return
        parts, width = pattern.split("\n" + block), len(keys) + 1
        columns = {key: parts[place::width] for place, key in enumerate(keys, 1)}
        between, done = parts[::width], 0
        for place in compress(count(), between):
            self.rows.add_all(columns, done, place)
            self._read_lines(between[place])
            done = place
        self.unclaimed = "".join(between)


def _pattern_of(line: str) -> tuple[re.Pattern[str], tuple[str, ...]] | None:
    """Returns a quick expression for flat objects like this one, and their keys."""
    if not re.fullmatch(rf"\{{(?:{PAIR.pattern},? ?){{1,100}}\}}", line):
        return None
    parts = PAIR.split(line)
    if any(N_OF_TOTAL.fullmatch(value.strip('"')) for value in parts[3::4]):
        return None
    pieces = ["\n"]
    for before, key, colon, value in zip(*[iter(parts)] * 4, strict=False):
        group = r'"([^"\\\n]*)"' if value[0] == '"' else "([-+.0-9eE]+)"
        pieces += re.escape(f'{before}"{key}"{colon}'), group
    return re.compile("".join(pieces) + r"\}(?=\n)"), tuple(parts[1::4])


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, str) and (count_and_total := N_OF_TOTAL.fullmatch(value)):
            flat[key], flat[key + TOTAL] = count_and_total.groups()
            continue
        inner = value.items() if isinstance(value, dict) else ()
        pairs = [(f"{key}/{name}", each) for name, each in inner] or [(key, value)]
        flat |= {name: each for name, each in pairs if not isinstance(each, (dict, list))}
    return flat
