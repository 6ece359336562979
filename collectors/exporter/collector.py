"""Reads the node's sources in the background, so that a scrape only formats the last reading."""

import platform
import time
from collections.abc import Iterator, Mapping
from typing import NoReturn

import psutil

from collectors import VERSION, run_metrics
from collectors.exporter.exposition import page
from collectors.metrics import Sample
from collectors.probe.faults import warn
from collectors.sources.sampler import (
    MetricSource,
    Sampler,
    SourceReading,
    State,
    samples_and_health,
)

INTERVAL_SECONDS = 1.0
STALE_SECONDS = 30.0
ABSENT_SECONDS = 15.0  # Looking for a driver that is not there costs more than any reading.


class NodeCollector:
    def __init__(self, node: str, sources: Mapping[str, MetricSource]) -> None:
        self._node = node
        self._sampler = Sampler(sources, absent_seconds=ABSENT_SECONDS)
        self._process = psutil.Process()
        self._last_readings: dict[str, tuple[float, SourceReading]] = {}
        self._failing: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        now, readings = time.time(), self._sampler.read()
        samples = dict(self._overdue_runs(readings)) | dict(samples_and_health(readings))
        self._samples = samples | dict(self._own_samples(now))
        self._report_failures(readings)
        self._refreshed_at = time.monotonic()

    def refresh_forever(self) -> NoReturn:
        while True:
            time.sleep(INTERVAL_SECONDS)
            self.refresh()

    def is_healthy(self) -> bool:
        """Tells whether sources are still being read. One that fails shows in `source_up`."""
        return time.monotonic() - self._refreshed_at < STALE_SECONDS

    def page(self, accept: str) -> tuple[bytes, str]:
        return page(accept, self._node, self._samples)

    def _overdue_runs(self, readings: Mapping[str, SourceReading]) -> Iterator[Sample]:
        """Yields the last samples of runs while the spool is slow to read.

        They carry their own timestamps. A node's counters do not, so an old value would look like
        an idle link, and those are left out.
        """
        for name, reading in readings.items():
            if reading.state is not State.HUNG:
                self._last_readings[name] = (time.monotonic(), reading)
            elif name in self._last_readings:
                answered_at, last = self._last_readings[name]
                if time.monotonic() - answered_at < STALE_SECONDS:
                    yield from (s for s in last.samples if "run_id" in dict(s.series.labels))

    def _report_failures(self, readings: Mapping[str, SourceReading]) -> None:
        """Warns of a failed source, only once, as its reasons may vary without end."""
        for name, reading in readings.items():
            if reading.state is State.FAILED and name not in self._failing:
                self._failing.add(name)
                warn(f"cannot read {name}: {reading.reason}. The other sources are served.")

    def _own_samples(self, now: float) -> Iterator[Sample]:
        yield run_metrics.BUILD_INFO.sample(1, version=VERSION, python=platform.python_version())
        yield run_metrics.SAMPLE_TIME.sample(now)
        yield run_metrics.COLLECTOR_CPU.sample(time.process_time())
        yield run_metrics.COLLECTOR_MEMORY.sample(self._process.memory_info().rss)
