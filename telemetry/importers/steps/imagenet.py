"""PyTorch's ImageNet example, and the many scripts that were copied from it.

Epoch: [0][  11/5005]  Time  2.371 ( 2.316)  Data  2.043 ( 1.987)  Loss 3.6528e+00 (4.9096e+00)

Times come from the means in brackets. The printed step can mislead: with four workers only every
fourth step waits for data, and a line every 20 steps sees all of those waits or none.
"""

import re
from typing import NamedTuple

from telemetry.importers.context import Context
from telemetry.importers.reader import NUMBER, Match, StepReader, on

METER = re.compile(rf"([A-Za-z][\w@-]*):? +({NUMBER}) \( *({NUMBER})\)")
TIME = r"[^\n]{0,40}?Time:? +([\d.]+)s? \( *([\d.]+)s?\)"
ROUNDING = 0.004  # Of a mean, with a margin, as the error of two of them adds up.


class EpochMeans(NamedTuple):
    epoch: int
    batches: int
    mean_seconds: float
    mean_wait: float


class ImageNet(StepReader):
    name = "PyTorch ImageNet example"
    signature = "Epoch: ["

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._last = EpochMeans(-1, 0, 0.0, 0.0)
        self._counts_from_zero = False
        self._test_seconds = 0.0
        self._test_means: dict[str, float] = {}
        self._epoch_end = 0

    @on(
        rf"Epoch: \[(\d+)(?:/\d+)?\]\[ *(\d+)/ *(\d+)\]{TIME}"
        r"(?:[^\n]{0,40}?Data:? +([\d.]+)s? \( *([\d.]+)s?\))?([^\n]{0,400})"
    )
    def _batch(self, found: Match) -> None:
        epoch, index, size = int(found[1]), int(found[2]), int(found[3])
        step, last, current_step = epoch * size + index, self._last, self.log.current_step
        self._counts_from_zero |= index == 0
        now = EpochMeans(
            epoch, index + self._counts_from_zero, float(found[5]), float(found[7] or 0)
        )
        seconds, waited = now.batches * now.mean_seconds, now.batches * now.mean_wait
        steps = now.batches
        if current_step is not None and step > current_step:
            self._end_test()
            steps = step - current_step
            # Either the part that is already counted, or the last epoch's unprinted end.
            rest = -last.batches if epoch == last.epoch else steps - now.batches
            seconds, waited = seconds + rest * last.mean_seconds, waited + rest * last.mean_wait
        times = {"seconds": float(found[4]), "since_last": seconds, "tick": ROUNDING * now.batches}
        if found[6]:
            times |= {"data": waited / steps, "printed_data": float(found[6])}
        if self.step(found, step, steps=steps, **times):
            self._last, self._epoch_end = now, (epoch + 1) * size
            for name, value, _ in METER.findall(found[8]):
                self.log.value(name, float(value))

    @on(rf"Test: \[ *\d+/ *(\d+)\]{TIME}([^\n]{{0,400}})")
    def _test_batch(self, found: Match) -> None:
        self._test_seconds = int(found[1]) * float(found[3])
        self._test_means |= {name: float(mean) for name, _, mean in METER.findall(found[4])}

    @on(r" \* +((?:(?:Acc|Prec)@\d+ [\d.]+ ?){1,5})", "@1 ")
    def _test_result(self, found: Match) -> None:
        words = found[1].split()
        self._test_means |= dict(zip(words[::2], map(float, words[1::2]), strict=True))

    def _end_test(self) -> None:
        if self._test_means or self._test_seconds:
            self.log.pause("evaluation", self._test_seconds, is_inside=False)
            for name, mean in self._test_means.items():
                self.log.value(f"Test {name}", mean, self._epoch_end)
            self._test_seconds, self._test_means = 0.0, {}

    @on(r"=> (?:creating|using pre-trained) model")
    def _starts(self, found: Match) -> None:
        self._end_test()
        self.log.start(self.time(found))

    def finish(self) -> None:
        self._end_test()
