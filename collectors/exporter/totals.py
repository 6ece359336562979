"""Sums one rank's steps into the counters that a verdict needs."""

import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator, Mapping

from collectors import run_metrics
from collectors.metrics import Sample, Series
from collectors.probe.records import PHASES
from collectors.run_metrics import EARLY_STEPS, FLOORS, STEP_DURATION, STEP_SUMS

# Long enough for ranks that take turns to be slow; a longer one would mostly collect noise.
FLOOR_STEPS = 8
BUCKET_SECONDS = (
    *(round(base * 10**power, 4) for power in range(-3, 3) for base in (1, 2.5, 5)),
    math.inf,
)
JITTER = 1.15  # A step this near the least is no slow step, and counts in full.
FINE_BIN = 1.01
SUMMED = tuple(
    column
    for each in STEP_SUMS
    for column in each.columns.values()
    if column != "step" and column not in FLOORS
)


class StepTotals:
    """The same records give the same totals, so a restarted collector carries on where it was."""

    def __init__(self) -> None:
        self.newest: Mapping[str, float] = {}
        self._sums = dict.fromkeys(("step", *SUMMED, *FLOORS), 0.0)
        self._early: dict[str, dict[str, float]] = {}
        self.early_until = math.inf  # When the last of the early values came to be.
        self._recent = {floor: deque[float](maxlen=FLOOR_STEPS) for floor in FLOORS}
        self._buckets = [0.0] * len(BUCKET_SECONDS)
        self._fine: Counter[int] = Counter()

    def add(self, record: Mapping[str, float]) -> None:
        sums, steps, before = self._sums, record["steps"], self._sums["step"]
        for column in SUMMED:
            sums[column] += max(record[column], 0.0)  # An unknown payload stays NaN.
        sums["step"], self.newest = record["step"], record
        seconds = max(sum(record[phase] for phase in PHASES), 1e-9) / steps
        self._buckets[bisect_left(BUCKET_SECONDS, seconds)] += steps
        if before:  # The first step is start-up.
            work = record["compute"] + record["optimizer"] + record["other"]
            # Byte for byte, or rare large exchanges would be levelled down to the small ones.
            payload = record["payload_bytes"] if record["payload_bytes"] > 0 else 0.0
            if weight := payload or record["collectives"]:
                self._add_floor("communication_floor", record["communication"], weight)
            self._add_floor("data_floor", record["data"], steps)
            self._add_floor("compute_floor", work, steps)
            if not record["evaluation"]:
                self._fine[round(math.log(seconds, FINE_BIN))] += int(steps)
        for name, step in EARLY_STEPS.items():
            if before < step <= record["step"]:
                self._early[name] = dict(sums)
        if len(self._early) == len(EARLY_STEPS):
            self.early_until = min(self.early_until, record["end"])

    def _add_floor(self, floor: str, seconds: float, weight: float) -> None:
        recent = self._recent[floor]
        recent.append(max(seconds, 0.0) / weight)
        least = min(recent)
        self._sums[floor] += (recent[-1] if recent[-1] <= JITTER * least else least) * weight

    def samples(self, labels: Mapping[str, str], early: bool) -> Iterator[Sample]:
        for each in STEP_SUMS:
            for value, column in each.columns.items():
                own = {**labels, each.label: value} if each.label else labels
                if math.isfinite(self._sums[column]):
                    yield each.total.sample(self._sums[column], **own)
                    for name, sums in self._early.items() if early else ():
                        yield each.early.sample(sums[column], after=name, **own)
        yield run_metrics.LAST_STEP_TIME.sample(self.newest["end"], **labels)
        yield run_metrics.LOADER_WORKERS.sample(self.newest["workers"], **labels)
        if self.newest["gradient_bytes"]:
            yield run_metrics.GRADIENT_SIZE.sample(self.newest["gradient_bytes"], **labels)

    def distribution(self, labels: Mapping[str, str]) -> Iterator[Sample]:
        def part(suffix: str, value: float, **more: str) -> Sample:
            series = STEP_DURATION.series(**labels, **more)
            return Sample(Series(series.name + suffix, series.labels), value)

        count = 0.0
        for bound, steps in zip(BUCKET_SECONDS, self._buckets, strict=True):
            count += steps
            yield part("_bucket", count, le="+Inf" if bound == math.inf else str(float(bound)))
        yield part("_count", count)
        yield part("_sum", sum(self._sums[phase] for phase in PHASES))
        for percentile in (50, 95):
            remaining = self._fine.total() * percentile / 100
            for power in sorted(self._fine):
                if (remaining := remaining - self._fine[power]) <= 0:
                    metric = run_metrics.STEP_PERCENTILE
                    yield metric.sample(FINE_BIN**power, percentile=str(percentile), **labels)
                    break
