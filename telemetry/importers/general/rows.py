"""Turns rows of named values into a log's records, once the first rows have shown what is what."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import sub
from typing import Any

from telemetry.importers import cells, names
from telemetry.importers.cells import is_filled, whole_number
from telemetry.importers.clock import TimestampParser
from telemetry.importers.context import Context
from telemetry.importers.general.durations import MIN_ROWS_TO_OVERRULE, Setting
from telemetry.importers.general.epochs import EpochSum, StepsAcrossEpochs
from telemetry.importers.general.inference import infer, is_training_loss
from telemetry.importers.general.reading import (
    COUNT,
    INTERVAL,
    MEAN,
    ONE_STEP,
    PREFIX,
    RATE,
    TOTAL,
    AmbiguousError,
    Duration,
    Reading,
    Row,
)
from telemetry.importers.general.sample import FirstRows, name_given_to
from telemetry.importers.general.stretch import Columns, Stretch
from telemetry.importers.log import StepLog
from telemetry.importers.regular_rows import add_in_stretches

ROWS_TO_INFER, MIN_LIVE_ROWS = 200, 3
MAX_QUEUED = 20_000
BAD_CELL = (ValueError, ArithmeticError, TypeError, KeyError)
NO_TIMES = (
    "It has no times, so it gives curves only. If one of its fields is a time, say which, as in "
    "--columns step_time=dt."
)


class StepRows:
    """The rows of one table, or of one kind of line.

    `accepts` may reject what was inferred, and `on_record` is told of each row that is no repeat.
    """

    def __init__(self, context: Context, log: StepLog, setting: Setting) -> None:
        self.log, self.setting = log, setting
        pairs = (each.partition("=") for each in context.columns if "=" in each)
        self.named = {theirs.strip(): ours.strip() for ours, _, theirs in pairs}
        self.has_decimal_comma = False
        self.reading: Reading | None = None
        self.is_useless = False
        self.question: str | None = None
        self.unreadable_time: str | None = None
        self.seen = self.damaged = 0
        self.accepts: Callable[[Reading], bool] = lambda _: True
        self.before_record: Callable[[int, float | None], None] = lambda *_: None
        self.on_record: Callable[[Row, int, float | None], None] = lambda *_: None
        self._context, self._clock = context, self._new_clock(context)
        self._sample: list[Row] = []
        self._queue: list[tuple[Callable[[], object], float | None]] = []
        self._curves: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        self._counter = StepsAcrossEpochs(Reading())
        self._elapsed, self._waited = EpochSum(False), EpochSum(True)
        self._rank: str | None = None
        self._steps_before_epoch, self._tick = 0, 0.0  # As of the newest record.
        self._is_off_course = False  # The newest row was no record.
        self._rows = self._last_timed = self._counts_from_zero = 0

    @staticmethod
    def _new_clock(context: Context) -> TimestampParser:
        return TimestampParser(context.zone, context.written)

    def in_order(self, action: Callable[[], object]) -> None:
        """Runs an action now, or else after the rows that are waiting to be understood."""
        if self.reading or not self._sample:
            action()
        else:
            self._queue.append((action, self._context.arrival))
            if len(self._sample) >= ROWS_TO_INFER or len(self._queue) >= MAX_QUEUED:
                self.finish()

    def add(self, row: Row) -> None:
        if self._context.is_facts_only or self.is_useless:
            return
        self.seen += 1
        if self.reading:
            self._add_or_skip(row)
        else:
            self._sample.append(row)
            self.in_order(partial(self._add_or_skip, row))

    def end_block(self) -> None:
        """Infers early beside a running job, whose steps are wanted as they come."""
        if self._context.arrival and len(self._sample) >= MIN_LIVE_ROWS:
            sample = FirstRows(self._sample, self.named, self.has_decimal_comma)
            counters = [*sample.with_role("step", "epoch"), *{COUNT}.intersection(sample.names)]
            steps = (len({row.get(name) for row in self._sample}) for name in counters)
            is_open = not self.setting.is_text and sample.with_role("time")
            enough = MIN_ROWS_TO_OVERRULE if is_open else MIN_LIVE_ROWS
            if max(steps, default=len(self._sample)) >= enough:
                self.finish()

    def finish(self) -> None:
        """Infers the reading from the rows so far, and adds them."""
        if not self._sample:
            return
        rows, queue, self._sample, self._queue = self._sample, self._queue, [], []
        try:
            self._use(self._infer(rows, sorted({time for _, time in queue if time})))
        except AmbiguousError as error:
            self.question, self.is_useless = str(error), True
        arrival = self._context.arrival
        for action, self._context.arrival in queue:
            action()
        self._context.arrival = arrival

    def _infer(self, rows: list[Row], arrivals: list[float]) -> Reading:
        with_loss = [row for row in rows if self._has_loss(row)]
        training = [row for row in rows if not (with_loss and self._is_evaluation(row))]
        sample = FirstRows(training or rows, self.named, self.has_decimal_comma)

        def new_clock() -> Callable[[Any], float | None]:
            clock = self._new_clock(self._context)
            return partial(clock.any_cell, has_decimal_comma=self.has_decimal_comma)

        setting = replace(
            self.setting,
            is_live=self.setting.is_text and bool(arrivals),
            between_arrivals=max(map(sub, arrivals[1:], arrivals), default=0.0),
        )
        return infer(sample, new_clock, setting)

    def _use(self, reading: Reading) -> None:
        if not self.accepts(reading):
            self.is_useless = True
            return
        self.reading, log = reading, self.log
        self._counter = StepsAcrossEpochs(reading)
        self._elapsed = EpochSum(starts_again=reading.has_running_means)
        log.unit = reading.unit
        log.is_curves_only = not (reading.is_timed or self._context.arrival)
        log.format += " with no times" * log.is_curves_only
        for remark in (
            *reading.remarks,
            *[NO_TIMES] * (log.is_curves_only and reading.unit != "sample"),
        ):
            log.note(remark)

    def _curves_of(self, row: Row) -> list[tuple[str, str]]:
        """Returns the fields that are curves, each with the curve's name."""
        if (keys := tuple(row)) not in self._curves:
            if len(self._curves) > 1000:
                self._curves.clear()
            pairs = (
                (key, name_given_to(key, self.named) or key) for key in keys if "\n" not in key
            )
            self._curves[keys] = [(key, name) for key, name in pairs if names.curve_kind(name)]
        return self._curves[keys]

    def _has_loss(self, row: Row) -> bool:
        return any(is_training_loss(name) and is_filled(row[k]) for k, name in self._curves_of(row))

    def _is_evaluation(self, row: Row) -> bool:
        """Returns whether a row, in a log that has training losses, is of an evaluation."""
        if self.setting.is_text or self._has_loss(row):
            return False
        filled = [name for key, name in self._curves_of(row) if is_filled(row[key])]
        return any(names.curve_kind(name) != "learning-rate" for name in filled)

    def _add_or_skip(self, row: Row) -> None:
        try:
            if self.reading:
                self._add(self.reading, row)
        except BAD_CELL:
            self.damaged += 1

    def _add(self, reading: Reading, row: Row) -> None:
        log, self._is_off_course = self.log, True
        if reading.rank and is_filled(rank := row.get(reading.rank)):
            self._rank = self._rank or str(rank)
            if str(rank) != self._rank:
                log.records, log.repeats = log.records + 1, log.repeats + 1
                return
        if reading.has_loss and self._is_evaluation(row):
            log.evaluated()
        if reading.split and names.is_evaluation(split := str(row.get(reading.split))):
            self._values(row, None, f"{split[:20]} ")
            return
        if reading.step and not is_filled(row.get(reading.step)):
            self._values(row, None)
            return
        count = self._count(reading, row)
        if reading.has_loss and self._is_evaluation(row) and reading.step:
            # It may be numbered by the epoch, and any time on it is the evaluation's own.
            is_own_count = count < (log.current_step or 0) and not is_filled(
                row.get(reading.epoch or "")
            )
            if is_own_count or (reading.seconds and reading.seconds.covers == ONE_STEP):
                self._values(row, None, "val " * is_own_count)
                return
        if self._is_unnamed_validation(reading, row):
            log.evaluated()
            self._values(row, None, "val ")
            return
        epoch, step = self._place(reading, row, count)
        time, printed = self._time(reading, row), self._durations(reading, row, epoch, step, count)
        if reading.is_timed and not (time or printed or self._context.arrival):
            self._values(row, step)
            return
        if time:
            log.clock = self._clock.kind
        self.before_record(step, time)
        current_step = log.current_step
        self._tick = printed.setdefault("tick", reading.tick)
        self._steps_before_epoch, self._is_off_course = step - count, False
        if log.step(step, time, line_prefix=row.get(PREFIX, ""), **printed):
            self._values(row, None)
            self.on_record(row, step, time)
        elif step == current_step:
            self._values(row, step, is_repeat=True)

    def _is_unnamed_validation(self, reading: Reading, row: Row) -> bool:
        if not (reading.epoch and (total := row.get(f"{reading.step}{TOTAL}"))):
            return False
        epoch, batches = row.get(reading.epoch), -(-whole_number(total) // reading.per_step)
        return is_filled(epoch) and self._counter.is_second_pass(int(cells.number(epoch)), batches)

    def _count(self, reading: Reading, row: Row) -> int:
        if reading.step is None:
            self._rows += 1
            return self._rows
        return whole_number(row[reading.step]) // reading.per_step

    def _place(self, reading: Reading, row: Row, count: int) -> tuple[int, int]:
        """Returns a row's epoch, and its step counted from the start of the run."""
        total = row.get(f"{reading.step}{TOTAL}")
        total = -(-whole_number(total) // reading.per_step) if total else None
        if reading.epoch and is_filled(row.get(reading.epoch)):
            epoch = int(cells.number(row[reading.epoch], self.has_decimal_comma))
        elif reading.step == COUNT or (self.setting.is_text and not reading.epoch):
            epoch = self._counter.epoch_of(count, total if reading.step == COUNT else None)
        else:
            return 0, count
        step = self._counter.step(epoch, count, total)
        if self._counter.is_approximate:
            self.log.note("It does not print how many steps an epoch has, so that is estimated.")
        return epoch, step

    def _time(self, reading: Reading, row: Row) -> float | None:
        if reading.timestamp == (PREFIX,):
            return self._clock.read(row.get(PREFIX, ""))
        if not (parts := [row[name] for name in reading.timestamp if is_filled(row.get(name))]):
            return None
        cell = parts[0] if len(parts) == 1 else f"{parts[0]} {parts[1]}"
        if (time := self._clock.any_cell(cell, self.has_decimal_comma)) is None:
            self.unreadable_time = str(cell)[:40]
            raise ValueError(cell)
        return time

    def _length(self, row: Row, duration: Duration | None, suffix: str = "") -> float | None:
        if duration is None or not is_filled(cell := row.get(duration.name + suffix)):
            return None
        return cells.duration(cell, duration.unit, self.has_decimal_comma)

    def _durations(
        self, reading: Reading, row: Row, epoch: int, step: int, count: int
    ) -> dict[str, Any]:
        """Returns what a row says of lengths of time, as arguments of `StepLog.step`."""
        printed: dict[str, Any] = {}
        seconds, data = self._length(row, reading.seconds), self._length(row, reading.data)
        if reading.seconds and seconds is not None:
            if reading.seconds.covers == RATE:
                seconds = 1 / seconds if seconds else None
            elif reading.seconds.covers == INTERVAL:
                steps = self._steps_since_timed(step, reading.seconds, reading.interval)
                seconds, data = seconds / steps, data and data / steps
            elif reading.seconds_exclude_data:
                seconds += data or 0.0
            printed.update(seconds=seconds, is_mean=reading.is_mean)
        if (elapsed := self._length(row, reading.elapsed)) is not None:
            printed["elapsed"] = self._elapsed.total(epoch, step, count, elapsed)
        suffix = "" if reading.is_mean_bare else MEAN
        if reading.has_running_means and (mean := self._length(row, reading.seconds, suffix)):
            self._counts_from_zero |= count == 0
            steps = count + self._counts_from_zero
            tick = reading.mean_rounding * steps
            printed.update(steps=steps or None, since_last=steps * mean, tick=tick)
            printed["elapsed"] = self._elapsed.total(epoch, step, steps, steps * mean)
            if (wait := self._length(row, reading.data, MEAN)) is not None:
                printed["waited"] = self._waited.total(epoch, step, steps, steps * wait)
        if data is not None and (printed or reading.timestamp or self._context.arrival):
            printed["data"] = data
        return printed

    def _steps_since_timed(self, step: int, duration: Duration, usual: int) -> int:
        """Returns how many steps a row's interval covers. Lines before it may have been lost."""
        steps, is_first = step - self._last_timed, not self._last_timed
        self._last_timed = step
        if "epoch" in duration.name.lower() and steps > 0:
            return steps
        if is_first or steps <= 0 or not steps % usual:
            return min(usual, max(step, 1))
        return steps

    def _values(
        self, row: Row, step: int | None, prefix: str = "", is_repeat: bool = False
    ) -> None:
        for key, name in self._curves_of(row):
            is_evaluation = names.is_evaluation(name)
            is_wanted = not (prefix and names.curve_kind(name) == "learning-rate")
            if is_filled(row[key]) and is_wanted and (is_evaluation or not is_repeat):
                value = cells.number(row[key], self.has_decimal_comma)
                self.log.value(name if is_evaluation else prefix + name, value, step)

    def add_value_from_elsewhere(self, name: str, value: float, row: Row) -> None:
        """Adds a value from another kind of line, unless these rows have their own of its kind."""
        reading, step = self.reading, self.log.current_step
        if reading and not reading.epoch and str(row.get(reading.step or "")).isdecimal():
            step = int(row[reading.step or ""][:15])
        if names.is_evaluation(name):
            self.log.value(name, value, step)
            self.log.evaluated()
        elif reading and names.curve_kind(name) not in reading.curve_kinds:
            self.log.value(name, value, step)

    def announce_epoch(self) -> None:
        self._counter.announce_epoch()

    def add_evaluation(self, seconds: float, values: dict[str, float]) -> None:
        if self.reading:
            is_inside = bool(self.reading.elapsed or not self.reading.seconds)
            self.log.pause("evaluation", seconds, is_inside)
            self.log.evaluated()
            for name, value in values.items():
                self.log.value(name, value, self.log.current_step)

    def add_all(self, columns: Columns, start: int, end: int) -> None:
        """Adds consecutive rows that have the same fields, in bulk where they are regular."""

        def add_one(place: int) -> None:
            self.add({name: column[place] for name, column in columns.items()})

        def add_many(first: int, last: int) -> bool:
            try:
                return self._add_many(columns, first, last)
            except BAD_CELL:
                return False

        if start < end:  # The first and the last are next to whatever else the log says.
            add_one(start)
            add_in_stretches(start + 1, end - 1, add_many, add_one)
        if start + 1 < end:
            add_one(end - 1)

    def _add_many(self, all_columns: Columns, start: int, end: int) -> bool:
        reading, log = self.reading, self.log
        if not (reading and reading.step and (each := log.rows_per_window(self._tick))):
            return False
        if reading.per_step > 1 or self.has_decimal_comma or self._is_off_course:
            return False
        if reading.seconds_exclude_data or reading.is_mean_bare:
            return False
        constant = reading.epoch, reading.rank, reading.split, reading.step + TOTAL
        for name in filter(None, constant):
            if len(set(all_columns.get(name, ())[start - 1 : end])) > 1:
                return False
        columns = {name: column[start:end] for name, column in all_columns.items()}
        last_count = (log.current_step or 0) - self._steps_before_epoch
        if not (stretch := Stretch.of(reading, columns, last_count, each)):
            return False
        rows = stretch.rows(self._steps_before_epoch, self._clock)
        if reading.elapsed:
            rows.elapsed = stretch.elapsed(self._elapsed.before_epoch)
        elif reading.has_running_means:
            extra = self._counts_from_zero
            rows.elapsed = stretch.sums(reading.seconds, extra, self._elapsed.before_epoch)
            rows.waited = stretch.sums(reading.data, extra, self._waited.before_epoch)
        if not log.extend(rows):
            return False
        self.seen, self._last_timed = self.seen + rows.count, rows.steps[-1]
        for key, name in self._curves_of(columns):
            log.values(name, rows.steps, stretch.columns[key], _number_or_none)
        return True


def _number_or_none(cell: Any) -> float | None:
    try:
        return float(cell)
    except BAD_CELL:
        return None
