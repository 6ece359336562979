"""DeepSpeed's engine. Its samples a second leave out all time outside the engine, and are not used.

[2023-04-18 01:47:06,619] [INFO] [timer.py:199:stop] epoch=0/micro_step=20/global_step=20, ...
"""

from telemetry.importers.context import Context
from telemetry.importers.reader import ENGINE, NUMBER, Match, StepReader, on


class DeepSpeed(StepReader):
    name = "DeepSpeed"
    signature = "step="
    priority = ENGINE

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Which of these three an engine prints depends on its version and kind.
        self._progress, self._pipeline = self.new_log(), self.new_log()
        self._progress.weight, self._pipeline.weight = 0.5, 2.0

    @on(r"/global_step=(\d+), ")
    def _timer(self, found: Match) -> None:
        self.step(found, step := int(found[1]))
        # The timer counts from 1 again when a job resumes.
        if step < (self._progress.current_step or 0):
            self._progress.weight = 1.5

    @on(rf"\] step=([1-9]\d*), skipped=\d+, lr=\[(?:np\.float\d+\()?({NUMBER})")
    def _reported(self, found: Match) -> None:
        if self.step(found, int(found[1]), self._progress):
            for log in self.logs:
                log.value("lr", float(found[2]), int(found[1]))

    @on(rf"steps: (\d+) loss: ({NUMBER}) [^\n]{{0,200}}?iter time \(s\): ([\d.]+) ")
    def _pipeline_step(self, found: Match) -> None:
        if self.step(found, int(found[1]), self._pipeline, seconds=float(found[3])):
            self._pipeline.value("loss", float(found[2]))

    @on(rf"\nppl: ({NUMBER})")
    def _perplexity(self, found: Match) -> None:
        for log in self.logs:
            log.value("eval ppl", float(found[1]))

    @on(r"DeepSpeed info: version=")
    def _starts(self, found: Match) -> None:
        for log in self.logs:
            log.start(self.time(found))
