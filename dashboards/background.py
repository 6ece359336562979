"""Makes a slow call in a thread of its own, so that a page can choose how long it waits."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from dashboards.pacing import Pacing

T = TypeVar("T")
FRESH_SECONDS = 2.0
OVERDUE_SECONDS = 20.0  # A result that should have been renewed this long ago is out of date.


@dataclass(frozen=True)
class CallResult(Generic[T]):
    value: T
    made_at: float  # By `time.time`.


class BackgroundCall(Generic[T]):
    """The last result of a call, which is repeated for as long as pages ask, one at a time."""

    def __init__(self, call: Callable[[], T], backs_off: bool = True) -> None:
        self._call, self._backs_off, self._pacing = call, backs_off, Pacing(FRESH_SECONDS)
        self._lock, self._done = threading.Lock(), threading.Event()
        self._done.set()
        self._started_at = self._due_at = -math.inf
        self._error: Exception | None = None
        self.last: CallResult[T] | None = None  # Of the last call that succeeded.

    def renew(self, is_urgent: bool = False) -> threading.Event:
        """Starts a call if one is due. Returns an event that is set once none is under way."""
        with self._lock:
            if self._done.is_set() and (is_urgent or time.monotonic() >= self._due_at):
                self._done, self._started_at = threading.Event(), time.monotonic()
                threading.Thread(target=self._work, daemon=True).start()
            return self._done

    @property
    def running_seconds(self) -> float:
        """How long the call that is under way has taken, or 0 if none is."""
        return 0.0 if self._done.is_set() else time.monotonic() - self._started_at

    @property
    def error(self) -> Exception | None:
        """Why the last call failed, unless that is out of date."""
        return None if self._is_overdue else self._error

    @property
    def current(self) -> CallResult[T] | None:
        """The last call's result, unless it failed or is out of date."""
        return None if self._error or self._is_overdue else self.last

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() > self._due_at + OVERDUE_SECONDS

    def _work(self) -> None:
        try:
            self.last, self._error = CallResult(self._call(), time.time()), None
        except Exception as error:
            self._error = error
        now = time.monotonic()
        seconds = now - self._started_at if self._backs_off and not self._error else 0.0
        self._due_at = now + self._pacing.pause_after(seconds)
        self._done.set()
