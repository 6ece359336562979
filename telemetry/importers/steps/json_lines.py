"""A JSON object on each line, whose keys are known by their names.

{"step": 20, "timestamp": 1767225600.5, "loss": 0.68}
"""

import json
from typing import Any

from telemetry.importers import cells
from telemetry.importers.context import Context
from telemetry.importers.reader import GENERIC
from telemetry.importers.steps.columns import Columns

MAX_OTHER_OBJECTS = 10_000


class JsonLines(Columns):
    name = "JSON Lines"
    priority = GENERIC

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._others = 0

    def read(self, block: str) -> None:
        if '"' not in block or (self._others > MAX_OTHER_OBJECTS and not self.has_records):
            return
        for line in block.split("\n"):
            if "{" in line and '"' in line:
                try:
                    self._line(line)
                except (ValueError, RecursionError):
                    self.damaged += 1
                    self._others += 1

    def _line(self, line: str) -> None:
        if line.startswith('"{'):  # A spreadsheet has put it in one cell.
            line = cells.split(line, ",")[0]
        start = line.find("{")
        row = _flat(json.loads(line[max(start, 0) : line.rfind("}") + 1]))
        roles, _ = self.layout(tuple(row))
        if "step" in roles or "seconds" in roles:
            self.refusal_reason = self.refusal_reason or (
                "its objects have no timestamp, step_time or elapsed. Say which key that is, as "
                "in --columns step_time=dt"
            )
            self.add(row, line[:start][-200:])
        else:
            self._others += 1


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= {f"{key}/{inner}": each for inner, each in value.items()}
        else:
            flat[key] = value
    return flat
