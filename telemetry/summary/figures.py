"""What a summary holds. Field names are the keys under `summary` in `diagnose --json`."""

from dataclasses import dataclass, field
from enum import StrEnum


class Trend(StrEnum):
    IMPROVING = "improving"
    LEVEL = "level"
    WORSENING = "worsening"
    RECOVERING = "recovering"  # From a setback, and not yet back at its best.
    FLAT = "flat"  # It never improved.


@dataclass(frozen=True)
class Pace:
    samples_per_second: float | None = None
    tokens_per_second: float | None = None
    planned_steps: int | None = None
    remaining_seconds: float | None = None  # After the last step seen, evaluation included.


@dataclass(frozen=True)
class Gpus:
    """The use of the GPUs that the job ran on, during its steady steps."""

    are_fully_used: bool | None = None
    utilization: float | None = None
    power_share: float | None = None  # Of the limit.
    sm_activity: float | None = None
    peak_memory_bytes: float | None = None  # On the fullest GPU.
    memory_size_bytes: float | None = None


@dataclass(frozen=True)
class CurveSummary:
    """A training curve's `last` and `best` are smoothed. A value that overflowed is None."""

    name: str
    kind: str
    is_evaluation: bool
    points: int
    first: float | None
    last: float | None
    last_step: int
    best: float | None
    best_step: int
    recent_change: float | None  # Over its last third, where it has a trend.
    trend: Trend | None
    level_from_step: int | None


@dataclass(frozen=True)
class Progress:
    has_levelled_off: bool | None = None
    level_from_step: int | None = None
    seconds_after_level: float | None = None
    is_overfitting: bool | None = None
    overfitting_from_step: int | None = None
    curves: tuple[CurveSummary, ...] = ()
    nan_from_step: int | None = None  # Of the training loss, if it never recovered.


@dataclass(frozen=True)
class LearningRate:
    first: float | None = None
    peak: float | None = None
    last: float | None = None
    warmup_end_step: int | None = None  # None without a warm-up, and while it lasts.
    decay: str | None = None
    is_given: bool = False  # From the job's settings, as no rate was recorded.


@dataclass(frozen=True)
class File:
    name: str
    bytes: int


@dataclass(frozen=True)
class Checkpoints:
    count: int | None = None
    bytes: int | None = None  # Of the newest that is whole.
    files: tuple[File, ...] = ()  # Its largest.
    every_steps: float | None = None
    every_seconds: float | None = None
    seconds_each: float | None = None  # For which it holds training up.
    share: float | None = None  # Of the steps' time.


@dataclass(frozen=True)
class TrainingSetSize:
    bytes: int | None = None
    files: int | None = None
    samples: int | None = None
    epochs: float | None = None


@dataclass(frozen=True)
class Fact:
    """A fact that the job or the user stated, and that was not measured."""

    name: str
    value: float | str
    source: str  # "job", "user", or "nccl-tests" for a link rate that it measured.


@dataclass(frozen=True)
class Answer:
    question: str
    sentences: tuple[str, ...]


@dataclass(frozen=True)
class Summary:
    pace: Pace = field(default_factory=Pace)
    gpus: Gpus = field(default_factory=Gpus)
    is_network_bound: bool | None = None
    progress: Progress = field(default_factory=Progress)
    learning_rate: LearningRate = field(default_factory=LearningRate)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    training_set: TrainingSetSize = field(default_factory=TrainingSetSize)
    given: tuple[Fact, ...] = ()
    answers: tuple[Answer, ...] = ()
