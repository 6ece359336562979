"""nmon's files, from Linux or AIX. Each row holds the mean rates since the row before.

ZZZZ,T0002,09:39:42,08-AUG-2019
NET,T0002,192336.0,0.1,186027.0,0.1
"""

import re
from collections import defaultdict

from collectors import metrics
from collectors.metrics import DIRECTIONS, LOOPBACK, RECEIVE, TRANSMIT
from telemetry.importers import cells
from telemetry.importers.capture import MEBIBYTE, RunningMean, series_of
from telemetry.importers.context import Context
from telemetry.importers.counters.devices import STACKED_DISK, stacked_links
from telemetry.importers.reader import CounterReader, Match, on
from telemetry.importers.text import RefusedError

KIBIBYTE = 1024
MAX_PENDING_ROWS = 500_000
LINK = re.compile(r"(.+)-(read|write)-KB/s")
CPU_MODES = {"busy": ("User%", "Sys%"), "iowait": ("Wait%",), "idle": ("Idle%",)}
GPU_SECTIONS = {
    "GPU_UTIL": (metrics.GPU_UTILIZATION, 0.01),
    "GPU_WATTS": (metrics.GPU_POWER, 1),
    "GPU_TEMP": (metrics.GPU_TEMPERATURE, 1),
    "GPU_MEM": (metrics.GPU_MEMORY_USED, MEBIBYTE),
}
# Kernel modules of NVIDIA's, AMD's, Intel's, Amazon's, Google's and Huawei's accelerators.
GPU_DRIVERS = r"nvidia|amdgpu|habanalabs|xe|neuron|gasket|tpu\w*|vfio_pci|drv_davinci\w*"
SECTIONS = r"ZZZZ|AAA|CPU_ALL|CPU\d+|NET|MEM|DISK(?:READ|WRITE|BUSY)\d*|GPU_[A-Z]+"


class Nmon(CounterReader):
    name = "nmon"
    signature = "ZZZZ"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._headings: dict[str, list[str]] = {}
        self._tag = self._pending_rows = 0
        # A sorted file has its times last, so rows wait for them: by tag, with their delimiters.
        self._pending: dict[int, list[tuple[str, str, str]]] | None = defaultdict(list)
        self._interval = 0.0
        self._stamp: tuple[int, float | None] = 0, None
        self._cpu = RunningMean()
        self._busiest: tuple[float, float] | None = None  # This sample's user and system shares.
        self._drivers: set[str] | None = None  # None if the modules are not listed.
        self._is_windows = False  # WSL reaches a GPU with no module.
        self._links: dict[tuple[str, str], RunningMean] = defaultdict(RunningMean)

    def read(self, block: str) -> None:
        if self._headings or "AAA" in block or "CPU_ALL" in block:
            super().read("\n" + block)

    @property
    def has_records(self) -> bool:
        return bool(self._pending) or super().has_records

    @on(rf'\n"?({SECTIONS})"?([,;\t])([^\n]*)')
    def _line(self, found: Match) -> None:
        section, delimiter, text = found.groups()
        if self._pending is None or not (tag := re.match(r'"?T(\d{1,9})\b', text)):
            self._take(section, delimiter, text)
        elif section == "ZZZZ" and len(self._pending) < 2:
            self.damaged += len(self._pending)
            self._pending = None
            self._take(section, delimiter, text)
        elif self._pending_rows < MAX_PENDING_ROWS:
            self._pending_rows += 1
            self._pending[int(tag[1])].append((section, delimiter, text))
        else:
            raise RefusedError(
                f"it is sorted, and has more than {MAX_PENDING_ROWS:,} rows. Import the file as "
                "nmon wrote it"
            )

    def _take_pending(self) -> None:
        pending, self._pending = self._pending or {}, None
        for tag in sorted(pending):
            for row in sorted(pending[tag], key=lambda row: row[0] != "ZZZZ"):
                try:
                    self._take(*row)
                except (ValueError, ArithmeticError):
                    self.damaged += 1

    def _take(self, section: str, delimiter: str, text: str) -> None:
        first, *rest = cells.split(text, delimiter)
        if section == "AAA":
            self._headings.setdefault(section, [])
            if first == "host" and rest:
                self.capture.host = rest[0][:200] or None
            elif first == "interval" and rest and 0 < (interval := float(rest[0])) < 1e6:
                self._interval = self.capture.figures["interval_seconds"] = interval
        elif not re.fullmatch(r"T\d{1,9}", first):
            if section != "GPU_MEM" or "MB" in first:  # In some builds it is how busy memory is.
                self._headings[section] = rest
        elif section == "ZZZZ":
            self._stamp = int(first[1:]), self.clock.read(" ".join(rest[1::-1]))
        elif heading := self._headings.get(section):
            if len(rest) < len(list(filter(None, heading))) or any(rest[len(heading) :]):
                raise ValueError(section)  # Torn, or an interface came or went.
            row = {n: cells.number(v, True) for n, v in zip(heading, rest, strict=False) if n and v}
            self._start_sample(int(first[1:]))
            self._row(section, row)

    @on(rf'/proc/modules"?(?:[,;\t]"*({GPU_DRIVERS}) )?')
    def _module(self, found: Match) -> None:
        self._drivers = (self._drivers or set()) | ({found[1]} - {None})

    @on(r"/proc/version[^\n]*[Mm]icrosoft")
    def _windows(self, found: Match) -> None:
        self._is_windows = True

    def _start_sample(self, tag: int) -> None:
        if tag != self._tag:
            time = self._stamp[1] if self._stamp[0] == tag else None
            if time is None and self.capture.time > 1e8:  # Its ZZZZ line is torn.
                time = self.capture.time + self._interval * min(max(tag - self._tag, 1), 1000)
                self.damaged += 1
            self.sample(time)
            if tag < self._tag:  # nmon was started again, and the time between was not measured.
                self.capture.elapsed = 0.0
            self._tag, self._busiest = tag, None

    def _row(self, section: str, row: dict[str, float]) -> None:
        capture = self.capture
        if section == "CPU_ALL":
            self._cpus(row)
        elif section.startswith("CPU"):
            core = row.get("User%", 0.0) / 100, row.get("Sys%", 0.0) / 100
            self._busiest = max(self._busiest or core, core)
        elif section == "NET":
            for name, value in row.items():
                if (found := LINK.fullmatch(name)) and 0 <= value < 1e12:
                    link = LOOPBACK if found[1] == "lo0" else found[1]
                    way = RECEIVE if found[2] == "read" else TRANSMIT
                    self._links[link, way].add(value * KIBIBYTE)
                    series = series_of(metrics.LINK_BYTES, link=link, direction=way)
                    capture.rate(series, value * KIBIBYTE)
        elif section == "MEM" and "memtotal" in row:
            free = sum(row.get(name, 0.0) for name in ("memfree", "cached", "buffers"))
            capture.gauge(series_of(metrics.MEMORY_SIZE), row["memtotal"] * MEBIBYTE)
            capture.gauge(series_of(metrics.MEMORY_AVAILABLE), free * MEBIBYTE)
        elif section.startswith("DISK"):
            self._disks(section[4:].rstrip("0123456789").lower(), row)
        elif section in GPU_SECTIONS:
            metric, scale = GPU_SECTIONS[section]
            for index, value in enumerate(row.values()):
                capture.gpu_gauge(str(index), metric, value * scale)
                if metric is metrics.GPU_UTILIZATION:
                    capture.gpu(str(index))

    def _cpus(self, row: dict[str, float]) -> None:
        cpus = row.get("CPUs") or row.get("PhysicalCPUs") or 1
        for mode, columns in (CPU_MODES | {"steal": ("Steal%",)}).items():
            share = sum(row.get(name, 0.0) for name in columns) / 100
            self.capture.rate(series_of(metrics.CPU_SECONDS, mode=mode), share * cpus)
            if mode == "busy" and 0 <= share < 2:
                self._cpu.add(share)
        for mode, share in zip(("user", "kernel"), self._busiest or (), strict=False):
            self.capture.rate(series_of(metrics.BUSIEST_CPU_SECONDS, mode=mode), share)
        if self._drivers is not None and not self._is_windows:
            self.capture.gauge(series_of(metrics.GPU_DRIVERS), len(self._drivers))

    def _disks(self, kind: str, row: dict[str, float]) -> None:
        for disk, value in row.items():
            if STACKED_DISK.fullmatch(disk):
                continue
            if kind == "busy":
                self.capture.rate(series_of(metrics.DISK_BUSY_SECONDS, disk=disk), value / 100)
            else:
                series = series_of(metrics.DISK_BYTES, disk=disk, operation=kind)
                self.capture.rate(series, value * KIBIBYTE)

    def finish(self) -> None:
        self._take_pending()
        capture, links = self.capture, self._links
        if "AAA" in self._headings:
            self.refusal_reason = "nmon wrote no sample to it"
        capture.figures["mean_cpu_busy"] = self._cpu.value
        names = dict.fromkeys(link for link, _ in links if link != LOOPBACK)
        moved = {link: sum(links[link, way].total for way in DIRECTIONS) for link in names}
        for link in stacked_links(moved):
            del moved[link]
            for way in DIRECTIONS:
                capture.series.pop(series_of(metrics.LINK_BYTES, link=link, direction=way), None)
        if moved:
            busiest = capture.figures["busiest_interface"] = max(moved, key=moved.__getitem__)
            for way in DIRECTIONS:
                capture.figures[f"mean_{way}_bytes_per_second"] = links[busiest, way].value
