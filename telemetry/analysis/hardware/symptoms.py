"""What is wrong with one part, and the ways in which its series are read for that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from telemetry.analysis import thresholds
from telemetry.models.counters import Floats, Span, Trace
from telemetry.text.units import duration

MINUTE = 60.0


@dataclass(frozen=True)
class Symptom:
    kind: str
    phrase: str  # What follows the part's name in a sentence.
    remedy: str  # What an operator does about it.
    start: float | None = None  # By the node's clock. None if it was there before the run.
    strikes: Sequence[Span] = ()  # The intervals in which it may have stopped the job.
    slow_share: float = 0.0  # Of the run's time, in which it may have slowed the job.


@dataclass(frozen=True)
class FaultyPart:
    node: str
    name: str  # Such as "GPU 3" or "RDMA port mlx5_0/1".
    symptoms: Sequence[Symptom]
    ranks: Sequence[int]  # Those that may use it.
    owner: int | None = None  # The one rank that is known to.


def dated(time: float, span: Span) -> str:
    return f"{duration(max(min(time, span.end) - span.start, 1.0))} into the run"


def share_from(start: float | None, span: Span) -> float:
    """Returns the share of a span that comes after `start`."""
    return 1.0 if start is None or not span.seconds else max(span.end - start, 0.0) / span.seconds


def rises(traces: Sequence[Trace], span: Span) -> list[tuple[Span, float]]:
    """Returns each interval in which a count rose during the run, and by how much.

    One that began before the run is left out, as its errors may be an earlier job's. One that ends
    after it counts, as it may hold the error that ended it.
    """
    found, latest = [], span.end + thresholds.ERROR_DELAY_SECONDS
    for times, values in traces:
        changes = np.diff(values)
        rows = np.flatnonzero((changes > 0) & (times[:-1] >= span.start) & (times[:-1] < latest))
        found += [(Span(float(times[r]), float(times[r + 1])), float(changes[r])) for r in rows]
    return sorted(found)


def frequent_errors(
    traces: Sequence[Trace], span: Span, most_a_minute: float, kind: str, what: str, remedy: str
) -> list[Symptom]:
    """Returns a symptom if errors that are harmless one by one came too often, for minutes."""
    if not rises(traces, span):
        return []
    edges = np.linspace(span.start, span.end, max(int(span.seconds // MINUTE), 1) + 1)
    counts = np.diff(np.sum([_total_at(edges, trace, span) for trace in traces], axis=0))
    is_bad = counts > most_a_minute * max(edges[1] - edges[0], MINUTE) / MINUTE
    if is_bad.sum() < min(thresholds.MIN_BAD_MINUTES, len(counts)):
        return []
    start = float(edges[is_bad.argmax()])
    phrase = f"had {counts.sum():,.0f} {what}"
    if start > span.start:
        phrase += f" from {dated(start, span)}"
    return [Symptom(kind, phrase, remedy, start, slow_share=float(is_bad.mean()))]


def _total_at(edges: Floats, trace: Trace, span: Span) -> Floats:
    changes = np.diff(trace.values).clip(0) * (trace.times[:-1] >= span.start)
    return np.asarray(np.interp(edges, trace.times, np.cumsum(np.append(0.0, changes))))


def inside(trace: Trace, span: Span) -> Trace:
    rows = (trace.times >= span.start) & (trace.times <= span.end)
    return Trace(trace.times[rows], trace.values[rows])


def final_level(trace: Trace) -> float:
    """Returns the highest of a gauge's last few samples, so that one odd sample is no fault."""
    return float(trace.values[-thresholds.MIN_SAMPLES :].max())


def lowered_since(trace: Trace, usual: float) -> float | None:
    """Returns when a gauge fell well below `usual` for good, or None if it was low all along."""
    healthy = np.flatnonzero(trace.values > thresholds.DEGRADED_LINK * usual)
    return float(trace.times[healthy[-1]]) if healthy.size else None


def usual_level(levels: Sequence[float]) -> float:
    """Returns what most of some parts have. Of two, that is the better."""
    return float(np.quantile(levels, 0.5, method="higher"))
