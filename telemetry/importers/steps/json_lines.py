"""A JSON object on each line, whose keys are known by their names.

{"step": 20, "timestamp": 1767225600.5, "loss": 0.68}
"""

import json
from itertools import groupby
from operator import itemgetter
from typing import Any

from telemetry.importers import cells
from telemetry.importers.context import Context
from telemetry.importers.general.reading import PREFIX
from telemetry.importers.general.tables import TableReader

MAX_OTHER_OBJECTS = 10_000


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
        if self.rows.reading and self._read_columns(block):
            self.unclaimed = ""
        else:
            for line in block.split("\n"):
                if "{" in line and '"' in line:
                    try:
                        self._line(line)
                    except (ValueError, RecursionError):
                        self.torn += 1
                        self._others += 1
        self.end_block()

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

    def _read_columns(self, block: str) -> bool:
        """Reads a block a column at a time, if it holds only flat objects."""
        lines = block.count("\n")
        if not lines == block.count("{") == block.count("}\n") or "[" in block:
            return False
        try:
            objects = json.loads("[" + block[:-1].replace("\n", ",") + "]")
            groups = [(keys, list(group)) for keys, group in groupby(objects, dict.keys)]
        except (ValueError, TypeError):
            return False
        for keys, group in groups:
            if self._is_counted(tuple(keys)):
                columns = {key: list(map(itemgetter(key), group)) for key in keys}
                self.rows.add_all(columns, 0, len(group))
        return True


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        inner = value.items() if isinstance(value, dict) else ()
        pairs = [(f"{key}/{name}", each) for name, each in inner] or [(key, value)]
        flat |= {name: each for name, each in pairs if not isinstance(each, dict | list)}
    return flat
