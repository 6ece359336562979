"""Measures time on an asynchronous backend, from the moments when Keras gets each result."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from time import perf_counter, process_time
from typing import Any

from ..faults import suppress

LONG_AGO = (0.0, 0.0)


class _Step:
    def __init__(self, logs: dict[str, Any]) -> None:
        self.result: Any = next(iter(logs.values()), None)
        self.done: tuple[float, float] | None = None  # The time, and the process's CPU time.


class DispatchClock:
    """An `AsyncClock` for JAX and TensorFlow, which may return before a step has run.

    Keras waits for each result on a thread of its own, and this only observes that.
    """

    def __init__(self) -> None:
        self._pending: deque[tuple[float, _Step | None, Any]] = deque()
        self._running: dict[int, _Step] = {}
        self._newest: _Step | None = None
        self._now = LONG_AGO

    def dispatched(self, logs: dict[str, Any]) -> None:
        self.finished(id(logs))  # An earlier step's logs at this address are done with.
        self._newest = self._running[id(logs)] = _Step(logs)

    def finished(self, key: int) -> None:
        """Records that a step's result has arrived, on any thread. `key` is the id of its logs."""
        if (step := self._running.pop(key, None)) and step.done is None:
            step.done = (perf_counter(), process_time())

    def finish_all(self) -> None:
        for key in list(self._running):
            self.finished(key)

    def got_batch(self) -> None:
        """Charges a fetch with all of its time if the device was already waiting for the batch."""
        with suppress(AttributeError, RuntimeError):
            if self._newest and self._newest.result.is_ready():
                self._newest.done = LONG_AGO

    def capturing(self) -> bool:
        return False

    def follow_current_stream(self) -> None:
        """Does nothing, as there is only one stream."""

    def hold(self, is_holding: bool) -> None:
        """Does nothing, as this clock's marks hold no kernel up."""

    def stamp(self, mark: Any) -> None:
        self._pending.append((perf_counter(), self._newest, mark))

    def append(self, mark: Any) -> None:
        self.stamp(mark)

    def last_mark(self) -> Any:
        with suppress(IndexError):
            return self._pending[-1][2]

    def reached(self) -> Iterator[tuple[float, Any]]:
        while self._pending:
            stamped, step, (cpu, entry, arguments) = self._pending[0]
            if (done := step.done if step else LONG_AGO) is None:
                return
            self._pending.popleft()
            self._now = max(self._now, done, (stamped, self._now[1] if cpu is None else cpu))
            yield self._now[0], (self._now[1], entry, arguments)
