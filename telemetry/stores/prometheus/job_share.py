"""Narrows a node's series to those that speak of one job."""

from collections.abc import Collection, Iterable

from collectors import metrics
from collectors.metrics import Metric, Series
from telemetry.models.counters import Span, overlap
from telemetry.models.job import ScheduledJob
from telemetry.stores.prometheus.collected import LINK_OF, Traces, with_job

# These add up every job on a node, and nothing of the job's own can divide them.
OF_WHOLE_NODE = (metrics.CPU_SECONDS, metrics.PRESSURE_SECONDS, metrics.DISK_BUSY_SECONDS)
OF_MOUNTS = (metrics.NFS_BYTES, metrics.FILESYSTEM_BYTES)
RDMA_PORT_MARK = "/"
MIN_SHARE_WITH_NEIGHBOURS = 0.05  # Less is one job's clean-up beside the next one's start.


def is_shared(span: Span, others: Iterable[Span]) -> bool:
    """Returns whether other jobs on a node ran for enough of a job's span to matter."""
    beside = sum(max(overlap(each, span), 0) for each in others)
    return beside > MIN_SHARE_WITH_NEIGHBOURS * span.seconds


def own_traces(job: ScheduledJob, node: str, of_node: Traces, of_job: Traces) -> Traces:
    """Combines a job's series with as much of its node's as is the job's own."""
    of_node = _with_own_gpus(job, node, of_node)
    if node in job.shared_nodes:
        of_node = _without_neighbours(of_node, {series.name for series in of_job})
    traces = with_job(of_node, of_job)
    if waits := traces.pop(metrics.JOB_IO_PRESSURE_SECONDS.series(), None):
        traces = _without(traces, [metrics.CPU_SECONDS])  # Its iowait is any program's.
        traces[metrics.PRESSURE_SECONDS.series(resource="io")] = waits
    holds_gpus = any(part.gpu_count for part in job.parts if part.node == node)
    gpus_up = traces.get(metrics.SOURCE_UP.series(source="gpu"))
    may_hold_gpus = holds_gpus or (gpus_up is not None and not gpus_up.values.any())
    if may_hold_gpus and not any(series.name == metrics.GPU_INFO.name for series in traces):
        # Or its CPUs would be taken for what it computes on.
        traces = _without(traces, [metrics.JOB_CPU_SECONDS])
    return traces


def own_traces_beside_steps(
    shared_nodes: Collection[str], node: str, of_node: Traces, of_job: Traces
) -> Traces:
    """Does the same for a run with steps, whose ranks name their GPUs and time their own waits."""
    return {
        series: trace
        for series, trace in with_job(of_node, of_job).items()
        if not (node in shared_nodes and _is_link_traffic(series) and _is_of_rdma_port(series))
    }


def _is_of_rdma_port(series: Series) -> bool:
    return RDMA_PORT_MARK in dict(series.labels)["link"]


def _without(traces: Traces, unwanted: Collection[Metric]) -> Traces:
    names = {metric.name for metric in unwanted}
    return {series: trace for series, trace in traces.items() if series.name not in names}


def _with_own_gpus(job: ScheduledJob, node: str, traces: Traces) -> Traces:
    parts = [part for part in job.parts if part.node == node]
    own = {gpu for part in parts for gpu in part.gpus}
    has_none = all(part.gpu_count == 0 for part in parts)
    if not (own or has_none or node in job.shared_nodes):
        return traces  # Its GPUs are not known, but no other job is there to use any.
    cards = (dict(series.labels) for series in traces if series.name == metrics.GPU_INFO.name)
    indexes = {card["index"] for card in cards if card["gpu"] in own}

    def is_own(series: Series) -> bool:
        labels = dict(series.labels)
        if "gpu" in labels:
            return labels["gpu"] in own
        if series.name == metrics.GPU_UP.name:
            return labels["index"] in indexes
        return not (has_none and labels.get("source") == "gpu")

    return {series: trace for series, trace in traces.items() if is_own(series)}


def _without_neighbours(traces: Traces, own_names: set[str]) -> Traces:
    """Drops the node's series in which other jobs' work would pass for this one's."""
    has_own_files = metrics.JOB_FILE_BYTES.name in own_names
    traces = _without(traces, OF_WHOLE_NODE if has_own_files else (*OF_WHOLE_NODE, *OF_MOUNTS))
    # The job's sockets tell its part of an interface. Nothing tells its part of an RDMA port.
    keeps_interfaces = metrics.TCP_BYTES.name in own_names or not own_names.isdisjoint(LINK_OF)
    return {
        series: trace
        for series, trace in traces.items()
        if not _is_link_traffic(series) or (keeps_interfaces and not _is_of_rdma_port(series))
    }


def _is_link_traffic(series: Series) -> bool:
    metric = metrics.METRICS[series.name]
    return metric in (*metrics.JOB_LINKS, metrics.LINK_TRANSMIT_WAIT_SECONDS, metrics.LINK_SPEED)
