"""Were the GPUs fully used? Was the network the bottleneck?"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from collectors import metrics
from collectors.metrics import Metric
from telemetry.analysis import thresholds
from telemetry.analysis.causes.nccl import describe_network as describe_nccl
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.nodes import NodeView
from telemetry.analysis.evidence.samples import JobSamples
from telemetry.analysis.evidence.stated_facts import StatedExchange
from telemetry.analysis.evidence.traffic import describe_correlation
from telemetry.models.diagnosis import Cause, Verdict
from telemetry.models.trace_details import TraceDetails
from telemetry.summary.context import SummaryContext
from telemetry.summary.figures import Gpus
from telemetry.text.report import has_no_network, is_shown
from telemetry.text.units import bit_rate, counted, duration, size

WAITS = {Verdict.NETWORK: "the network", Verdict.IO: "I/O"}


def _nodes(context: SummaryContext) -> list[NodeView]:
    """Returns the nodes with GPUs that the job may have used."""
    run = context.run
    if run.ranks and all(rank.device == "cpu" for rank in run.ranks):
        return []
    if context.diagnosis.step_seconds.mean:
        no_stacks = JobSamples(replace(run, stacks=()))
        return list(Evidence(run, context.steady, no_stacks).nodes.values())
    return [NodeView.whole(node).with_gpus_in_use() for node in run.nodes]


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _fullest(nodes: list[NodeView]) -> tuple[float | None, float | None]:
    """The most memory that a GPU held, and how much it has."""

    def peak(node: NodeView, metric: Metric, gpu: str) -> float | None:
        traces = node.counters.select(metric, gpu=gpu)
        start, end = node.span
        during = (values[(times >= start) & (times <= end)] for times, values in traces)
        return max((float(values.max()) for values in during if values.size), default=None)

    peaks = [
        (peak(node, metrics.GPU_MEMORY_USED, gpu), peak(node, metrics.GPU_MEMORY_SIZE, gpu))
        for node in nodes
        for gpu in node.gpus or node.counters.labels(metrics.GPU_MEMORY_USED, "gpu")
    ]
    return max(peaks, key=lambda pair: pair[0] or 0.0, default=(None, None))


def measure_gpus(context: SummaryContext) -> Gpus:
    nodes, found = _nodes(context), context.diagnosis
    gpus = Gpus(
        None,
        _mean([node.gpu_mean(metrics.GPU_UTILIZATION) for node in nodes]),
        _mean([node.gpu_power_share for node in nodes]),
        _mean([node.gpu_mean(metrics.GPU_SM_ACTIVITY) for node in nodes]),
        *_fullest(nodes),
    )
    if gpus.utilization is None and not any(rank.device == "cuda" for rank in context.run.ranks):
        return gpus
    working = _mean([node.gpu_working_share for node in nodes])
    if found.trace and gpus.utilization is None:
        return replace(gpus, are_fully_used=_traced_share(found.trace) >= thresholds.SATURATED)
    if (
        found.verdict in WAITS
        or found.stall
        or found.cause in (Cause.HOST, Cause.THROTTLED)
        or _waiting_share(context) > 1 - thresholds.SATURATED
        or (gpus.utilization is not None and gpus.utilization < thresholds.SATURATED)
    ):
        return replace(gpus, are_fully_used=False)
    # Low power alone proves nothing: kernels that wait for memory draw little too.
    is_shown = found.cause is Cause.GPU or (working or 0.0) >= thresholds.SATURATED
    return replace(gpus, are_fully_used=is_shown or None)


def _traced_share(trace: TraceDetails) -> float:
    return fmean(rank.compute_seconds / rank.step_seconds for rank in trace.ranks)


def _waiting_share(context: SummaryContext) -> float:
    found = context.diagnosis
    return 0.0 if found.verdict is Verdict.INCONCLUSIVE else found.shares.network + found.shares.io


def describe_gpus(context: SummaryContext, gpus: Gpus) -> Iterator[str]:
    found, waiting = context.diagnosis, _waiting_share(context)
    is_absent = found.nodes and all(node.gpus == 0 for node in found.nodes)
    if gpus == Gpus() and (is_absent or not _nodes(context)):
        yield "The job ran on CPUs."
        return
    if gpus.are_fully_used is not None:
        yield "Yes." if gpus.are_fully_used else "No."
    if found.stall:
        yield "The job has stalled, and a GPU that hangs in a collective reads busy."
    if found.verdict in WAITS or waiting > 1 - thresholds.SATURATED:
        what = WAITS[Verdict.NETWORK if found.shares.network > found.shares.io else Verdict.IO]
        share = max(found.shares.network, found.shares.io)
        yield f"Whatever GPUs read, {share:.0%} of the time goes on waiting for {what}."
    elif found.cause in (Cause.HOST, Cause.THROTTLED):
        yield "They wait for the host." if found.cause is Cause.HOST else "The job is throttled."
    if gpus.utilization is None and found.trace:
        yield f"In the trace, kernels compute for {_traced_share(found.trace):.0%} of the time."
    elif gpus.utilization is None:
        yield "Utilization was not measured: import the output of `nvidia-smi -l 1` from each node."
    else:
        yield from _utilization(context, gpus, gpus.utilization)
    if gpus.peak_memory_bytes is not None:
        whole = gpus.memory_size_bytes
        of = f" of {size(whole)} ({gpus.peak_memory_bytes / whole:.0%})" if whole else ""
        yield (
            f"Memory is another matter: the fullest GPU held {size(gpus.peak_memory_bytes)}{of}, "
            "which says what fits and not how busy it is."
        )


def _utilization(context: SummaryContext, gpus: Gpus, utilization: float) -> Iterator[str]:
    signs = [
        text.format(share)
        for text, share in (
            ("{:.0%} of their SMs were active", gpus.sm_activity),
            ("they drew {:.0%} of their power limit", gpus.power_share),
        )
        if share
    ]
    yield "; ".join([f"Utilization was {utilization:.0%}", *signs]) + "."
    if utilization >= thresholds.SATURATED and not gpus.are_fully_used:
        yield "A GPU that waits in an all-reduce also reads 100%."
        if gpus.are_fully_used is None:
            yield f"{'Timed phases' if signs else 'Power against its limit'} would settle it."
    nodes = [node for node in _nodes(context) if node.gpus]
    every = sum(len(node.counters.labels(metrics.GPU_UTILIZATION, "gpu")) for node in nodes)
    if (used := sum(len(node.gpus) for node in nodes)) < every:
        yield f"That is for the {counted(used, 'GPU')} in use, of {every:,} on these nodes."


def is_network_bound(context: SummaryContext) -> bool | None:
    verdict = context.diagnosis.verdict
    return None if verdict is Verdict.INCONCLUSIVE else verdict is Verdict.NETWORK


def describe_network(context: SummaryContext) -> Iterator[str]:
    found, link = context.diagnosis, context.diagnosis.network
    step, share = found.step_seconds.mean, found.shares.network
    if context.run.has_phases and has_no_network(found):
        return
    if (is_bound := is_network_bound(context)) is None:
        yield "The evidence does not settle it; what would is listed with the verdict."
    else:
        each = f", or {duration(share * step)} a step" if step and share >= 0.005 else ""
        yield f"{'Yes' if is_bound else 'No'}, with {found.confidence} confidence."
        if is_shown(found.shares, "network"):
            yield f"It takes {share:.0%} of the time{each}."
        if found.cause is Cause.REMOTE_STORAGE:
            yield "That is the ranks' exchange. Waiting for data from a remote store counts as I/O."
    moved = max(link.transmit_bytes_per_step or 0.0, link.receive_bytes_per_step or 0.0)
    if moved and step:
        rate = moved / (context.wall_seconds_per_step or step)
        yield (
            f"A step moves {size(moved)} in the busier direction, which averages {bit_rate(rate)} "
            f"({size(rate)}/s)."
        )
    elif rate := max(_traffic(context), default=0.0):
        yield f"The busiest node averages {bit_rate(rate)} ({size(rate)}/s) one way."
        yield "A mean alone decides nothing, since a link that is the limit still idles at times."
    if link.wire_seconds_per_step and link.sustained_bytes_per_second:
        yield (
            f"At the link's {bit_rate(link.sustained_bytes_per_second)}, that is "
            f"{duration(link.wire_seconds_per_step)} on the wire."
        )
    yield from describe_correlation(link)
    yield from _stated(context, bool(moved))
    doubled = next((each for each in found.what_if if each.change == "network=2x"), None)
    if is_bound and doubled and doubled.step_seconds:
        yield f"On a link twice as fast, a step would take about {duration(doubled.step_seconds)}."


def _stated(context: SummaryContext, is_measured: bool) -> Iterator[str]:
    given, step = context.run.given, context.diagnosis.step_seconds.mean
    if step and not is_measured and (exchange := StatedExchange.of(given)):
        rate = exchange.moved_bytes / step
        yield (
            f"By the given facts, a step moves {size(exchange.moved_bytes)} each way, which "
            f"averages {bit_rate(rate)} ({size(rate)}/s)."
        )
    if (stated := given.link_bytes_per_second) and given.is_link_measured:
        yield f"nccl-tests measured {bit_rate(stated)} ({size(stated)}/s) for a node's link."
    elif stated:
        source = context.source("link_bytes_per_second")
        yield f"The link's rate of {bit_rate(stated)} is {source}, not measured."
    if given.nccl_hosts:
        yield describe_nccl(given)


def _traffic(context: SummaryContext) -> Iterator[float]:
    for node in context.diagnosis.nodes:
        yield from filter(None, (node.receive_bytes_per_second, node.transmit_bytes_per_second))
