"""What to add to a log's step times, the cheapest first."""

from collections.abc import Iterator

from collectors import metrics
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.gaps import NO_PHASES
from telemetry.analysis.stated import Exchange


def beside_step_times(evidence: Evidence, is_inconclusive: bool) -> Iterator[str]:
    nodes, given = evidence.nodes.values(), evidence.run.given
    has_links = any(node.links for node in nodes)
    has_ceiling = any(node.rate(metrics.LINK_ACTIVE_SECONDS) is not None for node in nodes)
    may_cross_a_link = given.nodes != 1 and given.gpus != 1
    if is_inconclusive and may_cross_a_link and not has_ceiling:
        wanted = [] if given.link_bytes_per_second else ["--link-rate (as iperf3 measures it)"]
        if not has_links and Exchange.of(given) is None and given.strategy != "model":
            wanted += [] if given.parameters else ["--parameters"]
            wanted += [] if given.gpus or given.nodes else ["--nodes", "--gpus-per-node"]
        if wanted:
            yield f"Whether traffic between nodes fills the link: give {', '.join(wanted)}."
    if not has_links:
        yield (
            "Counters from the time of these steps: run `telemetry watch --log FILE` beside the "
            "job, or import each node's `nmon -f -s 1`."
        )
    elif not has_ceiling and not any(n.gpus or n.mean(metrics.GPU_DRIVERS) == 0 for n in nodes):
        yield (
            "GPUs, if there are any: import each node's `nvidia-smi --query-gpu=timestamp,index,"
            "utilization.gpu,power.draw,power.limit --format=csv -l 1`."
        )
    elif any(node.gpus and node.gpu_working_share is None for node in nodes):
        yield "Whether busy GPUs work or wait: capture nvidia-smi's power.draw and power.limit."
    yield NO_PHASES
