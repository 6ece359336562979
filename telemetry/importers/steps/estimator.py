"""TensorFlow's Estimator.

INFO:tensorflow:loss = 0.6012, step = 101 (0.213 sec)
"""

import re
from typing import ClassVar

from telemetry.importers.general.text_lines import TextLines
from telemetry.importers.reader import NUMBER, TRAINER, Match, on


class Estimator(TextLines):
    name = "TensorFlow Estimator"
    signature = ", step = "
    record = rf"loss = {NUMBER}, step = \d"
    columns: ClassVar = {"sec": "interval_time"}
    priority = TRAINER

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
