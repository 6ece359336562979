"""Holds rows of mean rates, as sar and dstat print them, and turns them into counters.

Such rows are checked only once all are in, because a stray time shows by its neighbours.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import fsum, isnan, nan
from statistics import median

from collectors import metrics
from collectors.metrics import DIRECTIONS, LOOPBACK, Series
from telemetry.importers import clock
from telemetry.importers.capture import MAX_SERIES, Capture, series_of
from telemetry.importers.counters.devices import stacked_links
from telemetry.importers.text import RefusedError
from telemetry.text.units import size

MAX_VALUES = 20_000_000  # They take 16 bytes each.
MAX_VALUE = 1e13  # More than any link or disk moves in a second, or any node's memory.
MAX_END_GAP = 2  # In usual intervals. A first or last row that is further out has a wrong time.
MAX_SET_BACK_SECONDS = 7200  # A time of day that falls by more than this has passed midnight.
MAX_SHARE_OF_ONE_SAMPLE = 0.04  # A mean that one sample moves by more is reported with a note.
NEGLIGIBLE_BYTES_PER_SECOND = 1e4
CPU_SUM_TOLERANCE = 0.06  # dstat's screen rounds each of up to seven modes to a whole percent.


@dataclass
class RateTable:
    """Successive samples from one start of a tool. Each holds means since the one before."""

    has_dates: bool = True  # Otherwise its times repeat each day.
    not_before: float | None = None  # The file's first time, for times that repeat each day.
    times: "array[float]" = field(default_factory=lambda: array("d"))
    # By series: pairs of a sample's number and its value.
    values: dict[Series, "array[float]"] = field(default_factory=dict)

    def add(self, time: float, values: dict[Series, float]) -> None:
        """Adds a row. Rows of one time, as for several links, make one sample."""
        if not all(0 <= value < MAX_VALUE for value in values.values()):
            raise ValueError(values)
        if not self.times or time != self.times[-1]:
            self.times.append(time)
        for series, value in values.items():
            if series in self.values or len(self.values) < MAX_SERIES:
                self.values.setdefault(series, array("d")).extend((len(self.times) - 1, value))

    def checked_times(self) -> list[float]:
        """Returns each sample's time, or NaN where it is out of line with its neighbours."""
        times, last = list(self.times), len(self.times) - 1
        if last > 2:
            gaps = [abs(self._after(one, other) - one) for one, other in pairwise(times)]
            usual = median(gaps)
            for end, gap, inner in ((0, gaps[0], gaps[1]), (last, gaps[-1], gaps[-2])):
                if gap > MAX_END_GAP * usual >= inner:
                    times[end] = nan
        before = nan
        for index, time in enumerate(times):
            since = (self.not_before or nan) if isnan(before) else before
            time = self._after(since, time)
            following = self._after(since, times[index + 1]) if index < last else nan
            if time < before or (following < time and not following < before):
                time = nan
            times[index], before = time, before if isnan(time) else time
        return times

    def _after(self, before: float, time: float) -> float:
        """Moves a time without a date to the day on which it follows `before`."""
        if self.has_dates or isnan(before):
            return time
        return before + (time - before + MAX_SET_BACK_SECONDS) % clock.DAY - MAX_SET_BACK_SECONDS


def cpu_values(modes: dict[str, float]) -> dict[Series, float]:
    """Returns the series for CPU shares by mode. Raises ValueError unless they add up to 1."""
    if not abs(sum(modes.values()) - 1) <= CPU_SUM_TOLERANCE:
        raise ValueError(modes)
    return {series_of(metrics.CPU_SECONDS, mode=mode): each for mode, each in modes.items()}


def check_size(tables: list[RateTable]) -> None:
    if sum(len(pairs) for table in tables for pairs in table.values.values()) > 2 * MAX_VALUES:
        raise RefusedError(
            f"it has more than {MAX_VALUES:,} readings. Cut it down to the time of the job"
        )


@dataclass
class _Column:
    """One series' checked samples."""

    ends: "array[float]" = field(default_factory=lambda: array("d"))
    seconds: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def amounts(self) -> Iterator[float]:
        return (value * seconds for value, seconds in zip(self.values, self.seconds, strict=True))

    @property
    def total(self) -> float:
        return fsum(self.amounts)

    @property
    def mean(self) -> float:
        return self.total / (fsum(self.seconds) or 1.0)

    def mean_without_extreme(self) -> float:
        """Returns the mean without the one sample that moves it most."""
        total, whole, mean = self.total, fsum(self.seconds), self.mean
        pairs = zip(self.amounts, self.seconds, strict=True)
        means = ((total - part) / (whole - seconds) for part, seconds in pairs if seconds < whole)
        return max(means, key=lambda each: abs(each - mean), default=mean)


def fill_capture(capture: Capture, tables: list[RateTable], cpus: int = 1) -> int:
    """Puts the tables' series and figures in a capture. Returns how many samples it left out."""
    columns, intervals, left_out = _checked_columns(tables)
    if not columns:
        return left_out
    moved: dict[str, float] = defaultdict(float)
    for series, column in columns.items():
        if series.name == metrics.LINK_BYTES.name:
            moved[dict(series.labels)["link"]] += column.total
    stacked = stacked_links(moved)
    for series, column in columns.items():
        if series.name == metrics.LINK_SPEED.name:  # Each row gives only an estimate of it.
            column.values = array("d", [median(column.values)]) * len(column.values)
        if dict(series.labels).get("link") not in stacked:
            _store(capture, series, column, cpus if series.name == metrics.CPU_SECONDS.name else 1)
    capture.samples = max(len(column.ends) for column in columns.values())
    if capture.clock != clock.NONE:
        capture.figures["interval_seconds"] = intervals.most_common(1)[0][0]
    if links := [link for link in moved if link not in stacked and link != LOOPBACK]:
        _add_link_figures(capture, columns, max(links, key=moved.__getitem__))
    _add_cpu_figure(capture, columns)
    return left_out


def _checked_columns(tables: list[RateTable]) -> tuple[dict[Series, _Column], Counter[float], int]:
    """Returns each series over all tables, how often each interval occurs, and the samples lost."""
    columns: dict[Series, _Column] = defaultdict(_Column)
    intervals, left_out = Counter[float](), 0
    checked = [(table.checked_times(), table) for table in tables if table.values]
    for times, table in sorted(checked, key=lambda pair: _first_time(pair[0])):
        kept = [time for time in times if not isnan(time)]
        gaps = [later - time for time, later in pairwise(kept) if later > time]
        intervals.update(round(gap, 3) for gap in gaps or [1.0])
        usual = median(gaps or [1.0])
        lost = {index for index, time in enumerate(times) if isnan(time)}
        for series, pairs in table.values.items():
            column, before = columns[series], nan
            for index, value in zip(map(int, pairs[::2]), pairs[1::2], strict=True):
                end = times[index]
                if index in lost or (column.ends and end <= column.ends[-1]):
                    lost.add(index)
                    continue
                if isnan(before):  # What came before this start of the tool was not measured.
                    before = max(end - usual, column.ends[-1]) if column.ends else end - usual
                column.ends.append(end)
                column.seconds.append(end - before)
                column.values.append(value)
                before = end
        left_out += len(lost)
    return {series: each for series, each in columns.items() if each.ends}, intervals, left_out


def _first_time(times: list[float]) -> float:
    return next((time for time in times if not isnan(time)), 0.0)


def _store(capture: Capture, series: Series, column: _Column, scale: int) -> None:
    is_counter, total, before = metrics.METRICS[series.name].is_counter, 0.0, nan
    for end, seconds, value in zip(column.ends, column.seconds, column.values, strict=True):
        if is_counter and not end - seconds <= before + 1e-6:
            capture.time = end - seconds
            capture.gauge(series, total)
        total += value * seconds * scale
        capture.time = before = end
        capture.gauge(series, total if is_counter else value)


def _add_link_figures(capture: Capture, columns: dict[Series, _Column], link: str) -> None:
    capture.figures["busiest_interface"] = link
    for way in DIRECTIONS:
        if column := columns.get(series_of(metrics.LINK_BYTES, link=link, direction=way)):
            capture.figures[f"mean_{way}_bytes_per_second"] = column.mean
            if column.mean > NEGLIGIBLE_BYTES_PER_SECOND:
                _note_extreme(capture, column, f"mean {way} rate of {link}")


def _add_cpu_figure(capture: Capture, columns: dict[Series, _Column]) -> None:
    modes = (
        column for series, column in columns.items() if series.name == metrics.CPU_SECONDS.name
    )
    if everything := sum(column.total for column in modes):
        busy = columns[series_of(metrics.CPU_SECONDS, mode="busy")]
        capture.figures["mean_cpu_busy"] = busy.total / everything


def _note_extreme(capture: Capture, column: _Column, what: str) -> None:
    """Says so if one sample decides a mean. It is kept, as a burst looks like a stray value."""
    mean, without = column.mean, column.mean_without_extreme()
    if abs(mean - without) > MAX_SHARE_OF_ONE_SAMPLE * min(mean, without):
        text = f"One sample decides much of the {what}: without it, that is {size(without)}/s."
        capture.notes[text] = None
