"""Collects a node's counters from a file, as the metrics that a collector would have given."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import isfinite
from typing import Any

from collectors import metrics
from collectors.metrics import Metric, Series
from telemetry.importers import clock
from telemetry.importers.points import DownsampledSeries

MAX_SERIES = 2_000
MEBIBYTE = 1 << 20


@dataclass
class RunningMean:
    total: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


@lru_cache(maxsize=MAX_SERIES)
def series_of(metric: Metric, **labels: str) -> Series:
    return metric.series(**labels)


class Capture:
    """The counters read from one file. If it has no clock, a sample's time is its number."""

    def __init__(self, format_name: str) -> None:
        self.format = format_name
        self.clock = clock.NONE
        self.host: str | None = None
        self.samples = self.damaged = 0
        self.time = self.elapsed = 0.0
        self.figures: dict[str, Any] = {}
        self.notes: dict[str, None] = {}
        self.series: dict[Series, DownsampledSeries] = {}
        self._totals: dict[Series, float] = defaultdict(float)
        self.models: dict[str, str] = {}
        self._utilization = RunningMean()

    def sample(self, time: float | None) -> None:
        """Starts the next sample."""
        if time is None:
            time = self.time + (self.clock == clock.NONE)
        self.elapsed = max(time - self.time, 0.0) if self.samples else 0.0
        self.time = time
        self.samples += 1

    def gauge(self, series: Series, value: float) -> None:
        if series not in self.series and len(self.series) < MAX_SERIES:
            self.series[series] = DownsampledSeries()
        if (points := self.series.get(series)) and 0 <= value < 1e30:
            points.add(self.time, value)

    def rate(self, series: Series, per_second: float) -> None:
        """Adds to a counter, given its mean rate since the previous sample."""
        if isfinite(per_second) and per_second >= 0:
            self._totals[series] += per_second * self.elapsed
            self.gauge(series, self._totals[series])

    def gpu(self, gpu: str, model: str = "") -> None:
        """Records that a GPU is present in this sample."""
        model = self.models.setdefault(gpu, model[:100])
        self.gauge(series_of(metrics.GPU_INFO, gpu=gpu, index=gpu, model=model), 1)

    def gpu_gauge(self, gpu: str, metric: Metric, value: float, **labels: str) -> None:
        if metric is metrics.GPU_UTILIZATION and 0 <= value <= 1:
            self._utilization.add(value)
        self.gauge(series_of(metric, gpu=gpu, **labels), value)

    def lines(self) -> Iterator[dict[str, Any]]:
        """Yields the lines to store, as docs/recordings.md describes them."""
        figures = {"samples": self.samples, **self.figures}
        if self.models:
            figures |= {"gpus": len(self.models), "mean_gpu_utilization": self._utilization.value}
        facts = {"capture": self.format, "clock": self.clock, "host": self.host}
        yield facts | {"damaged": self.damaged, "figures": figures, "notes": list(self.notes)}
        for (name, labels), points in self.series.items():
            yield {"series": [name, dict(labels)], "points": points.take(True)}
