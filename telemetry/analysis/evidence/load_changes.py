"""Finds the times at which the load on a job's nodes changes for good."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from collectors import metrics
from collectors.metrics import DIRECTIONS, LOOPBACK
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.levels import edges_over, levels, mean_of, usual_interval
from telemetry.models.counters import Floats, Span, Trace
from telemetry.models.run import Node

MAX_NODES = 8  # Ranks move in step, so a few nodes show when the load changes.
MAX_STRETCHES = 12


def steady_stretches(nodes: Sequence[Node], span: Span) -> list[Span]:
    """Splits a span into stretches of steady load. A regular alternation stays in one piece."""
    nodes = [node for node in nodes if node.counters.traces]
    nodes = nodes[:: max(len(nodes) // MAX_NODES, 1)]
    shortest = max(thresholds.MIN_SEGMENT_SECONDS, thresholds.MIN_SEGMENT_SHARE * span.seconds)
    if not nodes or span.seconds < 2 * shortest:
        return [span]
    fullest = max((trace.times for trace in nodes[0].counters.traces.values()), key=len)
    edges = edges_over(span, usual_interval(fullest))
    by_node = [list(_loads(node, edges)) for node in nodes]
    loads = np.array([mean_of(own, len(edges) - 1) for own in zip(*by_node, strict=True)])
    least = max(round(shortest / (edges[1] - edges[0])), thresholds.MIN_SAMPLES)
    cuts = _cuts(loads, 0, len(edges) - 1, least)
    if len(cuts) >= MAX_STRETCHES:
        return [span]
    return [Span(*pair) for pair in pairwise(edges[[0, *cuts, -1]].tolist())]


def _loads(node: Node, edges: Floats) -> Iterator[Floats]:
    """Yields the node's loads over time, each on a scale from 0 to 1, and NaN if unknown."""
    counters, count = node.counters, len(edges) - 1

    def rate(traces: list[Trace]) -> Floats:
        return mean_of([levels(trace, edges, True) for trace in traces], count) * len(traces)

    def of_peak(values: Floats, least: float) -> Floats:
        return values / float(np.fmax.reduce(values, initial=least))

    for metric in (
        metrics.GPU_UTILIZATION,
        metrics.GPU_SM_ACTIVITY,
        metrics.GPU_TENSOR_ACTIVITY,
        metrics.GPU_POWER,
    ):
        each = [levels(trace, edges) for trace in counters.select(metric)]
        yield of_peak(mean_of(each, count), thresholds.IDLE_SMS)
    links = set(counters.labels(metrics.LINK_BYTES, "link")) - {LOOPBACK}
    for way in DIRECTIONS:
        own = [t for k in links for t in counters.select(metrics.LINK_BYTES, link=k, direction=way)]
        yield of_peak(rate(own), thresholds.WORKING_BYTES_PER_SECOND)
    yield of_peak(rate(counters.select(metrics.DISK_BYTES)), thresholds.WORKING_BYTES_PER_SECOND)
    yield of_peak(rate(counters.select(metrics.CPU_SECONDS, mode="iowait")), 1.0)
    yield rate(counters.select(metrics.PRESSURE_SECONDS, resource="io"))
    yield of_peak(rate(counters.select(metrics.JOB_CPU_SECONDS)), 1.0)


def _cuts(loads: Floats, start: int, stop: int, least: int) -> list[int]:
    """Splits intervals where the means before and after differ most, and then each side again."""
    if stop - start < 2 * least:
        return []
    part = loads[:, start:stop]
    is_known = np.isfinite(part)
    means = np.nansum(part, axis=1, keepdims=True) / np.maximum(is_known.sum(1, keepdims=True), 1)
    totals = np.cumsum(np.where(is_known, part - means, 0.0), axis=1)
    # The stretch that stands out most, which may lie in the middle, ends where these sums turn.
    swings = np.ptp(totals, axis=1)
    noise = np.nansum(np.abs(np.diff(part)), axis=1) / np.sqrt(stop - start)
    swings[swings < thresholds.MIN_CHANGE_OVER_NOISE * noise] = 0.0
    if not swings[row := swings.argmax()]:
        return []
    first, last = sorted((int(totals[row].argmin()) + 1, int(totals[row].argmax()) + 1))
    cuts = [cut for cut in (first, last) if least <= cut <= stop - start - least]
    cuts = cuts[:1] if last - first < least else cuts
    pieces = np.split(np.where(is_known[row], part[row], means[row]), cuts)
    if np.ptp([piece.mean() for piece in pieces]) < thresholds.SAME_LEVEL:
        return []
    bounds = [start, *(start + cut for cut in cuts), stop]
    inner = (cut for pair in pairwise(bounds) for cut in _cuts(loads, *pair, least))
    return sorted([*bounds[1:-1], *inner])
