"""Sums up the lines that an evaluation prints between two training steps.

Test: [ 11/196]  Time  2.620 ( 2.708)  Loss 4.1174e+00 (3.4783e+00)  Acc@1  18.75 ( 26.78)
"""

from telemetry.importers import cells, names
from telemetry.importers.general.reading import COUNT, MEAN, TOTAL, Row
from telemetry.importers.general.shapes import Shape
from telemetry.importers.steps.columns import role_of


class Evaluation:
    def __init__(self) -> None:
        self.has_counted = False  # It has printed its progress, so results may follow unnamed.
        self._word, self._seconds = "", 0.0
        self._values: dict[str, float] = {}

    def add(self, shape: Shape, row: Row) -> None:
        """Takes a line's figures in place of the earlier ones, and a mean where there is one."""
        self.has_counted |= COUNT in row
        self._word = shape.evaluation_word or self._word
        for name in shape.curves:
            if names.curve_kind(name) != "learning-rate":
                full = name if names.is_evaluation(name) else f"{self._word} {name}"
                self._values[full] = cells.number(row.get(name + MEAN, row[name]))
        # Where it prints the parts of a batch's time too, the longest is the whole.
        lengths = [
            cells.duration(row.get(name + MEAN, row[name]), role.unit or 1.0)
            for _, name in shape.fields
            if "\n" not in name and (role := role_of(name)) and role.name in ("time", "seconds")
        ]
        if lengths and COUNT + TOTAL in row:
            self._seconds = max(lengths) * cells.number(row[COUNT + TOTAL])

    def end(self) -> tuple[float, dict[str, float]] | None:
        """Returns the seconds and results of an evaluation that has been printed, once."""
        self.has_counted = False
        if not (self._seconds or self._values):
            return None
        ended, self._seconds, self._values = (self._seconds, self._values), 0.0, {}
        return ended
