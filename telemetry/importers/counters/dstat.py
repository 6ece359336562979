"""What dstat, pcp-dstat and dool write with `--output`, or print on the screen.

"system","total cpu usage",,,,,"net/total",        ----system---- -net/total-
"time","usr","sys","idl","wai","stl","recv","send"      time     | recv  send
10-02 08:00:00,20,5,75,0,0,117578651,117932611     10-02 08:00:00| 112M  112M
"""

import re
from datetime import datetime
from itertools import pairwise

from collectors import metrics
from collectors.metrics import RECEIVE, TRANSMIT, Series
from telemetry.importers import cells, clock
from telemetry.importers.capture import series_of
from telemetry.importers.context import Context
from telemetry.importers.counters.devices import STACKED_DISK
from telemetry.importers.counters.rate_table import (
    RateTable,
    check_size,
    cpu_values,
    fill_capture,
)
from telemetry.importers.reader import CounterReader

KIBIBYTE = 1024
MAX_CHARACTERS_TO_HEADING = 1 << 14
GROUP = re.compile(r"total[ -](?:cpu[ -])?usage|\b(?:net|dsk)/\w", re.I)
COLUMN = re.compile(r"\b(?:idl|recv|writ)\b", re.I)
VERSION = re.compile(r'"?(pcp-dstat|dstat|dool) (\d+)\.(\d+)\S* CSV', re.I)
DATE = re.compile(r"(\d\d?) ([A-Za-z]{3}) (\d{4}) \d\d:\d\d:\d\d ?([A-Z]*|[+-]\d+)(?!\S)")
TIME = re.compile(r"(?:(\d\d)-(\d\d)|([A-Za-z]{3})-(\d\d)) (\d\d):(\d\d):(\d\d)(?:\.\d+)?")
# Between the column names of two groups. dool sets its devices apart only by spaces.
SCREEN_SEPARATOR = re.compile(r"[|│┊:]|(?<=send) +(?=recv)|(?<=writ) +(?=read)")
SCREEN_NUMBER = re.compile(r"([\d.]+)([kMGTP]?)([Bb]?)")
TOTAL = "net-total"  # The name of the link that stands for all interfaces.
WAITING_MODES = {"idl": "idle", "wai": "iowait", "stl": "steal"}
DIRECTIONS = {"recv": RECEIVE, "send": TRANSMIT}
OPERATIONS = {"read": "read", "writ": "write"}
FIRST_DOOL_IN_BITS = (1, 3)


class Dstat(CounterReader):
    name = "dstat"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_seen = False
        self._tables: list[RateTable] = []
        self._titles = ""  # The upper of the two lines of a heading, until the lower comes.
        self._columns: list[tuple[str, str]] = []  # Each one's group and name.
        self._delimiter: str | None = None  # None for the screen.
        self._program, self._version = "dstat", (0, 0)
        self._is_in_bits = False
        self._started: datetime | None = None  # As the preamble gives it, with no zone.
        self._zone = context.zone
        self._rows = 0
        self._is_first_row = True

    @property
    def has_records(self) -> bool:
        return self.capture.samples > 0 or any(table.values for table in self._tables)

    def read(self, block: str) -> None:
        if not self._is_seen and (self.context.earlier or not has_heading(block)):
            return
        self._is_seen = True
        if "┄" in block:  # dool's frame.
            block, self._program = block.replace("┄", "-").replace("┬", " "), "dool"
        if not self._columns:  # A CSV's preamble overrules this.
            self._is_in_bits = _shows_bits(block, self._program)
        for line in block.split("\n"):
            try:
                if line.strip(cells.DELIMITERS + ' "'):
                    self._line(line)
            except (ValueError, ArithmeticError):
                self.damaged += 1
        check_size(self._tables)

    def _line(self, line: str) -> None:
        titles, self._titles = self._titles, ""
        if titles and COLUMN.search(line):
            self._heading(titles.lower(), line.lower())
        elif found := VERSION.match(line):
            self._program, self._version = found[1].lower(), (int(found[2]), int(found[3]))
        elif re.match(r'"?(Author|Host|Cmdline):', line):
            self._preamble(cells.split(line, cells.delimiter_of(line)))
        elif GROUP.search(line):
            self._titles = line
        elif self._columns and re.search(r"\d", line):
            self._row(line)

    def _preamble(self, row: list[str]) -> None:
        if row[0] == "Host:" and len(row) > 1:
            self.capture.host = row[1][:200] or None
        elif row[0] == "Cmdline:":
            self._is_first_row, line = True, " ".join(row)
            if found := DATE.search(line):
                month = clock.MONTHS.index(found[2].lower()) + 1
                self._started = datetime(int(found[3]), month, int(found[1]))
                self._zone = clock.fixed_zone(found[4]) or self.context.zone
            is_dool = self._program == "dool" and self._version >= FIRST_DOOL_IN_BITS
            self._is_in_bits = is_dool and "--bytes" not in line

    def _heading(self, titles: str, names: str) -> None:
        if titles.lstrip().startswith("-") or re.search("-{2}|- -", titles):
            self._delimiter = None
            groups = (title.strip("-") for title in titles.split())
            parts = SCREEN_SEPARATOR.split(names.rstrip(" >"))
            pairs = zip(groups, parts, strict=True)
            self._columns = [(group, name) for group, part in pairs for name in part.split()]
        else:
            self._delimiter = delimiter = cells.delimiter_of(names)
            self._is_in_bits &= self._version >= FIRST_DOOL_IN_BITS
            self._columns, group = [], ""
            above = iter(cells.split(titles, delimiter))
            for name in filter(None, cells.split(names, delimiter)):
                group = next(above, "") or group
                self._columns.append((group, name.rpartition(":")[2]))
        self.refusal_reason = "it has dstat's heading, but too few rows with the same columns"

    def _row(self, line: str) -> None:
        row = self._cells(line)
        time = self._time(row)
        if self._is_first_row:
            self._is_first_row = False
            self._tables.append(RateTable())
            if self._program != "pcp-dstat":
                return  # It holds the means since the node started.
        if all(cell for (_, name), cell in row.items() if name in ("idl", "recv", "read")):
            self._tables[-1].add(time, self._values(row))
        elif self._tables[-1].times:  # Only pcp-dstat's first row has no rates.
            raise ValueError(line)

    def _cells(self, line: str) -> dict[tuple[str, str], str]:
        if self._delimiter:
            found = cells.split(line, self._delimiter)
            found = found if any(found[len(self._columns) :]) else found[: len(self._columns)]
        else:
            line = re.sub(r"\s*(missed \d+ ticks?|\^C|>)\s*$", "", line)
            line = TIME.sub(lambda time: time[0].replace(" ", "_").replace(":", "~"), line)
            words = re.sub(r"[|│┊:]", " ", line).split()
            found = [word.replace("_", " ").replace("~", ":") for word in words]
            if self._is_first_row and len(found) < 2:
                found += [""] * (len(self._columns) - len(found))
        if len(found) != len(self._columns):
            self._rows += 1
            raise ValueError(line)
        return dict(zip(self._columns, found, strict=True))

    def _time(self, row: dict[tuple[str, str], str]) -> float:
        """Returns a row's time, or its number if the file has no clock."""
        self._rows += 1
        stamps = {name: cell for (_, name), cell in row.items() if name in ("epoch", "time")}
        if not stamps:
            return float(self._rows)
        if "epoch" in stamps:
            if not clock.EARLIEST < (epoch := cells.number(stamps["epoch"], True)) < clock.LATEST:
                raise ValueError(epoch)
            self.capture.clock = clock.ZONED
            return epoch
        if found := TIME.fullmatch(stamps["time"]):
            return self._time_without_year(found)
        if (time := self.clock.cell(stamps["time"])) is None:  # DSTAT_TIMEFMT sets another form.
            raise ValueError(stamps)
        self.capture.clock = self.clock.kind
        return time

    def _time_without_year(self, found: re.Match[str]) -> float:
        """Takes the year from the preamble, or else from when the file last changed."""
        month = int(found[2] or clock.MONTHS.index(found[3].lower()) + 1)
        day, hour, minute, second = int(found[1] or found[4]), *map(int, found.group(5, 6, 7))
        if self._started:
            year = self._started.year + (month < self._started.month)
            self.capture.clock = clock.LOCAL if self._zone is self.context.zone else clock.ZONED
        else:
            written = datetime.fromtimestamp(self.context.written + clock.DAY)
            year = written.year - ((month, day) > (written.month, written.day))
            self.capture.clock = clock.NO_YEAR
        return datetime(year, month, day, hour, minute, second, 0, self._zone).timestamp()

    def _values(self, row: dict[tuple[str, str], str]) -> dict[Series, float]:
        values: dict[Series, float] = {}
        modes: dict[str, float] = {}
        for (group, name), cell in row.items():
            kind, _, device = group.partition("/")
            if kind.startswith("total") and (group, "idl") in row:
                mode = WAITING_MODES.get(name, "busy")
                modes[mode] = modes.get(mode, 0.0) + cells.number(cell, True) / 100
            elif kind == "net" and name in DIRECTIONS:
                link = TOTAL if device == "total" else device
                series = series_of(metrics.LINK_BYTES, link=link, direction=DIRECTIONS[name])
                values[series] = self._bytes(cell)
            elif kind == "dsk" and name in OPERATIONS and not STACKED_DISK.fullmatch(device):
                unit = KIBIBYTE if self._program == "pcp-dstat" and self._delimiter else 1
                series = series_of(metrics.DISK_BYTES, disk=device, operation=OPERATIONS[name])
                values[series] = self._bytes(cell) * unit
            elif name == "util" and not STACKED_DISK.fullmatch(group):
                series = series_of(metrics.DISK_BUSY_SECONDS, disk=group)
                values[series] = min(cells.number(cell, True) / 100, 1.0)
        return values | (cpu_values(modes) if modes else {})

    def _bytes(self, cell: str) -> float:
        if self._delimiter:
            return cells.number(cell, self._delimiter != ",") / (8 if self._is_in_bits else 1)
        if not (found := SCREEN_NUMBER.fullmatch(cell)):
            raise ValueError(cell)
        power = " kMGTP".index(found[2] or " ")
        is_in_bits = found[3] == "b" or (self._is_in_bits and not found[3])
        return float(float(found[1]) * (1000**power / 8 if is_in_bits else KIBIBYTE**power))

    def finish(self) -> None:
        for table in self._tables:
            _drop_total_or_parts(table, metrics.LINK_BYTES, "link", TOTAL)
            _drop_total_or_parts(table, metrics.DISK_BYTES, "disk", "total")
        if self._is_in_bits:
            self.capture.notes["Its rates are read as bits, which is dool's default."] = None
        self.damaged += fill_capture(self.capture, self._tables)
        self._tables = []


def has_heading(block: str) -> bool:
    """Returns whether a line of groups near the start has dstat's column names beneath it."""
    text = block[:MAX_CHARACTERS_TO_HEADING].replace("┄", "-")
    lines = [line for line in text.split("\n") if line.strip(cells.DELIMITERS + ' "')]
    return any(GROUP.search(upper) and COLUMN.search(lower) for upper, lower in pairwise(lines))


def _shows_bits(screen: str, program: str) -> bool:
    """Returns whether the screen's rates are in bits, which only its small numbers show."""
    if re.search(r"\d[kMGT]?b[ |│┊:\n]", screen):
        return True
    is_dool = program == "dool" or bool(re.search(r"[A-Z][a-z]{2}-\d\d \d\d:", screen))
    return is_dool and not re.search(r"\d[kMGT]?B[ |│┊:\n]", screen)


def _drop_total_or_parts(table: RateTable, metric: metrics.Metric, label: str, total: str) -> None:
    """Keeps the single devices if they have most of the total's bytes, and else only the total."""
    devices = {s: dict(s.labels)[label] for s in table.values if s.name == metric.name}
    totals = [series for series, device in devices.items() if device == total]
    parts = [series for series, device in devices.items() if device not in (total, "lo")]
    if totals and parts:
        in_parts, in_total = (sum(sum(table.values[s][1::2]) for s in x) for x in (parts, totals))
        for series in totals if 2 * in_parts >= in_total else parts:
            del table.values[series]
