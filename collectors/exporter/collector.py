"""Reads in the background, so that a scrape only formats what is there already."""

import platform
import time
from collections.abc import Iterator, Mapping
from typing import NoReturn

import psutil

from collectors import VERSION, run_metrics
from collectors.exporter.pages import page
from collectors.metrics import Sample
from collectors.probe.faults import warn
from collectors.sources.sampler import Reading, Sampler, Source, State, samples_and_health

INTERVAL_SECONDS = 1.0
STALE_SECONDS = 30.0
ABSENT_SECONDS = 15.0  # Looking for a driver that is not there costs more than any reading.


class NodeCollector:
    def __init__(self, node: str, sources: Mapping[str, Source]) -> None:
        self._node = node
        self._sampler = Sampler(sources, absent_seconds=ABSENT_SECONDS)
        self._process = psutil.Process()
        self._answers: dict[str, tuple[float, Reading]] = {}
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
        """A failed source is no reason to restart the collector: `source_up` reports that."""
        return time.monotonic() - self._refreshed_at < STALE_SECONDS

    def page(self, accept: str) -> tuple[bytes, str]:
        return page(accept, self._node, self._samples)

    def _overdue_runs(self, readings: Mapping[str, Reading]) -> Iterator[Sample]:
        """Runs stay on show while the spool is slow to read, as they carry their own timestamps.

        A node's counters do not: an old value would pass for an idle link.
        """
        for name, reading in readings.items():
            if reading.state is not State.HUNG:
                self._answers[name] = (time.monotonic(), reading)
            elif name in self._answers:
                answered_at, last = self._answers[name]
                if time.monotonic() - answered_at < STALE_SECONDS:
                    yield from (s for s in last.samples if "run_id" in dict(s.series.labels))

    def _report_failures(self, readings: Mapping[str, Reading]) -> None:
        """Once for each source, as its reasons may differ without end."""
        for name, reading in readings.items():
            if reading.state is State.FAILED and name not in self._failing:
                self._failing.add(name)
                warn(f"cannot read {name}: {reading.reason}. The other sources are served.")

    def _own_samples(self, now: float) -> Iterator[Sample]:
        yield run_metrics.BUILD_INFO.sample(1, version=VERSION, python=platform.python_version())
        yield run_metrics.SAMPLE_TIME.sample(now)
        yield run_metrics.COLLECTOR_CPU.sample(time.process_time())
        yield run_metrics.COLLECTOR_MEMORY.sample(self._process.memory_info().rss)
