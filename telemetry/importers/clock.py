"""Reads the times that logs print, which often lack a zone, a year or the whole date."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Any

from collectors.probe.faults import suppress
from telemetry.importers.cells import number
from telemetry.importers.text import RefusedError

# How much a file says about when it was written.
ZONED, LOCAL, NO_YEAR, NO_DATE = "zoned", "local", "no-year", "no-date"
NEARBY = "nearby"  # Its steps have lengths, and a line before them has a time.
NONE = "none"

DAY = 86_400
EARLIEST, LATEST = 1e8, 1e10
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?P<month>{'|'.join(MONTHS)})[a-z]*"
TIME = re.compile(r"(?<![\da-zA-SU-Z])(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)(?!\d)")
OTHER_TIMES = re.compile(r"\[(\d\d)d(\d\d)h(\d\d)m(\d\d)s\]|(?<![\w.])(1\d{9}(?:\.\d+)?)(?!\w)")
DATES = [
    re.compile(rf"(?<!\d){form}(?:T|[ ,_-]+| at )$", re.I)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4}|\d\d)",
        r"(?P<one>\d\d?)[-/](?P<other>\d\d?)[-/](?P<year>\d{4}|\d\d)",
        rf"(?P<day>\d\d?)[ -]{_MONTH}[ -](?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH} +(?P<day>\d\d?)(?:,? (?P<year>\d{{4}}))?",
        r"(?:[IWEF]|(?=\d\d[-/]))(?P<month>[01]\d)[-/]?(?P<day>\d\d)",
    )
]
AFTER = re.compile(
    r"\s?(?P<half>[AP]M)?\s?(?P<zone>(?:Z|UTC|GMT)(?![\w+-])|[+-][01]\d:?[0-5]\d\b)?"
    r"(?:[A-Z]{3,4})?(?: ?(?P<year>20\d\d)\b)?",
    re.I,
)
SECONDS = re.compile(r":\d\d:\d\d")
DATED_LINE = re.compile(
    r".{0,100}?(?:20\d\d[-/]\d\d[-/]\d\d[ T]|[a-z]{2} [A-Z][a-z]{2} [ \d]\d )\d\d"
)
MAX_TIMES_TRIED = 200
SPREADSHEET_DAYS = (30_000, 80_000)


def fixed_zone(text: str) -> tzinfo | None:
    """Parses `Z`, `UTC`, `+02:00`, `-0500` or `UTC+2`. Returns None for anything else."""
    found = re.fullmatch(r"(?:Z|UTC|GMT)?(?:([+-])(\d\d?):?([0-5]\d)?)?", text.upper())
    if not found or not text or int(found[2] or 0) > 14:
        return None
    offset = timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
    return timezone(-offset if found[1] == "-" else offset)


class TimestampParser:
    """Parses the successive timestamps of one file.

    A missing date or year is taken from `written`, the file's last change. `kind` says how complete
    the last timestamp was.
    """

    def __init__(self, zone: tzinfo | None, written: float) -> None:
        self.kind = NONE
        self._zone = zone
        self._today = datetime.fromtimestamp(written, zone).date()
        self._key, self._minute = "", 0.0
        self._hour: int | None = None
        self._day_of_month: int | None = None
        self._is_day_first: bool | None = None
        # Of the last date, by whether its day is first.
        self._interpretations: dict[bool, date] = {}

    def read(self, text: str) -> float | None:
        """Returns the first time in this text in Unix seconds, or None."""
        if found := TIME.search(text):
            end = found.end()
            key = text[: found.end(2)] + text[end : end + 12]
            if key != self._key:
                before, hour, minute = text[: found.start()][-40:], int(found[1]), int(found[2])
                try:
                    self._minute = self._start_of(before, hour, minute, text[end : end + 20])
                except (ValueError, OverflowError):
                    return None
                self._key = key
            return self._minute + float(found[3].replace(",", "."))
        if found := OTHER_TIMES.search(text):
            if found[5]:
                self.kind = ZONED
                return float(found[5])
            day, hour, minute, second = map(int, found.groups()[:4])
            if self._day_of_month not in (None, day):
                self._today += timedelta(max(day - (self._day_of_month or 0), 1))
            self._day_of_month, self._hour = day, None
            with suppress(ValueError, OverflowError):
                return self._start_of("", hour, minute, "") + second
        return None

    def cell(self, text: str) -> float | None:
        """Parses a table cell that holds a time, perhaps without its seconds."""
        if re.fullmatch(r"\d\d:\d\d[.,]\d", text):  # How Excel shows fractions of a second.
            raise RefusedError(
                f"a spreadsheet has cut its times down to minutes and seconds, as in {text}. Use "
                "the original, or format that column as yyyy-mm-dd hh:mm:ss.000 and save it again"
            )
        whole = re.sub(r"(?<![\d:+])(\d\d?:\d\d)(?![\d:])", r"\1:00", text, count=1)
        return self.read(text if TIME.search(text) else whole)

    def any_cell(self, cell: Any, has_decimal_comma: bool = False) -> float | None:
        """Parses a cell that holds a date and time, a Unix time or a spreadsheet's date."""
        try:
            value = number(cell, has_decimal_comma)
        except ValueError:
            return self.cell(str(cell))
        if isinstance(cell, str) and "E" in cell and re.fullmatch(r"\d[.,]\d{1,6}E\+\d+", cell):
            raise RefusedError(
                f"a spreadsheet has rounded its times to {cell}. Format that column as a "
                "number, and save it again"
            )
        if SPREADSHEET_DAYS[0] < value < SPREADSHEET_DAYS[1]:
            return self.read(spreadsheet_time(value))
        self.kind = ZONED
        while LATEST < value < LATEST * 1e9:  # Milli-, micro- or nanoseconds.
            value /= 1000
        return value if 1e9 < value < LATEST else None

    def _start_of(self, before: str, hour: int, minute: int, following: str) -> float:
        """Returns the Unix time of a minute, given the text before and after its time of day."""
        after = AFTER.match(following)
        assert after
        if after["half"]:
            hour = hour % 12 + 12 * (after["half"].upper() == "PM")
        zone = fixed_zone(after["zone"] or "")
        day, kind = self._date(before, after["year"])
        if kind == NO_DATE:
            if re.search(r"(eta|remain\w*|left|elapsed)\W*$|<$", before, re.I):
                raise ValueError(before)
            if self._hour is not None and abs(hour - self._hour) > 20:
                day += timedelta(1 if hour < self._hour else -1)  # Ranks straddle midnight.
            elif self._hour is not None and hour < self._hour - 1:
                day += timedelta(1)
        moment = datetime(day.year, day.month, day.day, hour, minute, tzinfo=zone or self._zone)
        if not EARLIEST < (seconds := moment.timestamp()) < LATEST:
            raise ValueError(before)
        self._today, self._hour = day, hour
        self.kind = ZONED if zone and kind == LOCAL else kind
        return seconds

    def _date(self, before: str, later_year: str | None) -> tuple[date, str]:
        """Returns the date with which the text ends, and how complete it is."""
        found = next(filter(None, (form.search(before) for form in DATES)), None)
        if found is None:
            return self._today, NO_DATE
        parts = found.groupdict()
        if "one" in parts:
            one, other = int(parts["one"]), int(parts["other"])
            if self.kind == NONE and max(one, other) > 12:
                self._is_day_first = one > 12
            if self._is_day_first is None:
                return self._ambiguous_date(int(parts["year"]), one, other), NO_DATE
            day, month = (one, other) if self._is_day_first else (other, one)
        else:
            name, day = parts["month"].lower(), int(parts["day"])
            month = MONTHS.index(name) + 1 if name in MONTHS else int(name)
        if year := parts.get("year") or (later_year if parts["month"].isalpha() else None):
            return date(int(year) + 2000 * (len(year) == 2), month, day), LOCAL
        today = self._today
        if self.kind == NONE:
            shift = -((month, day) > (today.month, today.day + 1))
        else:
            shift = round((today.month - month) / 12)
        return date(today.year + shift, month, day), NO_YEAR

    def _ambiguous_date(self, year: int, one: int, other: int) -> date:
        """Resolves a date such as 01/02/2024, which may have its day or its month first.

        The result is relative: the previous date, advanced by the smaller of the two possible gaps.
        """
        earlier, self._interpretations, self._hour = self._interpretations, {}, None
        for is_day_first, (day, month) in ((True, (one, other)), (False, (other, one))):
            with suppress(ValueError):
                self._interpretations[is_day_first] = date(year, month, day)
        gaps = (now - earlier[way] for way, now in self._interpretations.items() if way in earlier)
        return self._today + min(gaps, key=abs, default=timedelta())


def dated_times(text: str, zone: tzinfo | None, is_reversed: bool = False) -> Iterator[float]:
    """Yields the times of the lines that have a full date near their start."""
    places = [found.start() for found in SECONDS.finditer(text)]
    for place in (places[::-1] if is_reversed else places)[:MAX_TIMES_TRIED]:
        start = text.rfind("\n", 0, place) + 1
        if DATED_LINE.fullmatch(text, start, place):
            clock = TimestampParser(zone, EARLIEST)
            if (time := clock.read(text[start : place + 30])) and clock.kind in (LOCAL, ZONED):
                yield time


def spreadsheet_time(days: float) -> str:
    """Formats a spreadsheet's numeric date, which counts days since the end of 1899."""
    return f"{datetime(1899, 12, 30, tzinfo=UTC) + timedelta(days):%Y-%m-%d %H:%M:%S.%f}"
