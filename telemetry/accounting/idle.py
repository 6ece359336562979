"""Finds the stretches of time in which a GPU, or a job's cores, did nothing."""

import numpy as np

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.models.counters import Span, Trace
from telemetry.models.run import Node
from telemetry.stores.prometheus.traces import GAP, median_interval

# Utilization is a sample of one moment, so a GPU that waits for data can read 0 for some scrapes.
MIN_IDLE_SECONDS = 600
MIN_GAP_SECONDS = 150  # Samples may come in pairs, but no scrape interval is this long.
IDLE_CORES = 0.03  # A shell or a `sleep` uses less, and a job that streams from a disk more.


def idle_spans_of_gpu(node: Node, gpu: str) -> list[Span]:
    traces = node.counters.select(metrics.GPU_UTILIZATION, gpu=gpu)
    return _spans_at_most(traces[0], thresholds.GPU_IN_USE, node.span) if traces else []


def idle_spans_of_cores(node: Node) -> list[Span]:
    """Returns the spans in which the job used next to no CPU time on the node."""
    traces = node.counters.select(metrics.JOB_CPU_SECONDS)
    if len(traces) != 1:
        return []
    times = traces[0].times
    rates = Trace(times[1:], np.diff(traces[0].cumulative()) / np.diff(times))
    return _spans_at_most(rates, IDLE_CORES, node.span)


def _spans_at_most(trace: Trace, highest: float, span: Span) -> list[Span]:
    """Returns the long spans of low samples. A short one counts if no sample is higher.

    A span reaches from its first low sample to its last, and never across a gap in them.
    """
    inside = (trace.times >= span.start) & (trace.times <= span.end)
    times, is_low = trace.times[inside], trace.values[inside] <= highest
    if len(times) < thresholds.MIN_SAMPLES:
        return []
    longest_gap = max(GAP * median_interval(times), MIN_GAP_SECONDS)
    times = np.concatenate([[span.start], times, [span.end]])
    is_low = np.concatenate([is_low[:1], is_low, is_low[-1:]])
    is_idle = is_low[:-1] & is_low[1:] & (np.diff(times) <= longest_gap)
    edges = times[np.flatnonzero(np.diff(is_idle, prepend=False, append=False))]
    spans = [Span(*pair) for pair in edges.reshape(-1, 2).tolist()]
    return [each for each in spans if each.seconds >= MIN_IDLE_SECONDS or is_low.all()]
