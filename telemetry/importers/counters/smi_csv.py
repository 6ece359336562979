"""`nvidia-smi --query-gpu=... --format=csv`, in a loop of its own or a script's.

timestamp, index, utilization.gpu [%], memory.used [MiB]
2025/12/09 22:56:37.233, 0, 3 %, 8083 MiB
"""

import re

from collectors import metrics
from telemetry.importers import cells
from telemetry.importers.capture import MEBIBYTE
from telemetry.importers.context import Context
from telemetry.importers.reader import CounterReader

SM, MEMORY = {"clock": "sm"}, {"clock": "memory"}
FIELDS = {
    name: (metric, scale, labels)
    for names, metric, scale, labels in (
        ("utilization.gpu", metrics.GPU_UTILIZATION, 0.01, {}),
        ("memory.used", metrics.GPU_MEMORY_USED, MEBIBYTE, {}),
        ("memory.total", metrics.GPU_MEMORY_SIZE, MEBIBYTE, {}),
        ("power.draw power.draw.average power.draw.instant", metrics.GPU_POWER, 1, {}),
        ("power.limit enforced.power.limit", metrics.GPU_POWER_LIMIT, 1, {}),
        ("temperature.gpu", metrics.GPU_TEMPERATURE, 1, {}),
        ("clocks.sm clocks.current.sm", metrics.GPU_CLOCK, 1e6, SM),
        ("clocks.mem clocks.current.memory", metrics.GPU_CLOCK, 1e6, MEMORY),
        ("clocks.max.sm", metrics.GPU_CLOCK_LIMIT, 1e6, SM),
    )
    for name in names.split()
}
IDENTITIES = ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id", "serial")
FIELD = re.compile("|".join(map(re.escape, FIELDS)), re.I)
VALUE = re.compile(r"([\d.,]+) ?(%|MiB|W|MHz)?|\[?(N/A|Not Supported|Unknown Error)\]?|")
BARE_ROW = re.compile(r"\d{4}/\d\d/\d\d [\d:.]{12}, .*\b(NVIDIA|Tesla|GeForce|Quadro|\d MiB|\d %)")
DATE = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{4}|\d{4}[/-]\d\d[/-]\d\d")
TIME_LINE = re.compile(r"[^,|]{0,40}\d:\d\d[^,|]{0,30}")
LINES_TO_HEADING = 200
SAME_SAMPLE_SECONDS = 0.09  # GPUs are read one after another, and a loop is no quicker than this.
MAX_GPUS = 64


class SmiCsv(CounterReader):
    name = "nvidia-smi CSV"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        given = [name for name in context.columns if "=" not in name]
        self._heading = given if any(name in FIELDS for name in given) else []
        self._delimiter = "," if not self._heading else ""
        self._lines = 0
        self._is_in_script = False  # Then a heading comes before each sample.
        self._has_time_lines = False
        self._indexes: dict[str, str] = {}
        self._seen: set[str] | None = None  # The GPUs of this sample. None before its first row.
        self._row_time = 0.0
        self._date = ""
        self._time: float | None = None  # From a line between the rows.

    def read(self, block: str) -> None:
        if not self._lines:
            head = block.split("\n", LINES_TO_HEADING)[:LINES_TO_HEADING]
            self._is_in_script = sum("--" not in s and bool(FIELD.search(s)) for s in head) > 1
            self._has_time_lines = sum(bool(TIME_LINE.fullmatch(line)) for line in head) > 1
        for line in block.split("\n"):
            self._lines += 1
            if not self._heading and self._lines > LINES_TO_HEADING:
                return
            try:
                self._line(line[:4000])
            except ValueError:
                self.damaged += 1

    def _line(self, line: str) -> None:
        if FIELD.search(line):
            delimiter = cells.delimiter_of(line)
            names = [name.split(" [")[0].lower() for name in cells.split(line, delimiter)]
            if "--" not in line and any(name in FIELDS for name in names):
                self._heading, self._delimiter, self._seen = names, delimiter, None
                self.refusal_reason = "it has nvidia-smi's heading, but no row"
            return
        if not self._heading and BARE_ROW.match(line):
            self._guess_heading(line)
        self._delimiter = self._delimiter or cells.delimiter_of(line)
        row = cells.split(line, self._delimiter)
        while len(row) > len(self._heading) and not row[-1]:
            row.pop()
        if any(row) and len(row) == len(self._heading) and (len(row) > 1 or VALUE.fullmatch(line)):
            self._row(dict(zip(self._heading, row, strict=True)))
        elif len(row) > 2 and self._heading:
            raise ValueError(line)
        elif self._has_time_lines and (time := self.clock.cell(f"{self._date} {line}")):
            self._time, self._date, self._seen = time, "", None
        elif found := DATE.search(line):  # Windows prints the date and the time apart.
            self._date = found[0]

    def _guess_heading(self, line: str) -> None:
        row = cells.split(line, ",")[1:]
        names = ("name" if re.match(r"NVIDIA|Tesla|GeForce|Quadro", cell) else "" for cell in row)
        self._heading = ["timestamp", *names]
        self.capture.notes[
            "It has no heading, so none of its figures is used. Give the list that followed "
            "--query-gpu= as --columns."
        ] = None

    def _row(self, row: dict[str, str]) -> None:
        values = {name: VALUE.fullmatch(cell) for name, cell in row.items() if name in FIELDS}
        if values and not any(values.values()):
            raise ValueError(row)
        self.damaged += not all(values.values())
        time = self._time
        if "timestamp" in row and (time := self.clock.cell(row["timestamp"])) is None:
            raise ValueError(row)
        identity = next((row[name] for name in IDENTITIES if name in row), None)
        if identity == "" and self._seen and len(self.capture.models) == 1:  # Torn off.
            (identity,) = self._seen
        elif identity is not None and "index" in row:
            identity = str(cells.whole_number(identity))
        elif identity is not None:
            identity = self._indexes.setdefault(identity, str(len(self._indexes)))
        if self._seen is None or self._starts_sample(identity, time, "timestamp" in row):
            self.sample(time)
            self._seen = set()
        self._row_time = time or 0.0
        gpu = identity or str(len(self._seen))
        self._seen.add(gpu)
        self.capture.gpu(gpu, row.get("name") or row.get("gpu_name", ""))
        for name, found in values.items():
            if found and found[1]:
                metric, scale, labels = FIELDS[name]
                value = cells.number(found[1], self._delimiter == ";" and scale == 1)
                self.capture.gpu_gauge(gpu, metric, value * scale, **labels)

    def _starts_sample(self, identity: str | None, time: float | None, is_stamped: bool) -> bool:
        assert self._seen is not None
        if identity is not None:
            return identity in self._seen
        if is_stamped and time:
            return abs(time - self._row_time) > SAME_SAMPLE_SECONDS or len(self._seen) >= MAX_GPUS
        if self._is_in_script or self._time:
            return len(self._seen) >= MAX_GPUS
        self.capture.notes["Its rows name no GPU and no time, so all are taken as one GPU's."] = (
            None
        )
        return True
