"""What is not known of a Slurm job or of pods that were measured from outside."""

from collections.abc import Collection, Iterator

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.models.job import UNKNOWN_OWNER, ScheduledJob
from telemetry.models.run import Run
from telemetry.text.units import counted, listed


def unseen_of_job(run: Run, job: ScheduledJob) -> Iterator[str]:
    def lacking(metric: metrics.Metric, nodes: Collection[str]) -> str:
        chosen = (node for node in run.nodes if node.name in nodes)
        return listed([node.name for node in chosen if not node.counters.select(metric)])

    if run.seconds < thresholds.MIN_SECONDS and not job.is_from_exporters:
        yield f"More time: a job must run for {thresholds.MIN_SECONDS} s, and for several scrapes."
    if absent := max((job.node_count or 0) - len(run.nodes), 0):
        yield f"{counted(absent, 'node')} of the job: no collector saw a process of it there."
    if job.is_from_exporters and job.owner == UNKNOWN_OWNER:
        yield "The job's user, account and end, and any neighbour with no GPU: `sacct` knows them."
    with_gpus = {part.node for part in job.parts if part.gpu_count}
    if job.is_from_exporters:
        unlabelled = {part.node for part in job.parts if part.gpu_count != 0 and not part.gpus}
        if names := listed(sorted(unlabelled.intersection(job.shared_nodes))):
            yield f"Which GPUs on {names} are the job's: have dcgm-exporter add `hpc_job` labels."
    elif names := lacking(metrics.GPU_INFO, with_gpus | _with_unreadable_gpus(run)):
        yield f"The job's GPUs on {names}: the collector there cannot read them. See its log."
    if names := lacking(metrics.LINK_BYTES, job.shared_nodes):
        yield f"The job's own traffic on {names}, where the links carry other jobs' too."
    elif job.shared_nodes and len(run.nodes) > 1 and job.gpu_count:
        yield f"Any RDMA traffic on {listed(list(job.shared_nodes))}, which other jobs share."
    with_disks = {node.name for node in run.nodes if node.counters.select(metrics.DISK_BYTES)}
    if names := lacking(metrics.JOB_DISK_BYTES, with_disks.intersection(job.shared_nodes)):
        yield f"The job's own disk traffic on {names}. The rate is that of all jobs there."


def _with_unreadable_gpus(run: Run) -> set[str]:
    return {
        node.name
        for node in run.nodes
        if node.counters.mean(metrics.SOURCE_UP, node.span, source="gpu") == 0
    }
