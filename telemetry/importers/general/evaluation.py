"""Sums up the lines that an evaluation prints between two training steps.

Test: [ 11/196]  Time  2.620 ( 2.708)  Loss 4.1174e+00 (3.4783e+00)  Acc@1  18.75 ( 26.78)
"""

from collectors.probe.faults import suppress
from telemetry.importers import cells, names
from telemetry.importers.general.reading import COUNT, MEAN, TOTAL, Row
from telemetry.importers.general.shapes import Shape
from telemetry.importers.steps.columns import role_of


class Evaluation:
    def __init__(self) -> None:
        self._seconds = 0.0
        self._values: dict[str, float] = {}

    def add(self, shape: Shape, row: Row) -> None:
        """Takes a line's figures in place of the earlier ones, and a mean where there is one."""
        for name in shape.curves:
            if names.curve_kind(name) != "learning-rate":
                full = name if names.is_evaluation(name) else f"{shape.evaluation_word} {name}"
                self._values[full] = cells.number(row.get(name + MEAN, row[name]))
        for _, name in shape.fields if COUNT + TOTAL in row else ():
            if "\n" not in name and (role := role_of(name)) and role.name in ("time", "seconds"):
                with suppress(ValueError):
                    each = cells.number(row.get(name + MEAN, row[name])) * (role.unit or 1.0)
                    self._seconds = each * cells.number(row[COUNT + TOTAL])
                break

    def end(self) -> tuple[float, dict[str, float]] | None:
        """Returns the seconds and results of an evaluation that has been printed, once."""
        if not (self._seconds or self._values):
            return None
        ended, self._seconds, self._values = (self._seconds, self._values), 0.0, {}
        return ended
