"""Sums a log's records into windows, which get longer as the log does."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import sub, truediv
from typing import Any

from telemetry.importers.points import DownsampledSeries, stride, with_whole_numbers
from telemetry.importers.regular_rows import RegularRows

WINDOW_FIELDS = ("attempt", "step", "steps", "end", "other", "data", "checkpoint", "evaluation")
# A coarse clock is read over this many ticks, so that rounding matters little.
MIN_TICKS_PER_WINDOW = 5


@dataclass(slots=True)
class Interval:
    """The steps of one record or more. `seconds` includes the other lengths."""

    step: int = 0  # The last one.
    steps: int = 0
    end: float = 0.0
    seconds: float = 0.0
    data: float = 0.0
    checkpoint: float = 0.0
    evaluation: float = 0.0


class Windows:
    """`on_window` is given each window's last step, its steps and their seconds."""

    def __init__(self, on_window: Callable[[int, int, float], None]) -> None:
        self.attempt = self.count = 0
        self.seconds = 0.0  # Of all steps, without checkpoints and evaluation.
        # A mean jumps when ranks take turns to print first, and one printed step may have waited
        # for longer than its window's mean step. The next windows then make up for it.
        self.carries_wait = False
        self.waits = DownsampledSeries()
        self._on_window = on_window
        self._numbers, self._step_times = array("d"), DownsampledSeries()
        self._open, self._open_records = Interval(), 0

    def next_attempt(self) -> None:
        self.attempt += 1
        self._open = Interval()

    def add(self, interval: Interval, tick: float, printed_seconds: float | None) -> None:
        """Adds a record's interval, whose length is known to within `tick`."""
        window, paused = self._open, interval.checkpoint + interval.evaluation
        window.step, window.end = interval.step, interval.end
        window.steps += interval.steps
        window.seconds += interval.seconds
        window.data += interval.data
        window.checkpoint += interval.checkpoint
        window.evaluation += interval.evaluation
        self._open_records += 1
        stepping = window.seconds - window.checkpoint - window.evaluation
        is_precise = stepping >= MIN_TICKS_PER_WINDOW * tick
        if printed_seconds is not None:
            self._step_times.add(self.attempt, printed_seconds, paused)
        elif not tick:
            self._step_times.add(self.attempt, interval.seconds / interval.steps, paused)
        elif is_precise:
            self._step_times.add(self.attempt, window.seconds / window.steps, paused)
        is_start_up = interval.step <= interval.steps and interval.seconds > 0
        if is_start_up or (is_precise and self._open_records >= stride(self.count)):
            self.close()

    def close(self) -> None:
        """Ends the open window."""
        window, self._open, self._open_records = self._open, Interval(), 0
        if window.seconds > 0:
            evaluation = min(window.evaluation, window.seconds)
            checkpoint = min(window.checkpoint, window.seconds - evaluation)
            rest = window.seconds - evaluation - checkpoint
            data = min(max(window.data, 0.0), rest)
            self._open.data = (window.data - data) * self.carries_wait
            place = (self.attempt, window.step, window.steps, window.end)
            self._numbers.extend((*place, rest - data, data, checkpoint, evaluation))
            self.count += 1
            self.seconds += rest
            self._on_window(window.step, window.steps, rest)

    def add_untimed(self, step: int, steps: int) -> None:
        self._numbers.extend((self.attempt, step, steps, 0, 0, 0, 0, 0))
        self.count += 1

    def extend(
        self, rows: RegularRows, sums: tuple[list[float], ...], ends: Sequence[float]
    ) -> None:
        """Adds whole windows. `sums` has their steps, their seconds and their waits for data."""
        steps, seconds, data = sums
        singles = rows.seconds or list(map(truediv, seconds, steps))
        if self._open.checkpoint or self._open.evaluation or self._open.seconds < 0:
            self.close()
        else:  # By itself, the open window may be too short for the clock.
            steps[0] += self._open.steps
            seconds[0] += self._open.seconds
            data[0] = min(max(data[0] + self._open.data, 0.0), seconds[0])
            self._open, self._open_records = Interval(), 0
        columns = rows.last_steps, steps, ends, map(sub, seconds, data), data
        windows = zip(repeat(self.attempt), *columns, repeat(0), repeat(0))
        self._numbers.extend(chain.from_iterable(windows))
        for kept in self._step_times.keep_of(len(singles)):
            self._step_times.store(zip(repeat(self.attempt), singles[kept], repeat(0)))
        for kept in self.waits.keep_of(len(rows.data)):
            self.waits.store(zip(rows.data[kept]))
        self.count += len(steps)
        self.seconds += sum(seconds)

    def take(self) -> dict[str, Any]:
        """Returns what was added since the last call, by its stored keys."""
        numbers, self._numbers = self._numbers.tolist(), array("d")
        return {
            "windows": with_whole_numbers(numbers, len(WINDOW_FIELDS)),
            "singles": with_whole_numbers(self._step_times.take(False), 3),
            "waits": self.waits.take(False),
        }
