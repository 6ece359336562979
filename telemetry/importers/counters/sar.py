"""sysstat's reports, as `sar` prints them in any locale, or as `sadf -d` does.

08:00:00 AM     IFACE   rxpck/s   txpck/s    rxkB/s    txkB/s
08:00:01 AM      eth0  80000.00  80000.00 113942.46 114727.55
"""

import re
from datetime import date, datetime

from collectors import metrics
from collectors.probe.faults import suppress
from telemetry.importers import cells, clock
from telemetry.importers.capture import series_of
from telemetry.importers.context import Context
from telemetry.importers.counters import sar_columns
from telemetry.importers.counters.rate_table import RateTable, check_size, fill_capture
from telemetry.importers.reader import CounterReader
from telemetry.importers.text import RefusedError

SIGNS = re.compile(r"%(?:idle|memused|util|ifutil)|rxpck/s", re.I)
BANNER = re.compile(
    r"Linux \S+ \((?P<host>[^\s)]{1,200})\)\s+(?P<date>\d+\D{1,3}\d+\D{1,3}\d+)"
    r"(?:.*\((?P<cpus>\d{1,5}) CPU\))?"
)
AFTERNOON = ("PM", "P.M.", "下午", "午後", "오후")
_HALF = rf"(?i:{'|'.join(map(re.escape, (*AFTERNOON, 'AM', 'A.M.', '上午', '午前', '오전')))})"
TIMED_LINE = re.compile(
    rf"\s*({_HALF})? ?(\d\d?)[:.时時시] ?(\d\d)[:.分분] ?(\d\d)[秒초]?(?: ?({_HALF}))?\s+(\S.*)"
)
ZONE_NAME = re.compile(r"(?!CPU|DEV|IFACE)[A-Z]{3,5}|[+-]\d{2,4}")
SADF_HEADING = re.compile(r'"?# ?hostname"?\s*([;,\t|])', re.I)
SADF_FIXED_COLUMNS = 3  # Host, interval and time.
BINARY_MAGIC = (b"\x96\xd5", b"\xd5\x96")
BINARY_ADVICE = (
    "it is sar's binary file. Save it as text with `sadf -d FILE -- -u -P ALL -r -d -n DEV > "
    "sar.txt`, on the machine that wrote it, and import that"
)


def has_heading(block: str) -> bool:
    return bool(SIGNS.search(block))


class Sar(CounterReader):
    name = "sar"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_seen = False
        self._tables: list[RateTable] = []
        self._open_tables: dict[tuple[str, ...], RateTable] = {}  # Since the last restart.
        self._heading: list[str] = []
        self._report: tuple[str, ...] | None = None
        self._useful_heading: list[str] = []
        self._delimiter: str | None = None  # Of sadf's output.
        self._cpus, self._cores = 0, set[str]()
        self._busiest: tuple[float, float, float] | None = None  # Time, user and kernel share.
        self._printed_date: str | None = None
        self._day: date | None = None
        self._first_time: float | None = None

    @property
    def has_records(self) -> bool:
        return self.capture.samples > 0 or any(table.values for table in self._tables)

    def read(self, block: str) -> None:
        if not self._is_seen and (self.context.earlier or not has_heading(block)):
            return
        self._is_seen = True
        for line in block.split("\n"):
            try:
                self._line(line)
            except (ValueError, ArithmeticError):
                self.damaged += 1
        check_size(self._tables)

    def _line(self, line: str) -> None:
        if "LINUX" in line and "RESTART" in line:
            self._restart()
        elif found := SADF_HEADING.match(line):
            self._sadf_heading(line, found[1])
        elif self._delimiter:
            self._sadf_row(line, self._delimiter)
        elif found := TIMED_LINE.match(line):
            self._timed_line(found)
        elif found := BANNER.search(line):
            self._banner(found)
        elif self._report and re.match(r"\s*\S*\d.*\d%?\s*$", line):  # Not a row of averages.
            raise ValueError(line)

    def _restart(self) -> None:
        self._end_busiest()
        self._open_tables = {}

    def _banner(self, found: re.Match[str]) -> None:
        self._check_host(found["host"])
        self._restart()
        self._cpus = int(found["cpus"] or 0)
        self._printed_date, self._day, self._first_time = found["date"], None, None

    def _check_host(self, host: str) -> None:
        if self.capture.host not in (None, host):
            raise RefusedError(
                f"it has reports from both {self.capture.host} and {host}. Give each node a file"
            )
        self.capture.host = host

    def _timed_line(self, found: re.Match[str]) -> None:
        half, words = found[1] or found[5], found[6].split()
        hour, minute, second = map(int, found.group(2, 3, 4))
        if half:
            hour = hour % 12 + 12 * (half.upper() in AFTERNOON)
        if len(words) > 1 and ZONE_NAME.fullmatch(words[0]) and len(words) != len(self._heading):
            words = words[1:]
        if self._day is None:
            self._day = self._date(is_twelve_hour=bool(found[5]))
        day = self._day
        time = datetime(day.year, day.month, day.day, hour, minute, second, 0, self.context.zone)
        seconds = time.timestamp()
        self._first_time = self._first_time or seconds
        if any(word[0].isdigit() for word in words):
            self._row(seconds, words)
        else:
            self._set_heading([word.lower() for word in words])

    def _date(self, is_twelve_hour: bool) -> date:
        """Returns the banner's date. Where day and month could be either, it says which it took."""
        written = datetime.fromtimestamp(self.context.written, self.context.zone).date()
        days = []
        if self._printed_date:
            one, two, three = map(int, re.findall(r"\d+", self._printed_date))
            year = three + 2000 * (three < 100)
            orders = [(one, two, three)] if one > 31 else [(year, one, two), (year, two, one)]
            for order in orders[-1:] if "." in self._printed_date else orders:
                with suppress(ValueError, OverflowError):
                    days += [date(*order)] if 1980 < order[0] < 2200 else []
        self.capture.clock = clock.LOCAL if days else clock.NO_DATE
        if len(set(days)) < 2 or is_twelve_hour:  # That clock goes with the month first.
            return days[0] if days else written
        day = min(days, key=lambda each: ((each - written).days > 1, abs(each - written)))
        note = f"Its date, {self._printed_date}, is read as {day}; --start sets another."
        self.capture.notes[note] = None
        return day

    def _set_heading(self, heading: list[str]) -> None:
        self._heading, self._report = heading, sar_columns.report_of(heading)
        if self._report:
            self._useful_heading = heading
            self.refusal_reason = "it has sar's headings, but no row with a time"

    def _sadf_heading(self, line: str, delimiter: str) -> None:
        if "[...]" in line:
            raise RefusedError("sadf wrote it with -h. Save it again without that flag")
        self._delimiter = delimiter
        names = cells.split(line.lower(), delimiter)[SADF_FIXED_COLUMNS:]
        self._set_heading(list(filter(None, names)))

    def _sadf_row(self, line: str, delimiter: str) -> None:
        row = cells.split(line, delimiter)
        if (
            not self._report
            or not re.search(r"\d", line)
            or (len(row) > 3 and row[3].startswith("COM "))
        ):
            return
        host, _, stamp, *words = row
        if (time := self.clock.cell(stamp)) is None:
            raise ValueError(line)
        self.capture.clock = self.clock.kind
        self.capture.host = self.capture.host or host[:200]
        self._row(time, list(filter(None, words)))

    def _row(self, time: float, words: list[str]) -> None:
        if len(words) != len(self._heading):
            if not self._report and len(words) == len(self._useful_heading):
                self.damaged += 1  # What seemed to be a heading was a damaged row.
                self._set_heading(self._useful_heading)
            elif self._report:
                raise ValueError(words)
        if not self._report:
            return
        row = dict(zip(self._heading, words, strict=True))
        if self._report != sar_columns.CPU_REPORT:
            self._table(self._report).add(time, sar_columns.REPORTS[self._report](row))
        elif sar_columns.is_whole_node(row):
            self._table(self._report).add(time, sar_columns.cpus(row))
        else:
            self._core(time, row)

    def _core(self, time: float, row: sar_columns.Row) -> None:
        """Keeps the busiest core of each sample."""
        self._cores.add(str(int(row["cpu"])))
        user, kernel = sar_columns.core(row)
        if self._busiest and self._busiest[0] != time:
            self._end_busiest()
        if user + kernel < 1.1 and (not self._busiest or user + kernel > sum(self._busiest[1:])):
            self._busiest = time, user, kernel

    def _end_busiest(self) -> None:
        if self._busiest:
            (time, *shares), self._busiest = self._busiest, None
            modes = (series_of(metrics.BUSIEST_CPU_SECONDS, mode=m) for m in ("user", "kernel"))
            self._table(("core",)).add(time, dict(zip(modes, shares, strict=True)))

    def _table(self, report: tuple[str, ...]) -> RateTable:
        if report not in self._open_tables:
            table = RateTable(has_dates=bool(self._delimiter), not_before=self._first_time)
            self._open_tables[report] = table
            self._tables.append(table)
        return self._open_tables[report]

    def finish(self) -> None:
        self._end_busiest()
        cpus = self._cpus or len(self._cores) or 1
        self.damaged += fill_capture(self.capture, self._tables, cpus)
        self._tables = []
