"""Builds windows, curves and facts from a log's steps, allowing for repeats and restarts."""

import re
from array import array
from math import inf, isfinite
from typing import Any

from telemetry.importers import clock, names
from telemetry.importers.context import Context
from telemetry.importers.points import DownsampledSeries, stride

WINDOW_FIELDS = ("attempt", "step", "steps", "end", "other", "data", "checkpoint", "evaluation")
MAX_STEPS, MAX_SECONDS = 1e12, 1e8
MAX_CURVES, CURVE_IN_FULL = 64, 5_000
# A coarse clock is read over this many ticks, so that rounding matters little.
MIN_TICKS_PER_WINDOW = 5
ARRIVAL_TICK = 0.02
# A record that is longer by a pause's time, within this share, has it inside.
PAUSE_TOLERANCE = 0.1
RANK_IN_PREFIX = re.compile(
    r"^\s*[\w.-]+:\s|\[\d+(?:,\d+)?\]<std|(?:rank|rk|default|worker|pid)\W{0,2}\d+", re.I
)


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
        self.records = self.repeats = self.damaged = self.window_count = 0
        self.first_step: int | None = None
        self.last_step: int | None = None
        self.has_data_wait = False
        self.seconds = 0.0
        self._context = context
        self._windows = array("d")
        self._step_times, self._waits = DownsampledSeries(), DownsampledSeries()
        self._curves: dict[str, DownsampledSeries | None] = {}
        self._curve_count = 0
        self._attempt_bounds: dict[int, list[float]] = {}
        self._has_banners = self._has_running_means = self._timer_stops = False
        self._attempt = 0
        self._reset()

    def _reset(self) -> None:
        self._attempt += 1
        self.current_step: int | None = None  # The attempt's newest step.
        self._time: float | None = None
        self._line_prefix = ""
        self._first: tuple[int, float, float | None] | None = None
        self._interval_steps, self._interval_seconds = 1, 0.0
        self._usual_seconds = inf
        self._end = self._anchor = self._open_end = 0.0
        self._checkpoint = self._evaluation = self._outside = 0.0
        self._open_records = self._open_steps = 0
        self._open_seconds = self._open_data = self._open_paused = 0.0
        self._open_checkpoint = self._open_evaluation = 0.0

    def note(self, text: str) -> None:
        self.notes[text] = None

    def start(self, time: float | None = None) -> None:
        """Marks a start of the job, which ends the current attempt if it has any step."""
        self._has_banners = True
        if self.current_step is not None:
            self.close()
        if time:
            self._attempt_bounds.setdefault(self._attempt, [time, 0.0])

    def begin(self, step: int, time: float | None = None) -> None:
        """Sets the step and time from which the first record is measured."""
        if self.current_step is None and not self._context.is_facts_only:
            self.current_step, self._time = step, time or self._context.arrival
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
        if self.current_step is None or not 0 < seconds < MAX_SECONDS:
            return
        if phase == "checkpoint":
            self._checkpoint += seconds
        else:
            self._evaluation += seconds
        self._outside += 0.0 if is_inside else seconds

    def value(self, name: str, value: float, step: int | None = None) -> None:
        """Adds a point to a curve, if its name is that of a loss, a score or a learning rate."""
        if name not in self._curves:
            if len(self._curves) > 100 * MAX_CURVES:
                return
            is_kept = self._curve_count < MAX_CURVES and bool(names.curve_kind(name))
            self._curves[name] = DownsampledSeries(CURVE_IN_FULL) if is_kept else None
            self._curve_count += is_kept
        if (curve := self._curves[name]) and isfinite(value) and not self._context.is_facts_only:
            curve.add(self._attempt, (self.current_step or 0) if step is None else step, value)

    def step(
        self,
        step: int,
        time: float | None = None,
        seconds: float | None = None,
        since_last: float | None = None,
        tick: float = 0.0,
        data: float | None = None,
        steps: int | None = None,
        line_prefix: str = "",
        printed_data: float | None = None,
    ) -> bool:
        """Adds a record. Returns False for a repeat, whose other values should be skipped too.

        `seconds` is one step's time as printed. `since_last` is the time since the last record,
        give or take `tick`; without it, `seconds` or else the clock is used. `data` is the mean
        wait for data in a step, and `printed_data` that of the printed step if it differs. `steps`
        is how many steps a first record covers.
        """
        if self._context.is_facts_only:
            return False
        if not (0 <= step < MAX_STEPS and 0 <= (seconds or 0) < MAX_SECONDS):
            raise ValueError(step)
        if not abs(since_last or 0) + abs(data or 0) < MAX_SECONDS:
            raise ValueError(step)
        self.records += 1
        if data is not None:
            self.has_data_wait, self._has_running_means = True, printed_data is not None
            self._waits.add(data if printed_data is None else printed_data)
        if self.current_step is not None and step <= self.current_step:
            if step == self.current_step or not self._is_restart(
                self.current_step - step, time, line_prefix
            ):
                self.repeats += 1
                return False
            self.close()
        arrival = self._context.arrival
        now, before = time or arrival, self._time
        if self.first_step is None:
            self.first_step = step
        if self.current_step is not None:
            steps = step - self.current_step
        elif now and not arrival:
            self._attempt_bounds.setdefault(self._attempt, [now, 0.0])
        if self._first:
            self._add_first(steps or 1)
        self.current_step = self.last_step = step
        self._time, self._line_prefix = now, line_prefix
        if steps is None:
            self._first = None if seconds is None else (step, seconds, data)
            self._end = arrival or time or self._end
            return True
        if since_last is None and seconds is not None:
            since_last = seconds * steps
            self._check_timer(seconds, steps)
        if since_last is not None:
            since_last += self._outside
        elif now and before and now >= before:
            since_last = now - before
            tick = ARRIVAL_TICK if not time else 0.0 if now % 1 or before % 1 else tick or 1.0
        else:
            self._close_window(step - steps)
            self._end = arrival or time or self._end
            return True
        self._end = arrival or time or (self._end and self._end + since_last)
        self._interval_steps, self._interval_seconds = steps, since_last
        self._add(step, steps, since_last, tick, seconds, data)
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

    def _is_restart(self, back: int, time: float | None, line_prefix: str) -> bool:
        """Returns whether a step number that went back means a restart.

        The alternative is another rank, which lags or whose output was buffered.
        """
        is_far = back > 2 * self._interval_steps
        is_other = RANK_IN_PREFIX.findall(line_prefix) != RANK_IN_PREFIX.findall(self._line_prefix)
        if is_other and self._has_banners:
            return False
        if time and self._time:
            gap = time - self._time
            return gap > 2 * self._interval_seconds or (gap > 0 and is_far and not is_other)
        return is_far and not is_other and not self._has_banners

    def _add_first(self, interval: int) -> None:
        """Adds the first record, once the second has shown how many steps a record covers."""
        assert self._first
        (step, seconds, data), self._first = self._first, None
        steps = max(min(step, interval), 1)
        if self._end and self._end == self._anchor:
            self._end += seconds * steps
        later = self._checkpoint, self._evaluation, self._outside
        self._checkpoint = self._evaluation = 0.0
        self._add(step, steps, seconds * steps, 0.0, seconds, data)
        self._checkpoint, self._evaluation, self._outside = later

    def _add(
        self,
        step: int,
        steps: int,
        since_last: float,
        tick: float,
        seconds: float | None,
        data: float | None,
    ) -> None:
        paused = self._checkpoint + self._evaluation
        if paused:
            self._open_checkpoint += self._checkpoint
            self._open_evaluation += self._evaluation
            self._open_paused += paused
            self._checkpoint = self._evaluation = self._outside = 0.0
        if data is not None:
            self._open_data += data * steps
        self._open_records += 1
        self._open_steps += steps
        self._open_seconds += since_last
        self._open_end = self._end
        is_precise = self._open_seconds - self._open_paused >= MIN_TICKS_PER_WINDOW * tick
        if seconds is not None:
            self._step_times.add(self._attempt, seconds, paused)
        elif not tick:
            self._step_times.add(self._attempt, since_last / steps, paused)
        elif is_precise:
            self._step_times.add(self._attempt, self._open_seconds / self._open_steps, paused)
        is_start_up = step <= steps and since_last > 0
        if is_start_up or (is_precise and self._open_records >= stride(self.window_count)):
            self._close_window(step)

    def _close_window(self, step: int) -> None:
        carried_wait = 0.0
        if self._open_seconds > 0:
            evaluation = min(self._open_evaluation, self._open_seconds)
            checkpoint = min(self._open_checkpoint, self._open_seconds - evaluation)
            rest = self._open_seconds - evaluation - checkpoint
            data = min(max(self._open_data, 0.0), rest)
            # Ranks take turns to print first, so a mean may jump. The next ones make up for it.
            carried_wait = (self._open_data - data) * self._has_running_means
            place = (self._attempt, step, self._open_steps, self._open_end)
            self._windows.extend((*place, rest - data, data, checkpoint, evaluation))
            self.window_count += 1
            self.seconds += rest
        self._open_records = self._open_steps = 0
        self._open_seconds, self._open_data, self._open_paused = 0.0, carried_wait, 0.0
        self._open_checkpoint = self._open_evaluation = 0.0

    def close(self) -> None:
        """Ends the attempt."""
        if self._first:
            self._add_first(1)
        self._close_window(self.current_step or 0)
        if tail := self._checkpoint + self._evaluation:
            self._attempt_bounds.setdefault(self._attempt, [0.0, 0.0])[1] = tail
        self._context.has_restarted = True
        self._reset()

    @property
    def merit(self) -> tuple[bool, bool, int, float]:
        """A sort key for a file's sequences of steps. The one that sorts highest is used."""
        return self.window_count > 0, self.records > 2, self.priority, self.seconds * self.weight

    def state(self) -> dict[str, Any]:
        keys = ("unit", "epoch_steps", "records", "repeats", "damaged", "first_step", "last_step")
        return {key: getattr(self, key) for key in (*keys, "has_data_wait", "merit")} | {
            "reader": self.format,
            "clock": self.clock,
            "notes": list(self.notes),
        }

    def take(self, is_last: bool) -> dict[str, Any]:
        """Returns what was added since the last call. docs/recordings.md explains the keys."""
        windows, self._windows = self._windows.tolist(), array("d")
        done = [each for each in self._attempt_bounds if each < self._attempt]
        edges = [n for each in done for n in (each, *self._attempt_bounds.pop(each))]
        curves = {name: curve.take(is_last) for name, curve in self._curves.items() if curve}
        added = {
            "windows": windows,
            "singles": self._step_times.take(False),
            "waits": self._waits.take(False),
            "edges": edges,
            "curves": {name: points for name, points in curves.items() if points},
        }
        return {key: value for key, value in added.items() if value}
