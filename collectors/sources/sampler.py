"""Reads sources side by side, so that a broken or hung one never stops the others."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from collectors.metrics import SOURCE_DURATION, SOURCE_UP, Sample, is_possible
from collectors.probe.faults import log_error


class MetricSource(Protocol):
    def read(self) -> Iterable[Sample]:
        """Current values. An unknown value is left out, never given as 0."""


class AbsentError(Exception):
    """The node has no such thing to measure, which is not a fault."""


class State(StrEnum):
    OK = "ok"
    ABSENT = "absent"
    FAILED = "failed"
    HUNG = "hung"


@dataclass(frozen=True)
class SourceReading:
    state: State
    seconds: float
    samples: tuple[Sample, ...] = ()
    reason: str = ""


def take_reading(source: MetricSource, asked_at: float | None = None) -> SourceReading:
    """Reads a source, and leaves out impossible values: drivers give those for what they lack."""
    asked_at = asked_at or time.monotonic()
    samples: list[Sample] = []
    state, reason = State.OK, ""
    try:
        samples.extend(filter(is_possible, source.read()))
    except AbsentError as absence:
        state, reason = State.ABSENT, str(absence)
    except Exception as error:
        log_error(error)
        state, reason = State.FAILED, str(error) or type(error).__name__
    return SourceReading(state, time.monotonic() - asked_at, tuple(samples), reason)


class _SourceThread:
    """Reads one source on a daemon thread, as a call stuck in a driver cannot be cancelled."""

    def __init__(self, source: MetricSource) -> None:
        self._source = source
        self._asked = threading.Event()
        self._answered = threading.Event()
        self._answered.set()
        self._asked_at = 0.0
        self._reading = SourceReading(State.HUNG, 0.0)
        self._overdue = False
        self._late: SourceReading | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def start_read(self, absent_seconds: float) -> None:
        is_absent = self._reading.state is State.ABSENT
        if is_absent and time.monotonic() - self._asked_at < absent_seconds:
            return
        if self._answered.is_set():
            self._late = self._reading if self._overdue else None
            self._answered.clear()
            self._asked_at = time.monotonic()
            self._asked.set()

    def wait_for_reading(self, timeout_seconds: float) -> SourceReading:
        """Waits for the reading until `timeout_seconds` after it was asked for.

        So a source that is still stuck costs no new wait. A reading that came too late is returned
        at the next read, once, if that one is late too. Otherwise a slow source would never be
        reported.
        """
        left_seconds = self._asked_at + timeout_seconds - time.monotonic()
        self._overdue = not self._answered.wait(max(0.0, left_seconds))
        if not self._overdue:
            return self._reading
        late, self._late = self._late, None
        waited_seconds = time.monotonic() - self._asked_at
        return late or SourceReading(State.HUNG, waited_seconds, reason="it does not answer")

    def _serve(self) -> None:
        while self._asked.wait():
            self._asked.clear()
            self._reading = take_reading(self._source, self._asked_at)
            self._answered.set()


class Sampler:
    """Reads all sources at once. One that was absent is skipped for `absent_seconds`."""

    def __init__(
        self,
        sources: Mapping[str, MetricSource],
        timeout_seconds: float = 0.5,
        absent_seconds: float = 0,
    ) -> None:
        self._readers = {name: _SourceThread(source) for name, source in sources.items()}
        self._timeout_seconds, self._absent_seconds = timeout_seconds, absent_seconds

    def read(self) -> dict[str, SourceReading]:
        for reader in self._readers.values():
            reader.start_read(self._absent_seconds)
        return {
            name: reader.wait_for_reading(self._timeout_seconds)
            for name, reader in self._readers.items()
        }


def samples_and_health(readings: Mapping[str, SourceReading]) -> Iterator[Sample]:
    """Yields the sources' samples, and whether each was up and how long it took."""
    for name, reading in readings.items():
        yield from reading.samples
        if reading.state is not State.ABSENT:
            yield SOURCE_UP.sample(int(reading.state is State.OK), source=name)
            yield SOURCE_DURATION.sample(reading.seconds, source=name)
