"""Finds the records of a log whose step number or time contradicts the records around them."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low

RANK_IN_PREFIX = re.compile(
    r"^\s*[\w.-]+:\s|\[\d+(?:,\d+)?\]<std|(?:rank|rk|default|worker|pid)\W{0,2}\d+", re.I
)
UNUSUAL = 3.0  # Times the usual. Steps vary less than this unless something else happens in them.
IMPLAUSIBLE = 10.0  # Times the usual, for a first or last record, which has only one neighbour.
MAX_FIRST_STEP_SECONDS = 3600  # Compiling may take long, but not longer.
HISTORY, MIN_HISTORY = 7, 3  # Records that tell what is usual.
FIRST_STEPS_HELD, MAX_HELD = 6, 64

WRONG_STEP = "its step number does not fit the records around it"
WRONG_TIME = "its time does not fit the records around it"


@dataclass(slots=True, eq=False)
class Record:
    """A line that names a step. `StepLog.step` explains the fields."""

    step: int
    time: float | None = None
    seconds: float | None = None
    since_last: float | None = None
    tick: float = 0.0
    data: float | None = None
    steps: int | None = None
    line_prefix: str = ""
    elapsed: float | None = None
    waited: float | None = None
    is_mean: bool = True
    arrival: float | None = None
    paused: float = 0.0  # Checkpoints and evaluation since the record before.
    neighbours_seconds: float | None = None  # The usual `seconds`, if this one alone is far off.
    values: list[Callable[[], None]] = field(default_factory=list)  # They add its curves' points.
    later: list[Callable[[], None]] = field(default_factory=list)  # What the log said after it.

    def seconds_after(self, earlier: "Record") -> float | None:
        """Returns the time between two records by the log's own clock, if it has one."""
        if self.elapsed is not None and earlier.elapsed is not None:
            return self.elapsed - earlier.elapsed
        return self.time - earlier.time if self.time and earlier.time else None

    def has_rank_of(self, other: "Record") -> bool:
        return RANK_IN_PREFIX.findall(self.line_prefix) == RANK_IN_PREFIX.findall(other.line_prefix)

    def is_before(self, earlier: "Record") -> bool:
        """Returns whether the clock went back since a record that came earlier in the log."""
        is_back = (self.seconds_after(earlier) or 0.0) < -self.tick
        return is_back or (self.time or 0.0) < ((self.time and earlier.time) or 0.0) - 1


class StrayFilter:
    """Passes usual records on at once, and holds others until the next record explains them."""

    def __init__(self) -> None:
        self.held: list[Record] = []
        self.last: Record | None = None
        self._steps: deque[int] = deque(maxlen=HISTORY)
        self._intervals: deque[int] = deque(maxlen=HISTORY)
        self._clock_seconds: deque[float] = deque(maxlen=HISTORY)  # A step's, by the clock.
        self._printed_seconds: deque[float] = deque(maxlen=HISTORY)

    def passes(self, record: Record) -> bool:
        """Takes a record. Returns False if it is held, and then `release` gives it later."""
        is_known = self.last is not None or record.arrival is not None
        if not self.held and is_known and not self._is_unusual(record):
            self._accept(record)
            return True
        self.held.append(record)
        return False

    def release(self, is_end: bool) -> Iterator[tuple[Record, str | None]]:
        """Yields the held records that can be judged by now, each with its fault if it is stray."""
        held = self.held
        while held:
            record, is_due = held[0], is_end or len(held) >= MAX_HELD
            if self.last is None:
                distinct = list({each.step: each for each in reversed(held)}.values())[::-1]
                if len(distinct) < FIRST_STEPS_HELD and not is_due:
                    return
                others = [each for each in held if each in distinct and each is not record]
                self._learn_usual(others)
                fault = self._fault_of_first(record, others)
                following = others[0] if others else None
            elif self._is_unusual(record):
                following = next(self._witnesses(record, self.last), None)
                if following is None and not is_due:
                    return
                fault = self._fault(self.last, record, following)
            else:
                fault = following = None
            if not fault:
                if self._is_spike(record) and not (following and self._is_spike(following)):
                    record.neighbours_seconds = median_low(self._printed_seconds)
                self._accept(record)
            yield held.pop(0), fault

    def _witnesses(self, record: Record, last: Record) -> Iterator[Record]:
        return (
            each for each in self.held[1:] if each.step != last.step and each.has_rank_of(record)
        )

    def _accept(self, record: Record) -> None:
        last = self.last
        if last is None or record.step > last.step:
            self.last = record
            self._steps.append(record.step)
            if record.seconds:
                self._printed_seconds.append(record.seconds)
            if last:
                self._intervals.append(steps := record.step - last.step)
                if (seconds := record.seconds_after(last)) is not None:
                    self._clock_seconds.append(max(seconds, 0.0) / steps)

    def _learn_usual(self, records: list[Record]) -> None:
        pairs = [(a, b) for a, b in pairwise(records) if b.step > a.step]
        gaps = ((b.seconds_after(a), b.step - a.step) for a, b in pairs)
        paces = [seconds / steps for seconds, steps in gaps if seconds is not None and seconds >= 0]
        printed = [each.seconds for each in records if each.seconds]
        if len(pairs) >= 2:
            self._intervals.extend([median_low(b.step - a.step for a, b in pairs)] * MIN_HISTORY)
        for history, values in ((self._clock_seconds, paces), (self._printed_seconds, printed)):
            if len(values) >= 2:
                history.extend([median_low(values)] * MIN_HISTORY)

    def _is_spike(self, record: Record) -> bool:
        if record.seconds is None or len(self._printed_seconds) < MIN_HISTORY:
            return False
        return record.seconds > UNUSUAL * median_low(self._printed_seconds)

    def _slowdown(self, earlier: Record, record: Record) -> float | None:
        """Returns the clock's time between two records, over the usual for so many steps."""
        seconds = record.seconds_after(earlier)
        if seconds is None or len(self._clock_seconds) < MIN_HISTORY:
            return None
        usual = median_low(self._clock_seconds) * (record.step - earlier.step)
        tick = record.tick or (0.0 if seconds % 1 else 1.0)
        return (seconds - record.paused + tick) / max(usual + tick, 1e-9)

    def _is_unusual(self, record: Record) -> bool:
        last = self.last
        if last is None or record.step == last.step or len(self._intervals) < MIN_HISTORY:
            return False
        if record.step < last.step:
            return record.has_rank_of(last)
        return (
            record.step - last.step > max(self._intervals)
            or record.is_before(last)
            or (self._slowdown(last, record) or 0.0) > UNUSUAL
            or self._is_spike(record)
        )

    def _is_leap(self, earlier: Record, record: Record, times: float) -> bool:
        """Returns whether the step number rose by far more than usual, and the clock did not."""
        is_far = record.step - earlier.step > times * max(self._intervals)
        return is_far and (self._slowdown(earlier, record) or 0.0) < 1 / UNUSUAL

    def _fault(self, last: Record, record: Record, following: Record | None) -> str | None:
        is_far_back = record.step < last.step - 2 * median_low(self._intervals)
        if following is None:
            if len(self.held) > 1:
                return None
            is_far_on = record.step - last.step > IMPLAUSIBLE * max(self._intervals)
            if is_far_back or is_far_on or self._is_leap(last, record, UNUSUAL):
                return WRONG_STEP
            if record.step < last.step:
                return None
            is_late = (self._slowdown(last, record) or 0.0) > IMPLAUSIBLE
            return WRONG_TIME if is_late or record.is_before(last) else None
        if following.step < last.step or following.is_before(last):
            return None  # The log goes on from this record, as after a restart.
        is_unseen = record.step < last.step and record.step not in self._steps
        if is_far_back or is_unseen or record.step > following.step:
            return WRONG_STEP
        is_out_of_order = following.is_before(record) or (
            record.is_before(last) and record.has_rank_of(last)
        )
        return WRONG_TIME if is_out_of_order and record.step > last.step else None

    def _fault_of_first(self, record: Record, others: list[Record]) -> str | None:
        own = [each for each in others if each.has_rank_of(record)]
        if len(own) < MIN_HISTORY or not self._intervals:
            return None
        second, third = own[:2]
        if record.step > third.step > second.step:
            return WRONG_STEP
        if second.step > third.step or second.step < record.step or third.is_before(second):
            return None  # The fault is a later record's.
        if record.step > 1 and self._is_leap(record, second, IMPLAUSIBLE):
            return WRONG_STEP
        is_early = (second.seconds_after(record) or 0.0) > MAX_FIRST_STEP_SECONDS and (
            self._slowdown(record, second) or 0.0
        ) > IMPLAUSIBLE
        return WRONG_TIME if is_early or third.is_before(record) else None
