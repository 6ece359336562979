"""Works out the time between a log's records, allowing for strays, repeats and restarts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

from telemetry.importers import clock
from telemetry.importers.context import Context
from telemetry.importers.curves import Curves, Parse
from telemetry.importers.outliers import Outliers
from telemetry.importers.points import stride
from telemetry.importers.regular_rows import RegularRows
from telemetry.importers.strays import Record, StrayFilter
from telemetry.importers.windows import MIN_TICKS_PER_WINDOW, Interval, Windows

MAX_STEPS, MAX_SECONDS = 1e12, 1e8
ARRIVAL_TICK = 0.02
# A record that is longer by a pause's time, within this share, has it inside.
PAUSE_TOLERANCE = 0.1
MIN_SLOWDOWN_BY_EVALUATION = 1.25  # Less than this may be the steps' own scatter.
MIN_RECORDS_OF_CURVES = 3
RECORDS_READ_SINGLY = 500  # After these, regular stretches of a log are added in bulk.


class StepLog:
    """One sequence of steps in a log.

    A record is a line that names a step. A window sums one record or more.
    """

    def __init__(self, context: Context, format_name: str, priority: int) -> None:
        self.format, self.priority = format_name, priority
        self.weight = 1.0  # Among logs of one priority, the most seconds times weight is taken.
        self.unit = "step"  # What is counted, if the job does not print its steps.
        self.epoch_steps: int | None = None  # Set where they were worked out from samples.
        self.clock = clock.NONE
        self.facts: dict[str, Any] = {}
        self.notes: dict[str, None] = {}
        self.records = self.repeats = self.damaged = 0
        self.first_step: int | None = None
        self.last_step: int | None = None
        self.has_data_wait = False
        self.is_curves_only = False  # It has no times. Each attempt is then one window of 0 s.
        self._context = context
        self._curves, self._outliers = Curves(), Outliers()
        self._windows, self._strays = Windows(self._outliers.window), StrayFilter()
        self._attempt_bounds: dict[int, list[float]] = {}
        self._has_banners = self._timer_stops = False
        self._reset()

    def _reset(self) -> None:
        self._windows.next_attempt()
        self._attempt = self._windows.attempt
        self._last: Record | None = None  # The attempt's newest record.
        self._first_of_attempt = 0
        self._has_evaluated = False
        self._plain_seconds = 0.0  # A step's time, in the last record that held no evaluation.
        self._plain_wait = 0.0  # Its wait for data.
        self._first: Record | None = None
        self._interval_steps, self._interval_seconds = 1, 0.0
        self._usual_seconds = inf
        self._end = self._anchor = 0.0
        self._checkpoint = self._evaluation = self._outside = self._paused = 0.0

    @property
    def window_count(self) -> int:
        return self._windows.count

    @property
    def seconds(self) -> float:
        """The time of all steps, without checkpoints and evaluation."""
        return self._windows.seconds

    @property
    def current_step(self) -> int | None:
        """The attempt's newest step."""
        newest = self._strays.held[-1] if self._strays.held else self._last
        return newest.step if newest else None

    def note(self, text: str) -> None:
        self.notes[text] = None

    def _in_order(self, action: Callable[[], None]) -> None:
        """Runs an action now, or else after the records that are held as possible strays."""
        if self._strays.held:
            self._strays.held[-1].later.append(action)
        else:
            action()

    def start(self, time: float | None = None) -> None:
        """Marks a start of the job, which ends the current attempt if it has any step."""
        if self.current_step is not None:
            self.close()
        self._has_banners = True
        if time:
            self._attempt_bounds.setdefault(self._attempt, [time, 0.0])

    def begin(self, step: int, time: float | None = None, elapsed: float | None = None) -> None:
        """Sets the step and time from which the first record is measured."""
        if self.current_step is None and not self._context.is_facts_only:
            self._last = Record(step, time, elapsed=elapsed, arrival=self._context.arrival)
            self._end = self._context.arrival or time or self._anchor

    def anchor(self, time: float) -> None:
        """Sets roughly when the first step began, for records that have no timestamp."""
        self._anchor = self._end = time
        if self.clock == clock.NONE:
            self.clock = clock.NEARBY

    def pause(self, phase: str, seconds: float, is_inside: bool = True) -> None:
        """Records time spent on a `checkpoint` or an `evaluation`.

        `is_inside` says whether the time that the next record prints includes it.
        """
        if self.current_step is not None and 0 < seconds < MAX_SECONDS:
            self._paused += seconds * is_inside
            self._in_order(partial(self._pause, phase, seconds, is_inside))

    def _pause(self, phase: str, seconds: float, is_inside: bool) -> None:
        if phase == "checkpoint":
            self._checkpoint += seconds
        else:
            self._evaluation += seconds
        self._outside += 0.0 if is_inside else seconds

    def evaluated(self) -> None:
        """Marks an evaluation that was not timed. It explains the next record, if that is long."""
        self._in_order(partial(setattr, self, "_has_evaluated", True))

    def value(self, name: str, value: float, step: int | None = None) -> None:
        """Adds a point to a curve, at the newest record's step unless `step` gives another."""
        if self._context.is_facts_only:
            return
        if not (held := self._strays.held):
            self._value(name, value, step)
        else:
            is_own = step is None and not held[-1].later
            action = partial(self._value, name, value, step)
            (held[-1].values if is_own else held[-1].later).append(action)

    def _value(self, name: str, value: float, step: int | None) -> None:
        if step is None:
            step = self._last.step if self._last else 0
        if abs(step) < MAX_STEPS:
            self._curves.add(name, self._attempt, step, value)

    def values(self, name: str, steps: Sequence[int], cells: Sequence[Any], parse: Parse) -> None:
        """Adds a curve's points for the rows that `extend` has just taken."""
        self._curves.extend(name, self._attempt, steps, cells, parse)

    def step(
        self, step: int, time: float | None = None, seconds: float | None = None, **printed: Any
    ) -> bool:
        """Adds a record. Returns False for a repeat, whose other values should be skipped too.

        `seconds` is one step's time as printed: the mean since the last record, or with
        `is_mean=False` perhaps only that step's. The time since the last record is the rise of
        `elapsed`, or else `since_last`, give or take `tick`; without those, `seconds` or else the
        clock is used. `data` is a step's wait for data, and `waited` the sum of all waits so far.
        `steps` is how many steps a first record covers. `line_prefix` tells ranks apart.
        """
        if self._context.is_facts_only:
            return False
        record = Record(step, time, seconds, arrival=self._context.arrival, **printed)
        lengths = abs(record.since_last or 0) + abs(record.data or 0) + abs(record.waited or 0)
        if not (0 <= step < MAX_STEPS and 0 <= (seconds or 0) < MAX_SECONDS):
            raise ValueError(step)
        if not lengths + abs(record.elapsed or 0) < MAX_SECONDS:
            raise ValueError(step)
        self.records += 1
        record.paused, self._paused = self._paused, 0.0
        if self._strays.passes(record):
            return self._take(record)
        self._release(is_end=False)
        return bool(self._strays.held) or self._last is record

    def _release(self, is_end: bool) -> None:
        for record, fault in self._strays.release(is_end):
            if fault:
                self._outliers.drop(record.step, fault)
            elif self._take(record):
                for action in record.values:
                    action()
            for action in record.later:
                action()

    def _take(self, record: Record) -> bool:
        """Adds a record that is not stray. Returns False for a repeat."""
        step, last = record.step, self._last
        if record.data is not None:
            self.has_data_wait = True
            self._windows.carries_wait = record.waited is not None or record.seconds is None
            self._windows.waits.add(record.data)
        if last and (step <= last.step or _has_new_clock(last, record)):
            if step == last.step or not self._is_restart(last, record):
                self.repeats += 1
                return False
            self._end_attempt()
            self._strays.last, last = record, None
        if self.first_step is None:
            self.first_step = step
        steps = step - last.step if last else record.steps
        if not last:
            self._first_of_attempt = step
            if record.time and not record.arrival:
                self._attempt_bounds.setdefault(self._attempt, [record.time, 0.0])
        if self._first:
            self._add_first(steps or 1)
        self._last, self.last_step, end = record, step, record.arrival or record.time
        if steps is None:
            self._first = None if record.seconds is None else record
            self._end = end or self._end
        elif measured := self._measure(last, record, steps):
            since_last, tick = measured
            self._find_evaluation(since_last, steps, tick)
            self._end = end or (self._end and self._end + since_last)
            self._interval_steps, self._interval_seconds = steps, since_last
            data = self._without_pauses(self._wait(last, record, steps, since_last) or 0.0, steps)
            lengths = since_last, data * steps, self._checkpoint, self._evaluation
            self._windows.add(Interval(step, steps, self._end, *lengths), tick, record.seconds)
            self._checkpoint = self._evaluation = self._outside = 0.0
        else:
            self._windows.close()
            self._end = end or self._end
        self._has_evaluated = False
        return True

    def _measure(
        self, last: Record | None, record: Record, steps: int
    ) -> tuple[float, float] | None:
        """Returns the time since the last record and its precision, if anything tells it."""
        if record.elapsed is not None and last and last.elapsed is not None:
            return record.elapsed - last.elapsed + self._outside, record.tick
        if record.since_last is not None:
            return record.since_last + self._outside, record.tick
        if record.seconds is not None:
            self._check_timer(record.seconds, steps)
            if record.neighbours_seconds is None or self._outside or self._checkpoint:
                return record.seconds * steps + self._outside, record.tick
            return self._outliers.spike(last, record, steps, self.records), record.tick
        now, before = record.time or record.arrival, last and (last.time or last.arrival)
        if not (now and before and now >= before):
            return None
        if not record.time:
            return now - before, ARRIVAL_TICK
        return now - before, 0.0 if now % 1 or before % 1 else record.tick or 1.0

    def _find_evaluation(self, since_last: float, steps: int, tick: float) -> None:
        """Charges a record's extra time to an evaluation that the log told of but did not time."""
        if not self._has_evaluated:
            self._plain_seconds = since_last / steps
        elif self._plain_seconds and not (self._evaluation or self._checkpoint):
            usual = self._plain_seconds * steps
            if since_last > MIN_SLOWDOWN_BY_EVALUATION * usual + 2 * tick:
                self._evaluation = since_last - usual

    def _wait(
        self, last: Record | None, record: Record, steps: int, seconds: float
    ) -> float | None:
        """Returns the mean wait for data in the steps since the last record."""
        if record.waited is not None and last and last.waited is not None:
            return (record.waited - last.waited) / steps
        if record.waited is not None and record.elapsed:
            return record.waited / record.elapsed * seconds / steps
        if record.data is None:
            return None
        return self._outliers.wait(record, seconds / steps, steps)

    def _without_pauses(self, wait: float, steps: int) -> float:
        """Takes a pause out of the wait for data, where a timer that runs between steps has it."""
        if not (self._evaluation or self._checkpoint):
            self._plain_wait = wait
            return wait
        inside = self._evaluation + self._checkpoint - self._outside
        has_it = wait - self._plain_wait > inside / steps / 2 > 0
        return max(wait - inside / steps, self._plain_wait) if has_it else wait

    def rows_per_window(self, tick: float) -> int:
        """Returns how many records `extend` should join, or 0 if they must come one at a time."""
        is_pending = self._strays.held or self._first or self._checkpoint or self._evaluation
        if is_pending or not self._last or self._context.arrival:
            return 0
        if self.records < RECORDS_READ_SINGLY or not self.seconds:
            return 0
        for_clock = MIN_TICKS_PER_WINDOW * tick * (self.records - self.repeats) / self.seconds
        return max(stride(self.window_count), round(for_clock))

    def extend(self, rows: RegularRows) -> bool:
        """Adds many records at once. Returns False, and adds none, if any is not regular."""
        assert self._last
        last = self._last
        if stride(self.window_count) != stride(self.window_count + len(rows.steps) // rows.each):
            return False  # Windows get longer part of the way through them.
        if not (sums := rows.windows_after(last)):
            return False
        ends = rows.ends(len(sums[0]))
        self._end = ends[-1] or (self._end and self._end + sum(sums[1]))
        self._windows.extend(rows, sums, [*ends[:-1], self._end])
        self.records, self.repeats = self.records + rows.count, self.repeats + rows.repeats
        self.last_step = rows.last_steps[-1]
        self._last = self._strays.last = replace(
            last,
            step=self.last_step,
            time=ends[-1] or None,
            elapsed=rows.elapsed[-1] if rows.elapsed else None,
            waited=rows.waited[-1] if rows.waited else None,
        )
        return True

    def _check_timer(self, seconds: float, steps: int) -> None:
        """Avoids counting a pause twice, where the trainer's timer kept running through it."""
        longer = (seconds - self._usual_seconds) * steps
        if not self._outside:
            self._usual_seconds = seconds
        elif seconds * steps < self._outside:
            self._timer_stops = True
        elif not self._timer_stops and abs(longer / self._outside - 1) < PAUSE_TOLERANCE:
            self._outside = 0.0

    def _is_restart(self, last: Record, record: Record) -> bool:
        """Returns whether a step number or an elapsed time that went back means a restart.

        The alternative is another rank, which lags or whose output was buffered.
        """
        is_far = last.step - record.step > 2 * self._interval_steps
        is_other = not record.has_rank_of(last)
        if is_other and self._has_banners:
            return False
        if _has_new_clock(last, record) and not is_other:
            return True
        if record.time and last.time:
            gap = record.time - last.time
            return gap > 2 * self._interval_seconds or (gap > 0 and is_far and not is_other)
        return is_far and not is_other and not self._has_banners

    def _add_first(self, interval: int) -> None:
        """Adds the first record, once the second has shown how many steps a record covers."""
        assert self._first
        first, self._first = self._first, None
        step, seconds, data = first.step, first.seconds or 0.0, first.data
        steps = max(min(step, interval), 1)
        if first.neighbours_seconds and not first.is_mean:
            steps = 1
        if self._end and self._end == self._anchor:
            self._end += seconds * steps
        its_own = Interval(step, steps, self._end, seconds * steps, (data or 0.0) * steps)
        self._windows.add(its_own, 0.0, seconds)

    def close(self) -> None:
        """Ends the attempt."""
        self._release(is_end=True)
        self._strays = StrayFilter()
        self._end_attempt()

    def _end_attempt(self) -> None:
        if self._first:
            self._add_first(1)
        step = self._last.step if self._last else 0
        self._windows.close()
        is_enough = self.records - self.repeats >= MIN_RECORDS_OF_CURVES and len(self._curves)
        if self.is_curves_only and is_enough and step > self._first_of_attempt:
            self._windows.add_untimed(step, step - self._first_of_attempt + 1)
        if tail := self._checkpoint + self._evaluation:
            self._attempt_bounds.setdefault(self._attempt, [0.0, 0.0])[1] = tail
        self._outliers.end_attempt(self.seconds)
        self._context.has_restarted = True
        self._reset()

    @property
    def merit(self) -> tuple[int, bool, int, float]:
        """A sort key for a file's sequences of steps. The one that sorts highest is used."""
        has = (self.window_count > 0) + (self.seconds > 0)  # Curves only, or times too.
        return has, self.records > 2, self.priority, (self.seconds or self.records) * self.weight

    def state(self) -> dict[str, Any]:
        keys = ("unit", "epoch_steps", "records", "repeats", "damaged", "first_step", "last_step")
        return {key: getattr(self, key) for key in (*keys, "has_data_wait", "merit")} | {
            "reader": self.format,
            "clock": self.clock,
            "notes": [*self.notes, *self._outliers.notes()],
            "strays": self._outliers.dropped,
            "nan_from": self._curves.nan_from(),
        }

    def take(self, is_last: bool) -> dict[str, Any]:
        """Returns what was added since the last call. docs/recordings.md explains the keys."""
        done = [each for each in self._attempt_bounds if each < self._attempt]
        edges = [n for each in done for n in (each, *self._attempt_bounds.pop(each))]
        added = self._windows.take() | {"edges": edges, "curves": self._curves.take(is_last)}
        return {key: value for key, value in added.items() if value}


def _has_new_clock(last: Record, record: Record) -> bool:
    """Returns whether the time since the start has begun again."""
    if record.elapsed is None or last.elapsed is None:
        return False
    return record.elapsed + record.tick < last.elapsed / 2
