"""torchtitan.

[titan] 2026-04-18 21:13:38,990 - root - INFO - step: 10  loss: 11.63459  memory: 29.11GiB ...
"""

from math import prod

from telemetry.importers.context import Context
from telemetry.importers.general.reading import Row
from telemetry.importers.general.shapes import Shape
from telemetry.importers.general.text_lines import TextLines
from telemetry.importers.launchers import BITS
from telemetry.importers.reader import TRAINER, Match, count, fact, on


class TorchTitan(TextLines):
    name = "torchtitan"
    signature = "  memory: "
    record = r"step: +\d+ +loss: "
    priority = TRAINER

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._last_time: float | None = None

    def row_of(self, shape: Shape, parts: list[str]) -> dict[str, str]:
        row = shape.row(parts)
        if row.get("loss", "").startswith("-1."):  # All but a pipeline's last stage print this.
            del row["loss"]
        return row

    def on_record(self, row: Row, step: int, time: float | None) -> None:
        self._last_time = time

    @on(r"validate step: +(\d+) ")
    def _validated(self, found: Match) -> None:
        time = self.time(found)
        if time and self._last_time and int(found[1]) == self.log.current_step:
            self.log.pause("evaluation", time - self._last_time)
        self._last_time = time

    @on(r"Finished saving the checkpoint[^\n]{0,50}?in ([\d.]+) seconds")
    def _saved(self, found: Match) -> None:
        if self._last_time:  # Every rank says so, and the first one counts.
            self.log.pause("checkpoint", float(found[1]))
        self._last_time = None

    @on(r"Starting job: ")
    @on(r"torchtitan version: ")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))

    @on(r"Training starts at step (\d+)")
    def _begins(self, found: Match) -> None:
        self.log.begin(int(found[1]) - 1, self.time(found))

    @fact(r"size: ([\d,]+) total parameters")
    def _parameters(self, found: Match) -> None:
        self.facts["parameters"] = count(found[1])

    @fact(r"global batch size (\d+),[^\n]{0,60}? sequence length (\d+), total steps (\d+)")
    def _sizes(self, found: Match) -> None:
        batch, length, steps = map(int, found.groups())
        self.facts.update(samples_per_step=batch, tokens_per_step=batch * length)
        self.facts["planned_steps"] = steps

    @fact(r"device mesh with parallelism: ((?:\w+=\d+(?:, )?){1,12})")
    def _mesh(self, found: Match) -> None:
        pairs = (each.split("=") for each in found[1].split(", ") if each)
        self._state_mesh({name: int(size) for name, size in pairs})

    @fact(r"-D device mesh with \[([\w', ]{0,200})\], \[([\d, ]{1,80})\]")
    def _older_mesh(self, found: Match) -> None:
        names = (name.strip("' ") for name in found[1].split(","))
        self._state_mesh(dict(zip(names, map(int, found[2].split(",")), strict=True)))

    def _state_mesh(self, sizes: dict[str, int]) -> None:
        # Experts are spread over ranks that the other dimensions already count.
        self.facts["gpus"] = prod(size for name, size in sizes.items() if name not in ("ep", "etp"))
        used = {name for name, size in sizes.items() if size > 1}
        if any(not name.startswith("dp") for name in used):
            self.facts["strategy"] = "model"
        elif used:
            self.facts["strategy"] = "all-reduce" if used == {"dp_replicate"} else "sharded"

    @fact(r"mixed_precision_reduce\W{1,5}(\w+)")
    def _width(self, found: Match) -> None:
        if found[1] in BITS:
            self.facts["gradient_bits"] = BITS[found[1]]
