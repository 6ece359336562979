"""Tells a series' usual time between samples from a gap in it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from telemetry.models.counters import Floats

LONG = 2  # Times the median interval.
REPEATS = 3
MAX_SCRAPE_INTERVAL_SECONDS = 120.0  # Prometheus's series go stale with a much longer one.


def usual_intervals(times: Floats) -> Floats:
    """Returns, for each interval between samples, how long one may be there with none missed.

    That is the median interval, unless long ones follow each other closely. Two scrapers that are
    6 s apart and each come every 30 s leave intervals of 6 s and 24 s in turn.
    """
    intervals = np.diff(times)
    median = np.quantile(intervals, 0.5, method="lower") if intervals.size else 0.0
    long = np.flatnonzero(intervals > LONG * median)
    if len(long) < REPEATS:
        return np.full(len(intervals), median)
    rows = sliding_window_view(long, REPEATS)
    fill_most = 2 * intervals[rows].sum(axis=1) >= times[rows[:, -1] + 1] - times[rows[:, 0]]
    repeated = np.median(intervals[rows], axis=1)
    repeated *= fill_most & (repeated <= MAX_SCRAPE_INTERVAL_SECONDS)
    of_long = sliding_window_view(np.pad(repeated, REPEATS - 1), REPEATS).max(axis=1)
    following = np.searchsorted(long, np.arange(len(intervals))).clip(max=len(long) - 1)
    return np.asarray(np.maximum(of_long[following], median))
