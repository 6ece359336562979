"""Reads the span that a run's *from* and *to* name."""

import math
import re

from dashboards.figures.frame import clock
from telemetry.models.counters import Span
from telemetry.text import parsing

CLOCK_TIME = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]\d(?:\.\d*)?)")


def chosen_span(start: str | None, end: str | None, run_seconds: float) -> Span | None:
    """Returns the span in seconds since the run began, or None if neither edge is given.

    Bad text raises a ValueError that says what to write.
    """
    start, end = (start or "").strip(), (end or "").strip()
    if not start and not end:
        return None
    span = Span(_seconds(start) if start else 0.0, _seconds(end) if end else math.inf)
    if span.start >= span.end:
        raise ValueError(f"From ({clock(span.start)}) must be before to ({clock(span.end)}).")
    if span.start >= run_seconds:
        raise ValueError(
            f"From ({clock(span.start)}) is past the run's end ({clock(run_seconds)})."
        )
    return span


def _seconds(text: str) -> float:
    if found := CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds = (float(each or 0) for each in found.groups())
        return 3600 * hours + 60 * minutes + seconds
    try:
        return parsing.seconds(text)
    except ValueError:
        raise ValueError(
            f"“{text[:40]}” is not a time since the run began, such as 90, 1:30 or 2h."
        ) from None
