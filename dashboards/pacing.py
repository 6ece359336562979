"""Spaces out work that is repeated, so that slow work takes only a part of the time."""

BACKOFF_FACTOR = 5  # Work is repeated after this many times as long as it takes.


class Pacing:
    """Gives the pause after each repetition, from the shorter of the last two.

    One long repetition tells of a store that had hung, and must not delay the recovery.
    """

    def __init__(self, least_seconds: float) -> None:
        self._least_seconds, self._last_seconds = least_seconds, 0.0

    def pause_after(self, seconds: float) -> float:
        usual, self._last_seconds = min(seconds, self._last_seconds), seconds
        return max(self._least_seconds, BACKOFF_FACTOR * usual)
