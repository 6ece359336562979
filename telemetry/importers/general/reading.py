"""What the fields of a log's rows were found to mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Row = Mapping[str, Any]

# Keys of a row of text. No field's own name has a line break.
PREFIX = "\nprefix"  # The text ahead of the fields, with any timestamp and rank.
MEAN, TOTAL = "\nmean", "\ntotal"  # After a field's name: the 0.6 of `0.5 (0.6)`, the 90 of `5/90`.
COUNT = "count"  # The name of a bare `[5/90]`.

# What a duration covers.
ONE_STEP, INTERVAL, SINCE_START, RATE = "one step", "interval", "since start", "rate"


class Duration(NamedTuple):
    name: str
    unit: float  # In seconds.
    covers: str


class AmbiguousError(Exception):
    """Two readings are possible. The message names both, and the flag that settles it."""


@dataclass
class Reading:
    step: str | None = None  # With none, each row is a step.
    unit: str = "step"  # What `step` counts.
    per_step: int = 1  # How far it moves in a step, if it counts samples.
    interval: int = 1  # The usual steps between two rows.
    epoch: str | None = None
    first_epoch: int = 0  # Whether epochs are numbered from 0 or from 1.
    starts_again: bool = False  # `step` does, in each epoch. If not, later rows may still show it.
    rank: str | None = None
    split: str | None = None  # It says whether a row is of training or of evaluation.
    is_rising: bool = False  # `step` was seen to count up.
    has_loss: bool = False
    curve_kinds: frozenset[str] = frozenset()  # Of training.
    has_curves: bool = False
    timestamp: tuple[str, ...] = ()  # One field, or a date and a time of day.
    seconds: Duration | None = None
    is_mean: bool = False  # `seconds` is of all steps since the last row, and not just of the last.
    seconds_exclude_data: bool = False  # A step's length is then `seconds` plus `data`.
    has_running_means: bool = False  # Of `seconds` and `data`, since the epoch began.
    is_mean_bare: bool = False  # `seconds` is that mean itself, and has no bracket.
    mean_rounding: float = 0.0
    elapsed: Duration | None = None
    data: Duration | None = None
    tick: float = 0.0  # The precision of `elapsed`, or else of `timestamp`.
    remarks: list[str] = field(default_factory=list)  # What the names alone did not settle.

    @property
    def is_timed(self) -> bool:
        return bool(self.timestamp or self.seconds or self.elapsed)

    def summary(self) -> str:
        """Returns a sentence that says which field is which."""
        parts = [f'"{self.step}" counts the {self.unit}s']
        if self.step == COUNT:
            parts = [f"the n of n/N counts the {self.unit}s"]
        if self.epoch and self.step == self.epoch + TOTAL:
            parts = [f'"{self.epoch}" is the epoch and the step']
        elif self.epoch:
            parts.append(f'"{self.epoch}" is the epoch')
        parts += [describe(each, self.unit) for each in (self.elapsed, self.seconds) if each]
        if self.is_mean_bare:
            parts[-1] += ", as a running mean"
        elif self.has_running_means:
            parts[-1] += ", with its running mean in brackets"
        if self.timestamp and not (self.elapsed or self.seconds):
            parts.append("the timestamps give the time")
        if self.data:
            parts.append(f'"{self.data.name}" is the wait for data')
        return f"Inferred: {'; '.join(parts)}."


def describe(duration: Duration, unit: str = "step") -> str:
    meaning = {
        ONE_STEP: f"the length of one {unit}",
        INTERVAL: "the time since the record before",
        SINCE_START: "the time since the start",
        RATE: f"the {unit}s in a second",
    }[duration.covers]
    return f'"{duration.name}" is {meaning}'
