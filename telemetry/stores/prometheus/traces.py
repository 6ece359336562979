"""Makes traces out of scrapes, which are sparse and may have gaps and resets."""

import numpy as np

from collectors.metrics import METRICS, Series
from telemetry.models.counters import Floats, Span, Trace

# A pause this many times the usual one between samples means that scrapes were missed.
GAP = 2.5
SLACK_SECONDS = 2.0


def trace_of(series: Series, times: Floats, values: Floats) -> Trace | None:
    """A counter goes on at its mean rate across a reset, as what came just before one is lost."""
    known = np.isfinite(times) & np.isfinite(values)
    times, first = np.unique(times[known], return_index=True)
    values = values[known][first]
    if not times.size:
        return None
    changes, seconds = np.diff(values), np.diff(times)
    if METRICS[series.name].is_counter and (sound := changes >= 0).any() and not sound.all():
        changes = np.where(sound, changes, seconds * changes[sound].sum() / seconds[sound].sum())
        values = np.cumsum([values[0], *changes])
    return Trace(times, values)


def summed(traces: list[Trace]) -> Trace:
    times = np.unique(np.concatenate([trace.times for trace in traces]))
    return Trace(times, np.sum([np.interp(times, *trace) for trace in traces], axis=0))


def within(trace: Trace, span: Span) -> Trace | None:
    """The samples that fell inside the span, if they cover enough of it to stand for it."""
    inside = (trace.times >= span.start) & (trace.times <= span.end)
    times = trace.times[inside]
    if times.size < 2 or times[-1] - times[0] < span.seconds / 4:
        return None
    return Trace(times, trace.values[inside])


def around(trace: Trace, span: Span) -> Trace | None:
    """For a span of about one scrape: all that was counted around it is taken to lie within it."""
    before = np.searchsorted(trace.times, span.start, side="right") - 1
    after = np.searchsorted(trace.times, span.end)
    if before < 0 or after == len(trace.times):
        return None
    part = slice(before, after + 1)
    return Trace(np.clip(trace.times[part], *span), trace.values[part])


def usual_pause(times: Floats) -> float:
    return float(np.quantile(np.diff(times), 0.5, method="lower")) if len(times) > 1 else 0.0


def coverage(times: Floats, span: Span) -> float:
    """The share of the span that lies in no gap between samples."""
    if len(times) < 2:
        return 0.0
    usual = usual_pause(times)
    edges = np.concatenate([[min(span.start, times[0])], times, [max(span.end, times[-1])]])
    missed = np.diff(np.clip(edges, *span))[np.diff(edges) > GAP * usual + SLACK_SECONDS]
    return 1 - float(missed.sum()) / span.seconds if span.seconds else 1.0
