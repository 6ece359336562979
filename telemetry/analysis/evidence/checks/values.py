"""Drops the samples that a metric cannot read, and a gauge's lone sample far above the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from collectors import metrics
from collectors.metrics import Series, range_of
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.faults import Fault, Reason, Traces, describe_value
from telemetry.analysis.evidence.levels import is_counter
from telemetry.models.counters import Floats, Span, Trace
from telemetry.models.diagnosis import Confidence

# A 32-bit counter that is full stays at all ones. InfiniBand's count words of 4 bytes.
FULL_COUNTERS = (2**32 - 1, 4 * (2**32 - 1))
MAX_REPEATS = 3  # Of one reading, by an exporter that refreshes less often than it is scraped.
LIMIT_OF = {
    metrics.GPU_POWER.name: metrics.GPU_POWER_LIMIT.name,
    metrics.GPU_CLOCK.name: metrics.GPU_CLOCK_LIMIT.name,
    metrics.GPU_MEMORY_USED.name: metrics.GPU_MEMORY_SIZE.name,
}
# These are set, and not measured, so they never change for one sample.
SETTINGS = {*LIMIT_OF.values(), metrics.LINK_SPEED.name, metrics.JOB_MEMORY_LIMIT.name}
# These do leap for one sample: a job opens many files, or a source is slow to answer.
ERRATIC = {metrics.JOB_OPEN_FILES.name, metrics.SOURCE_DURATION.name, metrics.CLOCK_SHIFT.name}


def check_values(node: str, traces: Traces, span: Span) -> tuple[Traces, list[Fault]]:
    """Returns the series without such samples. `span` is the time that is judged."""
    checked, faults = dict(traces), []
    for reason, find in (
        (Reason.IMPOSSIBLE, _impossible),
        (Reason.STRAY, partial(_strays, span=span)),
    ):
        for series, is_bad in list(find(checked)):
            times, values = checked.pop(series)
            example = describe_value(series, float(values[is_bad][0]))
            fault = Fault.of(reason, node, series, int(is_bad.sum()), example)
            is_much = is_bad.mean() > 1 - thresholds.FULL_COVERAGE
            faults.append(replace(fault, cap=Confidence.MEDIUM) if is_much else fault)
            if not is_bad.all():
                checked[series] = Trace(times[~is_bad], values[~is_bad])
    return checked, faults


def stacked(traces: Traces, wanted: Iterable[Series]) -> Iterator[tuple[list[Series], Floats]]:
    """Yields series of one length, with their values as the rows of an array to check at once."""
    by_length = defaultdict(list)
    for series in wanted:
        by_length[len(traces[series].values)].append(series)
    for group in by_length.values():
        yield group, np.array([traces[series].values for series in group])


def _impossible(traces: Traces) -> Iterator[tuple[Series, NDArray[np.bool_]]]:
    for group, values in stacked(traces, traces):
        ranges = np.array([range_of(series) for series in group])
        is_bad = ~((values >= ranges[:, :1]) & (values <= ranges[:, 1:2]))
        for full in FULL_COUNTERS:
            is_bad |= values == full
        yield from ((group[row], is_bad[row]) for row in np.flatnonzero(is_bad.any(axis=1)))


def _strays(traces: Traces, span: Span) -> Iterator[tuple[Series, NDArray[np.bool_]]]:
    """Yields the gauges whose highest sample stands far above the next, or above their limit."""
    gauges = (
        series
        for series, trace in traces.items()
        if not is_counter(series)
        and range_of(series) is not metrics.SHARE
        and series.name not in ERRATIC
        and len(trace.values) >= thresholds.MIN_SAMPLES
    )
    for group, values in stacked(traces, gauges):
        lowest, highest = values.min(axis=1), values.max(axis=1)
        is_top = values == highest[:, None]
        second = np.where(is_top, 0.0, values).max(axis=1)
        is_lone = is_top.sum(axis=1) <= min(MAX_REPEATS, values.shape[1] // thresholds.MIN_SAMPLES)
        is_lone &= (highest > thresholds.RATE_TOLERANCE * second) & (second > 0)
        for row in np.flatnonzero(is_lone):
            series, most = group[row], thresholds.STRAY_LEVEL * second[row]
            if series.name in SETTINGS and lowest[row] == second[row]:
                most = second[row]
            elif limit := traces.get(Series(LIMIT_OF.get(series.name, ""), series.labels)):
                most = max(thresholds.CAPACITY_TOLERANCE * np.median(limit.values), second[row])
            # A connection's first round trip is often far longer, but it comes before the steps.
            when = traces[series].times[values[row].argmax()]
            is_start_up = series.name == metrics.TCP_ROUND_TRIP.name and when < span.start
            if highest[row] > most and not is_start_up:
                yield series, values[row] > most
