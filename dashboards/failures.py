"""Turns an error into a message for the page, so that one bad run or store breaks nothing else."""

import logging
import time

from telemetry.errors import TelemetryError
from telemetry.text.units import duration

UNKNOWN_STATE = "unknown"  # Of a run that was live when its store last answered.


def describe_error(error: Exception) -> str:
    """Returns the message to show. An unexpected error is also logged with its traceback."""
    if isinstance(error, TelemetryError | OSError):
        text = str(error)
        return text[:1].upper() + text[1:] if text.startswith(("there ", "nothing ")) else text
    logging.getLogger("telemetry").error("This is a bug in telemetry.", exc_info=error)
    return f"A bug in telemetry got in the way ({type(error).__name__}). Its terminal has details."


def describe_age(things: str, read_at: float) -> str:
    """Says how old some things are, which were read at a time by `time.time`."""
    return f"{things} are {age(time.time() - read_at)} old."


def age(seconds: float) -> str:
    """Words a duration, with no fraction of a second."""
    return f"{seconds:.0f} s" if seconds < 100 else duration(seconds)
