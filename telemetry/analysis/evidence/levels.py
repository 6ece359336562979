"""A node's series over time, as means in equal intervals that can be laid side by side."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from collectors.metrics import Series
from telemetry.analysis import thresholds
from telemetry.models.counters import Floats, Span, Trace

MAX_INTERVALS = 600


def is_counter(series: Series) -> bool:
    return series.name.endswith("_total")


def usual_interval(times: Floats) -> float:
    """Returns the median time between samples, or 0 if there is only one."""
    return float(np.quantile(np.diff(times), 0.5, method="lower")) if len(times) > 1 else 0.0


def edges_over(span: Span, interval: float) -> Floats:
    """Divides a span into equal parts of about `interval`, or into longer ones if it is long."""
    count = round(span.seconds / interval) if interval else 1
    return np.linspace(*span, min(max(count, 1), MAX_INTERVALS) + 1)


def is_sampled(times: Floats, edges: Floats, interval: float) -> NDArray[np.bool_]:
    """Marks the intervals that are in no gap of a series which is sampled every `interval`."""
    reach = thresholds.MAX_SAMPLE_GAP * interval / 2
    return times.searchsorted(edges[1:] + reach) > times.searchsorted(edges[:-1] - reach)


def levels(trace: Trace, edges: Floats, are_totals: bool = False) -> Floats:
    """Returns a gauge's mean, or a counter's rate, between neighbouring edges. NaN in gaps."""
    times, values = trace
    pauses = np.diff(times)
    # A gauge's sample stands for the time since the one before it.
    totals = trace.cumulative() if are_totals else np.cumsum(np.append(0.0, pauses * values[1:]))
    seconds = np.diff(np.clip(edges, times[0], times[-1]))
    is_known = is_sampled(times, edges, pauses.mean() if pauses.size else 0.0) & (seconds > 0)
    return np.diff(np.interp(edges, times, totals)) / np.where(is_known, seconds, np.nan)


def mean_of(rows: Sequence[Floats], length: int) -> Floats:
    """Averages levels, interval by interval, over those that are known. NaN where none is."""
    table = np.reshape(rows, (len(rows), length))
    counts = np.isfinite(table).sum(axis=0)
    return np.asarray(np.nansum(table, axis=0) / np.where(counts, counts, np.nan))


def stretches(is_true: NDArray[np.bool_]) -> list[slice]:
    """Returns the places where a condition holds without a break."""
    flips = np.flatnonzero(np.diff(is_true, prepend=False, append=False))
    return [slice(start, stop) for start, stop in flips.reshape(-1, 2).tolist()]
