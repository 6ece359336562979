"""Collects one count of steps: its windows, curves and facts, through repeats and restarts."""

import re
from array import array
from math import inf, isfinite
from typing import Any

from telemetry.importers import clock, names
from telemetry.importers.context import Context
from telemetry.importers.points import Points, stride

WINDOW_FIELDS = ("attempt", "step", "steps", "end", "other", "data", "checkpoint", "evaluation")
MOST_STEPS, LONGEST_SECONDS = 1e12, 1e8
MOST_CURVES, CURVE_IN_FULL = 64, 5_000
TICKS_A_WINDOW = 5  # A coarse clock is read over this many ticks, so that rounding matters little.
ARRIVAL_TICK = 0.02
SAME_LENGTH = 0.1  # A record that is longer by a pause's time, within this share, has it inside.
SPEAKER = re.compile(
    r"^\s*[\w.-]+:\s|\[\d+(?:,\d+)?\]<std|(?:rank|rk|default|worker|pid)\W{0,2}\d+", re.I
)


class Log:
    """A record is a line that names a step. A window sums one record or more."""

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
        self._singles, self._waits = Points(), Points()
        self._curves: dict[str, Points | None] = {}
        self._curve_count = 0
        self._edges: dict[int, list[float]] = {}
        self._has_banners = self._has_running_means = self._timer_stops = False
        self._attempt = 0
        self._reset()

    def _reset(self) -> None:
        self._attempt += 1
        self.at: int | None = None  # The attempt's newest step.
        self._time: float | None = None
        self._speaker = ""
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
        """The job has printed what it prints only as it starts."""
        self._has_banners = True
        if self.at is not None:
            self.close()
        if time:
            self._edges.setdefault(self._attempt, [time, 0.0])

    def begin(self, step: int, time: float | None = None) -> None:
        """The first record will count from here."""
        if self.at is None and not self._context.is_past:
            self.at, self._time = step, time or self._context.arrival
            self._end = self._context.arrival or time or self._anchor

    def anchor(self, time: float) -> None:
        """About when the first step began, for records that have no time of their own."""
        self._anchor = self._end = time
        if self.clock == clock.NONE:
            self.clock = clock.NEARBY

    def pause(self, phase: str, seconds: float, is_inside: bool = True) -> None:
        """A `checkpoint` or an `evaluation`, inside or outside the next record's printed time."""
        if self.at is None or not 0 < seconds < LONGEST_SECONDS:
            return
        if phase == "checkpoint":
            self._checkpoint += seconds
        else:
            self._evaluation += seconds
        self._outside += 0.0 if is_inside else seconds

    def value(self, name: str, value: float, step: int | None = None) -> None:
        """Kept if its name is that of a loss, a score or a learning rate."""
        if name not in self._curves:
            if len(self._curves) > 100 * MOST_CURVES:
                return
            is_kept = self._curve_count < MOST_CURVES and bool(names.curve_kind(name))
            self._curves[name] = Points(CURVE_IN_FULL) if is_kept else None
            self._curve_count += is_kept
        if (curve := self._curves[name]) and isfinite(value) and not self._context.is_past:
            curve.add(self._attempt, (self.at or 0) if step is None else step, value)

    def step(
        self,
        step: int,
        time: float | None = None,
        seconds: float | None = None,
        lasted: float | None = None,
        tick: float = 0.0,
        data: float | None = None,
        steps: int | None = None,
        speaker: str = "",
        printed_data: float | None = None,
    ) -> bool:
        """False for a repeat, whose other values should be left out too.

        `seconds` is a step's time as printed. `lasted` is the time since the last record, give
        or take `tick`; without it, `seconds` or else the clock tells. `data` is the wait for
        data in a step, and `printed_data` that of the printed step if it was another. `steps` is
        how many a first record covers.
        """
        if self._context.is_past:
            return False
        if not (0 <= step < MOST_STEPS and 0 <= (seconds or 0) < LONGEST_SECONDS):
            raise ValueError(step)
        if not abs(lasted or 0) + abs(data or 0) < LONGEST_SECONDS:
            raise ValueError(step)
        self.records += 1
        if data is not None:
            self.has_data_wait, self._has_running_means = True, printed_data is not None
            self._waits.add(data if printed_data is None else printed_data)
        if self.at is not None and step <= self.at:
            if step == self.at or not self._is_restart(self.at - step, time, speaker):
                self.repeats += 1
                return False
            self.close()
        arrival = self._context.arrival
        now, before = time or arrival, self._time
        if self.first_step is None:
            self.first_step = step
        if self.at is not None:
            steps = step - self.at
        elif now and not arrival:
            self._edges.setdefault(self._attempt, [now, 0.0])
        if self._first:
            self._add_first(steps or 1)
        self.at = self.last_step = step
        self._time, self._speaker = now, speaker
        if steps is None:
            self._first = None if seconds is None else (step, seconds, data)
            self._end = arrival or time or self._end
            return True
        if lasted is None and seconds is not None:
            lasted = seconds * steps
            self._check_timer(seconds, steps)
        if lasted is not None:
            lasted += self._outside
        elif now and before and now >= before:
            lasted = now - before
            tick = ARRIVAL_TICK if not time else 0.0 if now % 1 or before % 1 else tick or 1.0
        else:
            self._close_window(step - steps)
            self._end = arrival or time or self._end
            return True
        self._end = arrival or time or (self._end and self._end + lasted)
        self._interval_steps, self._interval_seconds = steps, lasted
        self._add(step, steps, lasted, tick, seconds, data)
        return True

    def _check_timer(self, seconds: float, steps: int) -> None:
        """In some versions, a trainer's timer runs on through a pause."""
        longer = (seconds - self._usual_seconds) * steps
        if not self._outside:
            self._usual_seconds = seconds
        elif seconds * steps < self._outside:
            self._timer_stops = True
        elif not self._timer_stops and abs(longer / self._outside - 1) < SAME_LENGTH:
            self._outside = 0.0

    def _is_restart(self, back: int, time: float | None, speaker: str) -> bool:
        """Or else another rank, which lags or whose output was held back."""
        is_far = back > 2 * self._interval_steps
        is_other = SPEAKER.findall(speaker) != SPEAKER.findall(self._speaker)
        if is_other and self._has_banners:
            return False
        if time and self._time:
            gap = time - self._time
            return gap > 2 * self._interval_seconds or (gap > 0 and is_far and not is_other)
        return is_far and not is_other and not self._has_banners

    def _add_first(self, interval: int) -> None:
        """Only the second record shows how many steps the first one stands for."""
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
        lasted: float,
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
        self._open_seconds += lasted
        self._open_end = self._end
        is_sure = self._open_seconds - self._open_paused >= TICKS_A_WINDOW * tick
        if seconds is not None:
            self._singles.add(self._attempt, seconds, paused)
        elif not tick:
            self._singles.add(self._attempt, lasted / steps, paused)
        elif is_sure:
            self._singles.add(self._attempt, self._open_seconds / self._open_steps, paused)
        is_start_up = step <= steps and lasted > 0
        if is_start_up or (is_sure and self._open_records >= stride(self.window_count)):
            self._close_window(step)

    def _close_window(self, step: int) -> None:
        owed = 0.0
        if self._open_seconds > 0:
            evaluation = min(self._open_evaluation, self._open_seconds)
            checkpoint = min(self._open_checkpoint, self._open_seconds - evaluation)
            rest = self._open_seconds - evaluation - checkpoint
            data = min(max(self._open_data, 0.0), rest)
            # Ranks take turns to print first, so a mean may jump. The next ones make up for it.
            owed = (self._open_data - data) * self._has_running_means
            place = (self._attempt, step, self._open_steps, self._open_end)
            self._windows.extend((*place, rest - data, data, checkpoint, evaluation))
            self.window_count += 1
            self.seconds += rest
        self._open_records = self._open_steps = 0
        self._open_seconds, self._open_data, self._open_paused = 0.0, owed, 0.0
        self._open_checkpoint = self._open_evaluation = 0.0

    def close(self) -> None:
        """Ends the attempt."""
        if self._first:
            self._add_first(1)
        self._close_window(self.at or 0)
        if tail := self._checkpoint + self._evaluation:
            self._edges.setdefault(self._attempt, [0.0, 0.0])[1] = tail
        self._context.has_restarted = True
        self._reset()

    @property
    def merit(self) -> tuple[bool, bool, int, float]:
        """A file may hold several counts of steps. The one with the most merit is taken."""
        return self.window_count > 0, self.records > 2, self.priority, self.seconds * self.weight

    def state(self) -> dict[str, Any]:
        keys = ("unit", "epoch_steps", "records", "repeats", "damaged", "first_step", "last_step")
        return {key: getattr(self, key) for key in (*keys, "has_data_wait", "merit")} | {
            "reader": self.format,
            "clock": self.clock,
            "notes": list(self.notes),
        }

    def take(self, is_last: bool) -> dict[str, Any]:
        """What has been added since the last call. docs/recordings.md explains the keys."""
        windows, self._windows = self._windows.tolist(), array("d")
        done = [each for each in self._edges if each < self._attempt]
        edges = [n for each in done for n in (each, *self._edges.pop(each))]
        curves = {name: curve.take(is_last) for name, curve in self._curves.items() if curve}
        added = {
            "windows": windows,
            "singles": self._singles.take(False),
            "waits": self._waits.take(False),
            "edges": edges,
            "curves": {name: points for name, points in curves.items() if points},
        }
        return {key: value for key, value in added.items() if value}
