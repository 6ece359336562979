"""Downsamples a series to what a screen can show, and keeps its spikes and its gaps."""

import numpy as np
from numpy.typing import NDArray

from collectors.storage.recording import LONGEST_PAUSE_SECONDS
from telemetry.models.counters import Floats, Trace
from telemetry.stores.prometheus.traces import GAP, SLACK_SECONDS, median_interval

Rows = NDArray[np.intp]


def extremes(values: Floats, most: int) -> Rows:
    """Returns the rows of the minimum and the maximum in each of `most / 2` equal blocks."""
    if len(values) <= most:
        return np.arange(len(values))
    size = -(-len(values) // (most // 2))
    blocks = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    firsts = np.arange(len(blocks)) * size
    return np.unique([firsts + blocks.argmin(axis=1), firsts + blocks.argmax(axis=1)])


def groups(ends: Floats, seconds: float, breaks: Rows) -> Rows:
    """Returns the first row of each group of about `seconds`. Each break starts a new group."""
    firsts = np.flatnonzero(np.diff((ends - ends[0]) // seconds, prepend=-1))
    return np.union1d(firsts, breaks)


def total(traces: list[Trace], is_counter: bool) -> Trace:
    """Sums counters, or averages gauges, at the times of the trace that has most samples."""
    times = max((trace.times for trace in traces), key=len)
    if is_counter:
        counts = (np.interp(times, trace.times, trace.cumulative()) for trace in traces)
        return Trace(times, np.sum(list(counts), axis=0))
    levels = np.array([np.interp(times, *trace, left=np.nan, right=np.nan) for trace in traces])
    return Trace(times, np.nanmean(levels, axis=0))


def rates(counter: Trace) -> Trace:
    """Returns a counter's rate: at each sample, its mean rate since the sample before."""
    changes = np.diff(counter.values) / np.maximum(np.diff(counter.times), 1e-9)
    return Trace(counter.times, np.concatenate([changes[:1], changes]))


def binned(gauge: Trace, edges: Floats) -> Floats:
    """Returns three rows: each bin's mean, minimum and maximum. A bin with no sample is NaN."""
    found = np.full((3, len(edges) - 1), np.nan)
    if len(gauge.times) < 2:
        return found
    pauses, values = np.diff(gauge.times), gauge.values[1:]
    around = np.pad(pauses, 1)  # A long recording's samples are further apart than its first.
    nearby = np.minimum(np.maximum(around[:-2], around[2:]), LONGEST_PAUSE_SECONDS)
    seen = pauses * (
        pauses <= GAP * np.maximum(nearby, median_interval(gauge.times)) + SLACK_SECONDS
    )

    def within(amounts: Floats) -> Floats:
        totals: Floats = np.concatenate([[0.0], np.cumsum(amounts)])
        return np.asarray(np.diff(np.interp(edges, gauge.times, totals)))

    seconds = within(seen)
    np.divide(within(seen * values), seconds, out=found[0], where=seconds > 1e-6)
    found[1:] = found[0]
    bins = np.searchsorted(edges, gauge.times[1:] - pauses / 2) - 1
    inside = (bins >= 0) & (bins < len(edges) - 1) & (seen > 0)
    np.fmin.at(found[1], bins[inside], values[inside])
    np.fmax.at(found[2], bins[inside], values[inside])
    return found


def breaks_in(steps: Floats, counts: Floats) -> Rows:
    """Returns the rows of the windows that come just after a gap in the recorded steps."""
    return np.flatnonzero(np.diff(steps) > counts[1:]) + 1
