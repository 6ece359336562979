"""How a job failed. A run holds this, and so does its diagnosis."""

from dataclasses import dataclass

NAN_LOSS = "nan-loss"  # The kind of the finding that the training loss has turned NaN.
STOP_SIGNALS = ("SIGINT", "SIGTERM")  # From the user or a scheduler, and no fault of the job's.


@dataclass(frozen=True)
class Failure:
    """The first process to fail. What is not known is None."""

    rank: int | None = None
    node: str | None = None
    step: int | None = None  # The last that was recorded, or 0.
    status: int | None = None  # None if a signal ended the process.
    signal: str | None = None  # Such as "SIGKILL". A shell's status 137 gives both.
    error: str | None = None  # The class of an uncaught exception.

    @property
    def is_stop(self) -> bool:
        return self.signal in STOP_SIGNALS
