"""Makes traces out of scrapes, which are sparse and may have gaps and resets."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from telemetry.models.counters import Floats, Span, Trace
from telemetry.models.sampling import usual_intervals

# A pause this many times the usual one between samples means that scrapes were missed.
GAP = 2.5
SLACK_SECONDS = 2.0
MAX_CLOCK_AGE_SECONDS = 60.0  # A collector serves its last reading for up to half as long.


def trace_of(times: Floats, values: Floats) -> Trace | None:
    """Builds a trace from scraped values as they are, or returns None if there are none."""
    known = np.isfinite(times) & np.isfinite(values)
    times, first = np.unique(times[known], return_index=True)
    return Trace(times, values[known][first]) if times.size else None


def sound_clock(times: Floats, clock: Floats) -> Floats:
    """Returns a node's clock at the server's `times`, with NaN for a lone reading that is far off.

    Every series of the node is dated by it, so one such reading would displace them all.
    """
    rows = np.flatnonzero(np.isfinite(clock))
    if len(rows) < 3:
        return clock
    behind = times[rows] - clock[rows]
    usual = np.median(sliding_window_view(np.pad(behind, 2, "reflect"), 5), axis=1)
    slack = GAP * median_interval(times[rows]) + MAX_CLOCK_AGE_SECONDS
    sound = clock.copy()
    sound[rows[np.abs(behind - usual) > slack]] = np.nan
    return sound


def summed(traces: list[Trace]) -> Trace:
    times = np.unique(np.concatenate([trace.times for trace in traces]))
    return Trace(times, np.sum([np.interp(times, *trace) for trace in traces], axis=0))


def within(trace: Trace, span: Span) -> Trace | None:
    """Returns the samples inside the span, or None if they cover less than a quarter of it."""
    inside = (trace.times >= span.start) & (trace.times <= span.end)
    times = trace.times[inside]
    if times.size < 2 or times[-1] - times[0] < span.seconds / 4:
        return None
    return Trace(times, trace.values[inside])


def around(trace: Trace, span: Span) -> Trace | None:
    """Squeezes the samples from just before to just after a span into it.

    This is for a span of about one scrape interval. Returns None if either side has no sample.
    """
    before = np.searchsorted(trace.times, span.start, side="right") - 1
    after = np.searchsorted(trace.times, span.end)
    if before < 0 or after == len(trace.times):
        return None
    part = slice(before, after + 1)
    return Trace(np.clip(trace.times[part], *span), trace.values[part])


def median_interval(times: Floats) -> float:
    """Returns the median interval between samples, or 0 if there are fewer than two."""
    return float(np.quantile(np.diff(times), 0.5, method="lower")) if len(times) > 1 else 0.0


def longest_silence(times: Floats) -> float:
    """Returns how long the next sample may take to come before it counts as missing."""
    usual = usual_intervals(times)[-1] if len(times) > 1 else 0.0
    return float(GAP * usual + 5 * SLACK_SECONDS)


def coverage(times: Floats, span: Span) -> float:
    """Returns the share of the span that is not in a gap between samples."""
    if len(times) < 2:
        return 0.0
    usual = np.pad(usual_intervals(times), 1, "edge")
    edges = np.concatenate([[min(span.start, times[0])], times, [max(span.end, times[-1])]])
    missed = np.diff(np.clip(edges, *span))[np.diff(edges) > GAP * usual + SLACK_SECONDS]
    return 1 - float(missed.sum()) / span.seconds if span.seconds else 1.0
