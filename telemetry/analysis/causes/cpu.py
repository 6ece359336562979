"""Why a job that trains on CPUs computes as slowly as it does, and what number to set."""

import math
from dataclasses import dataclass

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.nodes import NodeView
from telemetry.analysis.findings import Finding
from telemetry.models.diagnosis import Cause
from telemetry.text.units import counted, duration


@dataclass(frozen=True)
class Allocation:
    """What the job has and uses on the node of the rank that holds up the step."""

    node: NodeView
    ranks: int
    threads: int | None  # For each rank.
    workers: int  # In all.
    cores: float | None
    used: float | None
    queued_share: float  # Of the rank's compute: ready to run, but kept off the CPU.
    working_share: float  # Of the rank's compute: seen to work.

    @property
    def wanted(self) -> int:
        return (self.threads or 1) * self.ranks


def explain_cpu(evidence: Evidence, path: CriticalPath) -> Finding | None:
    table, rank = evidence.table, evidence.table.ranks[path.compute_column]
    if evidence.uses_gpu(rank):
        return None
    node, columns = evidence.nodes[rank.node], table.columns_on[rank.node]
    queued = node.task(rank.rank, "trainer", "queued") or 0.0
    allocation = Allocation(
        node,
        len(columns),
        rank.threads,
        int(table["workers"][-1, columns].sum()),
        node.mean(metrics.JOB_CPU_LIMIT),
        node.rate(metrics.JOB_CPU_SECONDS),
        max(queued - float(path.lost_to_loaders.sum()), 0.0) / (path.compute or math.inf),
        float(path.seen_compute.sum()) / (path.compute or math.inf),
    )
    sentence = f"Each step computes for {duration(path.compute)} on the CPU"
    if allocation.used is not None and allocation.cores:
        cores = _cores(allocation.cores)
        sentence += f"; on {node.name} the job uses {allocation.used:.1f} of its {cores}"
    for rule in RULES:
        if finding := rule(allocation):
            return Finding(finding.cause, [f"{sentence}. {finding.evidence[0]}"], finding.advice)
    advice = (
        "Use a GPU or more cores, or do less arithmetic: bfloat16, torch.compile, fewer layers."
    )
    return Finding(Cause.CPU, [f"{sentence}."], [advice])


def _cores(count: float) -> str:
    return f"{count:.3g} core{'s' * (count != 1)}"


def _quota_runs_out(job: Allocation) -> Finding | None:
    throttled = job.node.rate(metrics.JOB_THROTTLED_SECONDS) or 0.0
    if throttled < thresholds.THROTTLED_TIME:
        return None
    wanted = max(job.wanted + job.workers, math.floor(job.cores or 0) + 1)
    advice = f"Raise the CPU limit of the container or job to {_cores(wanted)}"
    if (fewer := int((job.cores or 0) // job.ranks)) and fewer < (job.threads or 0):
        advice += f", or set OMP_NUM_THREADS={fewer}"
    sentence = f"Its CPU quota ran out in {min(throttled, 1):.0%} of the periods."
    return Finding(Cause.THROTTLED, [sentence], [f"{advice}."])


def _too_many_threads(job: Allocation) -> Finding | None:
    is_threaded = (job.threads or 1) > 1
    if not (is_threaded and job.cores and job.wanted >= thresholds.OVERSUBSCRIBED * job.cores):
        return None
    return Finding(
        Cause.CPU,
        [f"Its {counted(job.wanted, 'thread')} there take turns, and wait for each other."],
        [f"Set OMP_NUM_THREADS={max(int(job.cores // job.ranks), 1)}, to match the cores."],
    )


def _others_take_the_cores(job: Allocation) -> Finding | None:
    if job.queued_share < thresholds.MIN_CPU_CONTENTION or job.used is None or not job.cores:
        return None
    if job.used >= thresholds.SATURATED * job.cores:
        return None  # Its own processes are in its way.
    sentence = f"For {min(job.queued_share, 1):.0%} of that time, other processes have its cores."
    advice = (
        f"Give the job {_cores(min(job.wanted, job.cores))} of its own on {job.node.name} "
        "(taskset, or the scheduler's cpuset)."
    )
    if everything := job.node.rate(metrics.CPU_SECONDS):
        fit = max(round(everything) // job.wanted, 1)
        advice += (
            f" If the others are your own experiments, run {fit} at a time, on separate cores."
        )
    return Finding(Cause.CPU, [sentence], [advice])


def _too_few_threads(job: Allocation) -> Finding | None:
    fit = int(((job.cores or 0) - job.workers) // job.ranks)
    if job.threads is None or fit < 2 * job.threads or job.working_share < thresholds.MIN_WORKING:
        return None
    return Finding(
        Cause.CPU,
        [f"Each rank runs only {counted(job.threads, 'thread')}."],
        [f"Set OMP_NUM_THREADS={fit} to use the idle cores. torchrun sets it to 1 unless you do."],
    )


RULES = (_quota_runs_out, _too_many_threads, _others_take_the_cores, _too_few_threads)
