"""`nvidia-smi dmon`, with any of its columns. Its `sm` is utilization, and not SM activity.

#Date       Time        gpu   pwr gtemp mtemp    sm   mem
 20240104   13:54:35      0   239    61     -    97    41
"""

import re

from collectors import metrics
from collectors.metrics import RECEIVE, TRANSMIT
from telemetry.importers import clock
from telemetry.importers.capture import MEBIBYTE, series_of
from telemetry.importers.context import Context
from telemetry.importers.reader import CounterReader

HEADING = re.compile(r"# ?((?:Date +)?(?:Time +)?gpu +(?!pid)[a-z][\w ]+)$", re.M)
GAUGES = {
    "sm": (metrics.GPU_UTILIZATION, 0.01, {}),
    "smutil": (metrics.GPU_SM_ACTIVITY, 0.01, {}),
    "pwr": (metrics.GPU_POWER, 1, {}),
    "gtemp": (metrics.GPU_TEMPERATURE, 1, {}),
    "temp": (metrics.GPU_TEMPERATURE, 1, {}),
    "fb": (metrics.GPU_MEMORY_USED, MEBIBYTE, {}),
    "pclk": (metrics.GPU_CLOCK, 1e6, {"clock": "sm"}),
    "mclk": (metrics.GPU_CLOCK, 1e6, {"clock": "memory"}),
}
BUS = {"rxpci": RECEIVE, "txpci": TRANSMIT}


class SmiDmon(CounterReader):
    name = "nvidia-smi dmon"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._heading: list[str] = []
        self._seen: set[str] = set()

    def read(self, block: str) -> None:
        if not self._heading and not ("gpu " in block and HEADING.search(block)):
            return
        for line in block.split("\n"):
            if "#" in line:
                if found := HEADING.search(line):
                    names = found[1].split()
                    self._heading = names[names.index("gpu") + 1 :]
                    self.refusal_reason = "it has dmon's heading, but no row"
            elif self._heading and (words := line.split()):
                try:
                    self._row(words)
                except ValueError:
                    self.damaged += 1

    def _row(self, words: list[str]) -> None:
        *before, gpu = words[: -len(self._heading)]  # The time is dmon's own, or another tool's.
        cells = zip(self._heading, words[-len(self._heading) :], strict=True)
        row = {name: float(cell) for name, cell in cells if cell != "-"}
        time = self.clock.read(" ".join(before))
        is_torn = time is None and self.capture.clock != clock.NONE
        if not re.fullmatch(r"\d\d?", gpu) or is_torn or (len(before) > 1 and time is None):
            raise ValueError(gpu)
        if gpu in self._seen or not self._seen:
            self.sample(time)
            self._seen.clear()
        self._seen.add(gpu)
        self.capture.gpu(gpu)
        for name, value in row.items():
            if name in GAUGES:
                metric, scale, labels = GAUGES[name]
                self.capture.gpu_gauge(gpu, metric, value * scale, **labels)
            elif name in BUS and time:
                series = series_of(metrics.GPU_BUS_BYTES, gpu=gpu, bus="pcie", direction=BUS[name])
                self.capture.rate(series, value * 1e6)
