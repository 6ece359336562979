"""Caffe and NVCaffe, and GeePS and Gaia, which add the worker's number.

I1019 01:43:46.440320 14773 solver.cpp:218] Iteration 100 (5.04 iter/s, 19.8s/100 iters), loss = 1.4
"""

from telemetry.importers.context import Context
from telemetry.importers.general.durations import TIMESTAMPS
from telemetry.importers.general.reading import PREFIX
from telemetry.importers.general.shapes import Shape
from telemetry.importers.general.text_lines import TextLines
from telemetry.importers.reader import NUMBER, TRAINER, Match, fact, on


class Caffe(TextLines):
    name = "Caffe"
    signature = ", loss = "
    record = r"Iteration \d+\b.{0,80}, loss = "
    priority = TRAINER
    timed_by = TIMESTAMPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pause: tuple[str, float] | None = None  # Its phase, and how far it is recorded.
        self._tested = self._saved = 0
        self._settings: dict[str, int] = {}

    def row_of(self, shape: Shape, parts: list[str]) -> dict[str, str]:
        row = shape.row(parts)
        if " worker" in parts[-1]:
            row[PREFIX] += parts[-1]
        return row

    def before_record(self, step: int, time: float | None) -> None:
        if self._pause and self._pause[0] == "checkpoint" and step == self._saved:
            self._record_pause(time)
        self._pause = None

    @on(r" worker\d+\n")
    def _is_a_worker(self, _: Match) -> None:
        self.facts["strategy"] = "parameter-server"
        for name in ("nodes", "gpus", "samples_per_step"):  # They were this worker's alone.
            self.facts.pop(name, None)

    @on(rf"Iteration (\d+)(?: \([^)\n]{{1,30}}\))?, lr = ({NUMBER})")
    def _rate(self, found: Match) -> None:
        self.log.value("lr", float(found[2]), int(found[1]))

    @on(r"Iteration (\d+), Testing net")
    def _tests(self, found: Match) -> None:
        self._tested, time = int(found[1]), self.time(found)
        if self._tested == self._saved:
            self._record_pause(time)
        self._pause = ("evaluation", time) if time else None

    @on(rf"Test net output #\d+: (\S{{1,80}}) = ({NUMBER})")
    def _test_result(self, found: Match) -> None:
        self._record_pause(self.time(found))
        self.log.value(f"Test {found[1]}", float(found[2]), self._tested)

    @on(rf"Train net output #\d+: (?!loss )(\S{{1,80}}) = ({NUMBER})")
    def _train_result(self, found: Match) -> None:
        self.log.value(found[1], float(found[2]))

    @on(r"Snapshotting (solver state )?to [^\n]{0,400}_iter_(\d+)")
    def _saves(self, found: Match) -> None:
        self._saved, time = int(found[2]), self.time(found)
        if found[1]:
            self._record_pause(time)
        else:
            self._pause = ("checkpoint", time) if time else None

    def _record_pause(self, time: float | None) -> None:
        if self._pause and time:
            phase, since = self._pause
            self.log.pause(phase, time - since)
            self._pause = phase, time

    @on(r"Initializing solver from parameters")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))
        self._settings.clear()

    @fact(r"\] Using GPUs (\d+(?:, \d+)*)")
    def _gpus(self, found: Match) -> None:
        self.facts["gpus"] = found[1].count(",") + 1

    @fact(r"max_iter: (\d+)")
    def _planned(self, found: Match) -> None:
        self.facts["planned_steps"] = int(found[1])

    @fact(r"(iter|batch)_size: (\d+)", "_size: ")
    def _size(self, found: Match) -> None:
        self._settings.setdefault(found[1], int(found[2]))  # The test net's come second.
        # With several GPUs, Caffe multiplies the batch and NVCaffe divides it.
        if "batch" in self._settings and self.facts.get("gpus", 1) == 1:
            self.facts["samples_per_step"] = self._settings["batch"] * self._settings.get("iter", 1)
