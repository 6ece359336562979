"""HugeCTR, under each of the prefixes that it has had.

[HCTR][04:50:23.224][INFO][RK0][main]: Iter: 200 Time(100 iters): 0.360846s Loss: 0.126 lr:0.004
"""

from telemetry.importers.context import Context
from telemetry.importers.general.durations import DURATIONS
from telemetry.importers.general.reading import Row
from telemetry.importers.general.text_lines import TextLines
from telemetry.importers.reader import NUMBER, TRAINER, Match, fact, on


class HugeCtr(TextLines):
    name = "HugeCTR"
    signature = " iters): "
    record = r"Iter: \d+ Time\("
    timed_by = DURATIONS
    priority = TRAINER

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.facts["strategy"] = "model"  # Each GPU holds a part of the embedding tables.
        self._evaluation_interval = 1
        self._saving_since: float | None = None

    def on_record(self, row: Row, step: int, time: float | None) -> None:
        self._saving_since = None

    @on(rf"Evaluation, (\w+): ({NUMBER})")
    def _result(self, found: Match) -> None:
        step = self.log.current_step or 0
        step += -step % self._evaluation_interval
        self.log.value(f"Evaluation {found[1]}", float(found[2]), step)

    @on(rf"Eval Time for \d+ iters: ({NUMBER})s")
    def _evaluated(self, found: Match) -> None:
        self.log.pause("evaluation", float(found[1]))

    @on(r"Dump(?:ing)? (?:hash table|sparse|dense|untrainable)")
    def _saves(self, found: Match) -> None:
        time = self.time(found)
        if time and self._saving_since:
            self.log.pause("checkpoint", time - self._saving_since)
        self._saving_since = time

    @fact(r"Evaluation interval: ([1-9]\d*)")
    def _interval(self, found: Match) -> None:
        self._evaluation_interval = int(found[1])

    @on(r"HugeCTR Version: ")
    @on(r"Initial seed is ")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))

    @on(r"Training batchsize: (\d+)")
    @on(r"with batchsize:? (\d+) in ")
    def _batch(self, found: Match) -> None:
        self.facts["samples_per_step"] = int(found[1])

    @fact(r"mode with number of iterations: (\d+)")
    def _planned(self, found: Match) -> None:
        self.facts["planned_steps"] = int(found[1])
