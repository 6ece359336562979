"""PyTorch's ImageNet example, and the many scripts that were copied from it.

Epoch: [0][  11/5005]  Time  2.371 ( 2.316)  Data  2.043 ( 1.987)  Loss 3.6528e+00 (4.9096e+00)
"""

from telemetry.importers.general.text_lines import TextLines
from telemetry.importers.reader import TRAINER, Match, on


class ImageNet(TextLines):
    name = "PyTorch ImageNet example"
    signature = "Epoch: ["
    markers = (signature, "Test: [")
    record = r"(Epoch: \[[\d/]+\]|Test: )\[ *\d+/ *\d+\].{0,40}Time:? +[\d.]+s? \("
    priority = TRAINER

    @on(r" \* +((?:(?:Acc|Prec)@\d+ [\d.]+ ?){1,5})", "@1 ")
    def _test_result(self, found: Match) -> None:
        words = found[1].split()
        for name, value in zip(words[::2], words[1::2], strict=True):
            self.log.value(f"Test {name}", float(value), self.log.current_step)

    @on(r"=> (?:creating|using pre-trained) model")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))
