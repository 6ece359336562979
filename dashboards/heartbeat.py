"""Tells whether Prometheus answers, and lets a page wait for it only while it does."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from dashboards.background import BackgroundCall
from dashboards.failures import describe_error
from telemetry.errors import TelemetryError
from telemetry.stores.prometheus import Prometheus

T = TypeVar("T")
Connect = Callable[[str | None], Prometheus]  # Makes a store for one owner's runs, or for all.

SILENT_SECONDS = 5.0  # A server that takes longer to tell the time is taken to have stopped.
BRIEF_SECONDS = 1.0  # The most that a page waits if it has something else to show.
CHECK_SECONDS = 0.1
MAX_WAITING_REQUESTS = 16  # The web server has this many threads to spare.


class Heartbeat:
    """Asks Prometheus for the time, every few seconds in which a page needs it."""

    def __init__(self, connect: Connect) -> None:
        self._name = f"Prometheus at {connect(None).url}"
        self._beat = BackgroundCall(lambda: connect(None).now, backs_off=False)
        self._places = threading.BoundedSemaphore(MAX_WAITING_REQUESTS)

    def failure(self) -> str | None:
        """Says why the server cannot be used now, if it cannot. It never waits."""
        self._beat.renew()
        if error := self._beat.error:
            return describe_error(error)
        is_silent = self._beat.running_seconds > SILENT_SECONDS
        return f"{self._name} does not answer." if is_silent else None

    def beat_now(self) -> None:
        """Asks at once, as after an error, so that `failure` tells if the server is the cause."""
        self._beat.renew(is_urgent=True).wait(BRIEF_SECONDS)

    def _check(self) -> None:
        if failure := self.failure():
            raise TelemetryError(failure)

    def result(self, call: BackgroundCall[T], deadline: float = math.inf) -> T:
        """Returns the current result of a call to the server, or raises.

        It waits while the server answers, until a deadline by `time.monotonic`, and only briefly
        if the result from before is still current.
        """
        self._check()
        done = call.renew()
        if call.current or call.error:
            deadline = min(deadline, time.monotonic() + BRIEF_SECONDS)
        if not done.is_set():
            self._wait(done, deadline)
        if error := call.error:
            self.beat_now()
            self._check()
            raise error.with_traceback(None)
        if result := call.current:
            return result.value
        raise TelemetryError(f"{self._name} is slow to answer.")

    def _wait(self, done: threading.Event, deadline: float) -> None:
        if not self._places.acquire(blocking=False):
            return
        try:
            while time.monotonic() < deadline and not done.wait(CHECK_SECONDS):
                self._check()
        finally:
            self._places.release()
