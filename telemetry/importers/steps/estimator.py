"""TensorFlow's Estimator.

INFO:tensorflow:loss = 0.6012, step = 101 (0.213 sec)
"""

import re

from telemetry.importers.reader import NUMBER, Match, StepReader, on


class Estimator(StepReader):
    name = "TensorFlow Estimator"
    signature = ", step = "

    @on(rf"loss = ({NUMBER}), step = (\d+)(?: \(({NUMBER}) sec\))?")
    def _step(self, found: Match) -> None:
        if self.step(found, int(found[2]), since_last=float(found[3]) if found[3] else None):
            self.log.value("loss", float(found[1]))

    @on(r"Saving dict for global step (\d+): ([^\n]{1,2000})")
    def _evaluated(self, found: Match) -> None:
        for name, value in re.findall(rf"([\w/]{{1,80}}) = ({NUMBER})", found[2]):
            self.log.value(f"eval {name}", float(value), int(found[1]))

    @on(rf"Inference Time : ({NUMBER})s")
    def _evaluation_time(self, found: Match) -> None:
        self.log.pause("evaluation", float(found[1]))

    @on(r"Create CheckpointSaverHook")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))
