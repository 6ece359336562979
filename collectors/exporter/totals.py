"""Sums one rank's steps into the counters that a verdict needs."""

import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from operator import add, itemgetter

from collectors import run_metrics
from collectors.metrics import Sample, Series
from collectors.probe.records import PHASES
from collectors.run_metrics import (
    EARLY_STEPS,
    FLOOR_STEPS,
    FLOORS,
    JITTER,
    STEP_DURATION,
    STEP_SUMS,
)
from collectors.storage.step_formats import COLUMNS

BUCKET_SECONDS = (
    *(round(base * 10**power, 4) for power in range(-3, 3) for base in (1, 2.5, 5)),
    math.inf,
)
FINE_BIN = 1.01
LAST_EARLY_STEP = max(EARLY_STEPS.values())

_counts = itemgetter(*map(COLUMNS.index, ("step", "steps", "collectives", "payload_bytes")))
_phases = itemgetter(*map(COLUMNS.index, PHASES))


class _Floor:
    """Sums a phase's seconds, with each record counted at the minimum of the last few."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._recent = deque[float](maxlen=FLOOR_STEPS)

    def add(self, seconds: float, weight: float) -> None:
        self._recent.append(own := seconds / weight)
        least = min(self._recent)
        self.seconds += seconds if own <= JITTER * least else least * weight


class StepTotals:
    """One rank's running totals. They depend only on the records, so a restart reproduces them."""

    def __init__(self) -> None:
        self.step = 0.0
        self.early_until = math.inf  # When the last of EARLY_STEPS ended.
        self._newest: Sequence[float] = ()
        self._sums = [0.0] * len(COLUMNS)
        self._floors = tuple(_Floor() for _ in FLOORS)
        self._early: dict[str, dict[str, float]] = {}
        self._buckets = [0.0] * len(BUCKET_SECONDS)
        self._fine: Counter[int] = Counter()

    @property
    def newest(self) -> dict[str, float]:
        """The last record, by column. Empty before the first."""
        return dict(zip(COLUMNS, self._newest, strict=False))

    def add(self, record: Sequence[float]) -> None:
        """Adds a record, in the order of `COLUMNS`. An unknown value makes its sum NaN."""
        if min(record) < 0:
            record = [max(value, 0.0) for value in record]
        before = self.step
        self.step, steps, collectives, payload = _counts(record)
        self._newest, self._sums = record, list(map(add, self._sums, record))
        data, compute, communication, optimizer, checkpoint, evaluation, other = _phases(record)
        work = compute + optimizer + other
        seconds = (data + work + communication + checkpoint + evaluation or 1e-9) / steps
        self._buckets[bisect_left(BUCKET_SECONDS, seconds)] += steps
        if before:  # The first step is start-up.
            communication_floor, data_floor, compute_floor = self._floors
            # Per byte, or rare large exchanges would be levelled down to the small ones.
            if weight := payload if payload > 0 else collectives:
                communication_floor.add(communication, weight)
            data_floor.add(data, steps)
            compute_floor.add(work, steps)
            if not evaluation:
                self._fine[round(math.log(seconds, FINE_BIN))] += steps
        if before < LAST_EARLY_STEP:
            self._keep_early(before)

    def _keep_early(self, before: float) -> None:
        for name, step in EARLY_STEPS.items():
            if before < step <= self.step:
                self._early[name] = self._by_column()
        if self.step >= LAST_EARLY_STEP:
            self.early_until = self.newest["end"]

    def _by_column(self) -> dict[str, float]:
        sums = (*self._sums, *(floor.seconds for floor in self._floors))
        return dict(zip((*COLUMNS, *FLOORS), sums, strict=True), step=self.step)

    def samples(self, labels: Mapping[str, str], early: bool) -> Iterator[Sample]:
        totals, newest = self._by_column(), self.newest
        for each in STEP_SUMS:
            for value, column in each.columns.items():
                own = {**labels, each.label: value} if each.label else labels
                if math.isfinite(totals[column]):
                    yield each.total.sample(totals[column], **own)
                    for name, sums in self._early.items() if early else ():
                        yield each.early.sample(sums[column], after=name, **own)
        yield run_metrics.LAST_STEP_TIME.sample(newest["end"], **labels)
        yield run_metrics.LOADER_WORKERS.sample(newest["workers"], **labels)
        if newest["gradient_bytes"]:
            yield run_metrics.GRADIENT_SIZE.sample(newest["gradient_bytes"], **labels)

    def distribution(self, labels: Mapping[str, str]) -> Iterator[Sample]:
        """Yields the histogram of step times, and its median and 95th percentile."""

        def part(suffix: str, value: float, **more: str) -> Sample:
            series = STEP_DURATION.series(**labels, **more)
            return Sample(Series(series.name + suffix, series.labels), value)

        count = 0.0
        for bound, steps in zip(BUCKET_SECONDS, self._buckets, strict=True):
            count += steps
            yield part("_bucket", count, le="+Inf" if bound == math.inf else str(float(bound)))
        yield part("_count", count)
        yield part("_sum", sum(_phases(self._sums)))
        for percentile in (50, 95):
            remaining = self._fine.total() * percentile / 100
            for power in sorted(self._fine):
                if (remaining := remaining - self._fine[power]) <= 0:
                    metric = run_metrics.STEP_PERCENTILE
                    yield metric.sample(FINE_BIN**power, percentile=str(percentile), **labels)
                    break
