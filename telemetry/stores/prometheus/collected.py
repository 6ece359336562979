"""Reads the counters that our own collectors served."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from collectors import metrics, run_metrics
from collectors.metrics import LOOPBACK, Metric, Series
from collectors.run_metrics import NODE
from collectors.sources.networks import numbered
from telemetry.models.counters import Floats, Trace
from telemetry.stores.prometheus.catalog import LAUNCH_KEY, Key, NodeLaunch, key_of
from telemetry.stores.prometheus.client import Client, Grid, ResultSeries
from telemetry.stores.prometheus.means import query_over_time
from telemetry.stores.prometheus.promql import one_of, over_time
from telemetry.stores.prometheus.traces import sound_clock, summed, trace_of

Traces = dict[Series, Trace]

_OF_SOURCES = [m for m in vars(metrics).values() if isinstance(m, Metric)]
LINK_OF = {own.name: link for link, own in metrics.JOB_LINKS.items()}
JOB_METRICS = [m for m in _OF_SOURCES if m.name.startswith("telemetry_job_")]
NOT_READ = (metrics.SOURCE_DURATION, metrics.GPU_ENGINE_ACTIVITY, metrics.GPU_DRAM_ACTIVITY)
# These are many, and say nothing of a healthy node, so they are read only where they do.
MOSTLY_QUIET = (metrics.GPU_ERRORS, metrics.PORT_ERRORS, metrics.GPU_ROW_REMAPPING)
NODE_METRICS = [m for m in _OF_SOURCES if m not in (*JOB_METRICS, *NOT_READ, *MOSTLY_QUIET)]
SUMMED_OVER_PODS = (
    metrics.JOB_CPU_SECONDS,
    metrics.JOB_DISK_BYTES,
    metrics.JOB_FILE_BYTES,
    metrics.JOB_OPEN_FILES,
    metrics.JOB_MEMORY,
    metrics.JOB_MEMORY_LIMIT,
)


def node_traces(client: Client, nodes: Sequence[str], grid: Grid) -> dict[str, Traces]:
    """Reads each node's own series, timed by that node's clock.

    The SAMPLE_TIME trace is the exception: it maps the server's time to the node's.
    """
    clock, matchers = run_metrics.SAMPLE_TIME, (one_of(NODE, nodes), 'started=""')
    answers = _query_metrics(client, [clock, *NODE_METRICS], (NODE,), grid, *matchers)
    for metric, own_nodes in _nodes_with_errors(client, grid, *matchers).items():
        answers |= _query_metrics(client, [metric], (NODE,), grid, one_of(NODE, own_nodes))
    clocks = {
        answer.labels.get(NODE, ""): sound_clock(grid.times, answer.values)
        for answer in answers.pop(clock)
    }
    found: dict[str, Traces] = defaultdict(dict)
    for node, times in clocks.items():
        known = np.isfinite(times)
        found[node][clock.series()] = Trace(grid.times[known], times[known])
    for metric, own in answers.items():
        for answer in own:
            if (node := answer.labels.get(NODE, "")) in clocks:
                _add(found[node], metric, answer, clocks[node], answer.values)
    return found


def _nodes_with_errors(client: Client, grid: Grid, *matchers: str) -> dict[Metric, list[str]]:
    """Returns the nodes on which a count of errors changed, or a GPU's row awaited remapping."""

    def query(metric: Metric) -> str:
        seconds, labels = grid.step * grid.points, (NODE, *metric.labels)
        highest, lowest = (
            over_time(function, metric.name, seconds, labels, *matchers)
            for function in ("max", "min")
        )
        return f"{highest} > {lowest if metric.is_counter else 0}"

    found = client.at({metric: query(metric) for metric in MOSTLY_QUIET}, grid.times[-1])
    return {m: sorted({a.labels.get(NODE, "") for a in own}) for m, own in found.items() if own}


def job_traces(
    client: Client, matcher: str, launches: Sequence[NodeLaunch], grid: Grid
) -> dict[str, Traces]:
    """Reads the job's own series on each node, merging pods that share a node."""
    clock, ours = run_metrics.RUN_SAMPLE_TIME, {launch.key: launch for launch in launches}
    wanted = [clock, *JOB_METRICS, *metrics.JOB_LINKS.values(), metrics.SOURCE_UP]
    answers = _query_metrics(client, wanted, LAUNCH_KEY, grid, matcher)
    clocks = {
        key_of(answer, LAUNCH_KEY): sound_clock(grid.times, answer.values)
        for answer in answers.pop(clock)
    }
    parts: dict[Key, Traces] = defaultdict(dict)
    for metric, own in answers.items():
        for answer in own:
            if (key := key_of(answer, LAUNCH_KEY)) in ours and key in clocks:
                # A run's counters start from nothing, whenever they were first scraped. A
                # scheduler's job is counted only from when the collector found it.
                is_from_zero = metric.is_counter and metric.name not in LINK_OF
                is_from_zero = is_from_zero and not ours[key].scheduler
                times = np.append(ours[key].span.start, clocks[key])
                values = np.append(0.0 if is_from_zero else np.nan, answer.values)
                _add(parts[key], metric, answer, times, values)
    found: dict[str, Traces] = defaultdict(dict)
    for node in {ours[key].node for key in parts}:
        found[node] = _merge_pods([parts[key] for key in sorted(parts) if ours[key].node == node])
    return found


def _merge_pods(pods: list[Traces]) -> Traces:
    """Merges the series of a run's pods on one node: usage is summed, and links are kept apart."""
    found: dict[Series, list[Trace]] = defaultdict(list)
    for number, traces in enumerate(pods, 1):
        for series, trace in traces.items():
            if series.name in LINK_OF and (labels := dict(series.labels))["link"] != LOOPBACK:
                labels["link"] = numbered(labels["link"], number)
                series = Series(series.name, tuple(labels.items()))
            found[series].append(trace)
    added = {metric.name for metric in SUMMED_OVER_PODS}
    if metrics.JOB_THROTTLED_SECONDS.series() in found:  # With no quota, each has the same cores.
        added.add(metrics.JOB_CPU_LIMIT.name)
    return {
        series: summed(own) if series.name in added else max(own, key=lambda t: np.ptp(t.values))
        for series, own in found.items()
    }


def with_job(of_node: Traces, of_job: Traces) -> Traces:
    """Combines a node's series with the job's.

    A container's own interfaces replace the node's. RDMA ports are shared, so they stay.
    """
    links = {s: trace for s, trace in of_job.items() if s.name in LINK_OF}
    return {
        series: trace
        for series, trace in (of_node | of_job).items()
        if not (links and "/" not in dict(series.labels).get("link", "/"))
    } | {Series(LINK_OF[series.name].name, series.labels): trace for series, trace in links.items()}


def _query_metrics(
    client: Client, wanted: Sequence[Metric], key: Sequence[str], grid: Grid, *matchers: str
) -> dict[Metric, list[ResultSeries]]:
    """Queries each metric over a grid: a counter's last value in each step, or a gauge's mean."""

    def query(function: str, metric: Metric) -> str:
        labels = dict.fromkeys((*key, *metric.labels))
        return over_time(function, metric.name, grid.step, labels, *matchers)

    functions = {
        metric: "last" if metric.is_counter or metric.name.endswith("timestamp_seconds") else "avg"
        for metric in wanted
    }
    # Only collectors of earlier releases serve strays, and drivers give those for utilization.
    highest = {m: m.possible.highest for m in wanted if m is metrics.GPU_UTILIZATION}
    return query_over_time(client, grid, functions, query, highest)


def _add(
    traces: Traces, metric: Metric, answer: ResultSeries, times: Floats, values: Floats
) -> None:
    series = metric.series(**{label: answer.labels.get(label, "") for label in metric.labels})
    if trace := trace_of(times, values):
        traces[series] = trace
