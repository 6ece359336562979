"""Decides how much a far too long duration counts, and tells the user of each odd record."""

from collections import deque
from math import gcd
from statistics import median_low

from telemetry.importers.strays import HISTORY, IMPLAUSIBLE, MIN_HISTORY, UNUSUAL, Record

MAX_NAMED = 3
MAX_SHARE_OF_RARE = 0.1  # Of the records. More slow steps than this are a fair sample of the rest.
CLOCK_SLACK_SECONDS = 1.0
MIN_SHARE_TO_TELL = 0.03  # Of an attempt's time, that one window adds or lacks.
MIN_RATIO_TO_TELL = 1.25


class Outliers:
    def __init__(self) -> None:
        self.dropped = 0  # Records, or their durations.
        self._faults: list[str] = []
        self._remarks: list[str] = []
        self._counted_once: list[int] = []
        self._spikes = self._spike_period = self._last_spike = 0
        self._last_wait = 0.0
        self._step_seconds: deque[float] = deque(maxlen=HISTORY)
        self._first_windows: list[tuple[int, int, float]] = []
        # The two windows furthest from the usual: seconds off, last step, times the usual.
        self._furthest = [(0.0, 0, 1.0)] * 2
        self._earlier_seconds = 0.0

    def drop(self, step: int, fault: str, what: str = "record") -> None:
        self.dropped += 1
        if len(self._faults) < MAX_NAMED:
            self._faults.append(f"The stray {what} of step {step:,} is left out: {fault}.")

    def spike(self, last: Record | None, record: Record, steps: int, records: int) -> float:
        """Returns the time since the last record, for one that prints a far too long step."""
        seconds, usual = record.seconds or 0.0, record.neighbours_seconds or 0.0
        total = seconds * steps
        self._spikes += 1
        if self._spikes > 1:
            self._spike_period = gcd(self._spike_period, record.step - self._last_spike)
        self._last_spike = record.step
        by_clock = record.seconds_after(last) if last else None
        if by_clock is not None and by_clock >= usual * steps / UNUSUAL:
            if seconds > max(by_clock + CLOCK_SLACK_SECONDS, IMPLAUSIBLE * usual):
                self.drop(record.step, "the timestamps leave no room for it", "duration")
            total = min(total, by_clock)
        elif steps > 1 and not record.is_mean:
            is_for_data = (record.data or 0.0) > seconds / 2
            is_periodic = self._spike_period != steps and not is_for_data
            if is_periodic or self._spikes <= MAX_SHARE_OF_RARE * records:
                total = seconds + usual * (steps - 1)
                self._counted_once.append(record.step)
        return total

    def wait(self, record: Record, step_seconds: float, steps: int) -> float:
        """Returns the mean wait for data in a record's steps, which take `step_seconds` each."""
        data, seconds = record.data or 0.0, record.seconds or step_seconds
        # With only a clock, the printed step may be a long one among the record's steps.
        room = UNUSUAL * seconds if record.seconds else seconds * steps + CLOCK_SLACK_SECONDS
        if not 0 <= data <= room:
            self.drop(record.step, "it does not fit in the step", "wait for data")
            return self._last_wait
        if record.neighbours_seconds and seconds > step_seconds > record.neighbours_seconds:
            # The long step counts once, and so does its wait.
            share = (step_seconds - record.neighbours_seconds) / (
                seconds - record.neighbours_seconds
            )
            return self._last_wait + share * (data - self._last_wait)
        self._last_wait = data
        return min(data, UNUSUAL * seconds) if seconds else data

    def window(self, step: int, steps: int, seconds: float) -> None:
        """Compares a window with those before it. The first ones are compared with the next."""
        if len(self._step_seconds) < HISTORY:
            self._first_windows.append((step, steps, seconds))
        else:
            self._compare(step, steps, seconds)
        self._step_seconds.append(seconds / steps)
        if len(self._first_windows) == HISTORY:
            self._compare_first()

    def _compare_first(self) -> None:
        first, self._first_windows = self._first_windows, []
        for step, steps, seconds in first if len(self._step_seconds) > MIN_HISTORY else ():
            if step > 1:  # The first step is expected to be slow.
                self._compare(step, steps, seconds)

    def _compare(self, step: int, steps: int, seconds: float) -> None:
        usual = median_low(self._step_seconds) * steps
        if usual and (off := abs(seconds - usual)) > self._furthest[1][0]:
            self._furthest = sorted([self._furthest[0], (off, step, seconds / usual)], reverse=True)

    def end_attempt(self, total_seconds: float) -> None:
        """Remarks on a window that alone moves the attempt's mean, as nothing proves it wrong."""
        self._compare_first()
        (off, step, ratio), (second, _, _) = self._furthest
        seconds, self._earlier_seconds = total_seconds - self._earlier_seconds, total_seconds
        is_alone = off > 2 * second and not 1 / MIN_RATIO_TO_TELL < ratio < MIN_RATIO_TO_TELL
        if is_alone and off > MIN_SHARE_TO_TELL * seconds and len(self._remarks) < MAX_NAMED:
            self._remarks.append(
                f"The record of step {step:,} shows {ratio:,.2f} times the usual time, which moves "
                "the mean. It is kept, as nothing in the log contradicts it."
            )
        self._furthest = [(0.0, 0, 1.0)] * 2
        self._step_seconds.clear()

    def notes(self) -> list[str]:
        notes = [*self._faults]
        if more := self.dropped - len(self._faults):
            notes.append(f"Stray records that are left out besides those: {more:,}.")
        if once := self._counted_once:
            which = ", ".join(f"{step:,}" for step in once[:MAX_NAMED])
            rest = f" and {len(once) - MAX_NAMED:,} more" * (len(once) > MAX_NAMED)
            notes.append(
                "A printed step that is far longer than the others counts once, and not for every "
                f"step since the record before: step {which}{rest}."
            )
        return notes + self._remarks
