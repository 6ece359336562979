"""Finds series that stop early, start late or have a long gap, while the node's others go on."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from collectors import metrics
from collectors.metrics import Series
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.faults import Fault, Reason, Traces
from telemetry.analysis.evidence.checks.profiling import PROFILING
from telemetry.analysis.evidence.levels import (
    edges_over,
    is_counter,
    is_sampled,
    levels,
    usual_interval,
)
from telemetry.models.counters import Floats, Span, Trace
from telemetry.models.diagnosis import Confidence
from telemetry.models.sampling import usual_intervals
from telemetry.text.units import duration

INTERVALS = 200
# The series that measure a node's load all the time, each with the least level that matters.
LOAD = {
    **dict.fromkeys((metric.name for metric in (metrics.GPU_UTILIZATION, *PROFILING)), 1.0),
    metrics.GPU_POWER.name: 1.0,
    metrics.CPU_SECONDS.name: 1.0,
    metrics.PRESSURE_SECONDS.name: 1.0,
    metrics.LINK_BYTES.name: thresholds.MAX_BACKGROUND_BYTES_PER_SECOND,
    metrics.DISK_BYTES.name: thresholds.MAX_BACKGROUND_BYTES_PER_SECOND,
}

Mask = NDArray[np.bool_]


def check_coverage(
    node: str, traces: Traces, span: Span, reported: Collection[str]
) -> tuple[Traces, list[Fault]]:
    """Drops a partial series unless the others show that its part is like the rest of the time.

    The metrics in `reported` have lost samples to another check, which has said so.
    """
    edges = edges_over(span, span.seconds / INTERVALS)
    groups = _by_coverage(traces, edges)
    anywhere = np.any([covered for covered, _ in groups], axis=0)
    checked, faults = dict(traces), []
    for covered, group in groups:
        if covered.sum() >= thresholds.FULL_COVERAGE * anywhere.sum():
            continue
        others = (series for _, own in groups if own is not group for series in own)
        is_alike = covered.any() and all(_is_alike(s, traces[s], edges, covered) for s in others)
        share = covered.sum() / anywhere.sum()
        example = _describe(covered, anywhere, edges)
        for series in group:
            if _is_idle_device(series, traces[series]):
                continue
            if not is_alike:
                count = len(checked.pop(series).times)
                fault = Fault.of(Reason.INCOMPLETE, node, series, count, example)
                faults.append(replace(fault, cap=Confidence.MEDIUM))
            elif series.name not in reported:
                cap = Confidence.LOW if share < thresholds.MIN_COVERAGE else Confidence.MEDIUM
                faults.append(replace(Fault.of(Reason.ASSUMED, node, series, 0, example), cap=cap))
    return checked, faults


def _by_coverage(traces: Traces, edges: Floats) -> list[tuple[Mask, list[Series]]]:
    """Groups the series that were sampled together, each with the intervals that it covers.

    Returns none if all were, as then none can lack what another has.
    """
    groups = defaultdict(list)
    for series, (times, _) in traces.items():
        if series.name in LOAD:
            groups[len(times), times[0], times[-1]].append(series)
    if len(groups) < 2:
        return []
    sampled = [traces[group[0]].times for group in groups.values()]
    intervals = list(map(usual_interval, sampled))
    # A store may cut a counter at the last sample inside the span, and its gauges not at all.
    slack = max(thresholds.COUNTER_LAG_SECONDS, min(filter(None, intervals), default=0.0))
    return [
        (is_sampled(times, edges, usual_intervals(times).max(initial=slack)), group)
        for times, group in zip(sampled, groups.values(), strict=True)
    ]


def _is_alike(series: Series, trace: Trace, edges: Floats, covered: Mask) -> bool:
    """Whether a series has the same mean in the covered intervals as over all that it has."""
    found = levels(trace, edges, is_counter(series))
    inside, outside = (found[part & np.isfinite(found)] for part in (covered, ~covered))
    if not inside.size or not outside.size:
        return True
    one, other = inside.mean(), outside.mean()
    return bool(abs(one - other) <= thresholds.SAME_LEVEL * max(one, other, LOAD[series.name]))


def _is_idle_device(series: Series, trace: Trace) -> bool:
    """Whether it is a link or disk that moved next to nothing. Those come and go."""
    least = thresholds.MIN_BYTES_PER_SECOND * np.ptp(trace.times)
    return series.name.endswith("_bytes_total") and bool(np.ptp(trace.values) <= least)


def _describe(covered: Mask, anywhere: Mask, edges: Floats) -> str:
    share = f"{covered.sum() / anywhere.sum():.0%} of the time"
    own, every = np.flatnonzero(covered), np.flatnonzero(anywhere)
    if own.size and own[0] == every[0] and own[-1] < every[-1]:
        return f"the samples stop after {duration(edges[own[-1] + 1] - edges[0])} and cover {share}"
    return f"the samples cover only {share}"
