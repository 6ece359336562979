"""nvidia-smi's own table, printed again and again, as by `nvidia-smi -l`.

|   0  NVIDIA L40S                    On  |   00000000:4A:00.0 Off |                    0 |
| N/A   53C    P0            305W /  350W |   11948MiB /  46068MiB |     93%      Default |
"""

import re

from collectors import metrics
from telemetry.importers.capture import MEBIBYTE
from telemetry.importers.context import Context
from telemetry.importers.reader import CounterReader, Match, on

VALUES = (
    (re.compile(r"(\d+)C "), metrics.GPU_TEMPERATURE, 1),
    (re.compile(r"(\d+)W +/"), metrics.GPU_POWER, 1),
    (re.compile(r"/ +(\d+)W"), metrics.GPU_POWER_LIMIT, 1),
    (re.compile(r"(\d+)Mi?B +/"), metrics.GPU_MEMORY_USED, MEBIBYTE),
    (re.compile(r"/ +(\d+)Mi?B"), metrics.GPU_MEMORY_SIZE, MEBIBYTE),
    (re.compile(r"\| +(\d+)% [^|]*$"), metrics.GPU_UTILIZATION, 0.01),
)


class SmiTable(CounterReader):
    name = "nvidia-smi tables"
    signature = "| NVIDIA-SMI "

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._time: float | None = None
        self._is_new = False
        self._gpu: tuple[str, str] | None = None

    def read(self, block: str) -> None:
        if self._is_new or self._gpu or self.signature in block or " Default |" in block:
            super().read(block)

    @on(r"\| NVIDIA-SMI ")
    def _table(self, found: Match) -> None:
        start = found.start()
        earlier = self.context.earlier[-1][-500:] if self.context.earlier and start < 500 else ""
        text = earlier + found.string[max(start - 500, 0) : start]
        lines = [line for line in text.split("\n")[-5:-1] if ":" in line]
        self._time = self.clock.read(lines[-1]) if lines else None
        self._is_new = True
        self.refusal_reason = "it holds one table from nvidia-smi, and no steps"

    @on(r"\| {1,3}(\d\d?)  (\S[^|\n]{0,60}?) +(?:On|Off|TCC|WDDM|MCDM) *\| +\w+:\w\w:", ".0 ")
    def _names_gpu(self, found: Match) -> None:
        self._gpu = found[1], found[2]

    @on(r"\|( ?(?:N/A|ERR!| *\d+%) +(?:\d+C|N/A|ERR!) [^|\n]{1,60}\|[^|\n]{1,40}\|[^|\n]{1,40})\|")
    def _figures(self, found: Match) -> None:
        if self._gpu is None:
            return
        (gpu, model), self._gpu = self._gpu, None
        if self._is_new or not self.capture.samples:
            self.sample(self._time)
            self._is_new = False
        self.capture.gpu(gpu, model)
        for pattern, metric, scale in VALUES:
            if value := pattern.search(found[1]):
                self.capture.gpu_gauge(gpu, metric, int(value[1]) * scale)

    @property
    def has_records(self) -> bool:
        return self.capture.samples > 1  # Many a job prints one as it starts.
