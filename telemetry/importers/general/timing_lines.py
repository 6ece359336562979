"""Joins a step's times that are printed on lines of their own to the next line of a step.

iter: 500 / 30000, total loss: 1.37
speed: 0.321s / iter
"""

from telemetry.importers.general.shapes import Shape


class TimingLines:
    def __init__(self) -> None:
        self.are_in_use = False
        self._waiting: dict[str, str] = {}
        self._last: Shape | None = None  # The last line of a step, if times came before it.

    def add(self, shape: Shape, row: dict[str, str]) -> None:
        """Keeps the times of a line with no counter, or adds those kept to a step's row."""
        if not shape.counter:
            self._waiting |= {name: row[name] for name in shape.timings}
        elif shape.has_step and (self._waiting or self._last):
            # Times that do not come with each such line are settings or summaries.
            is_regular = self._waiting and self._last and self._last.family == shape.family
            if is_regular and not shape.timings:
                row |= self._waiting
                self.are_in_use = True
            self._last, self._waiting = shape if self._waiting else None, {}
