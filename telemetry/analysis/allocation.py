"""What a job was given by its scheduler, and which of its GPUs it leaves idle."""

from dataclasses import replace

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.nodes import NodeView
from telemetry.analysis.findings import Advice, Attribution
from telemetry.models.diagnosis import Allocation
from telemetry.models.job import ScheduledJob
from telemetry.models.run import Run
from telemetry.text.units import counted, duration, listed


def describe_allocation(run: Run) -> Allocation | None:
    if (job := run.job) is None:
        return None
    return Allocation(
        scheduler=job.scheduler,
        owner=job.owner,
        account=job.account,
        gpus=job.gpu_count,
        idle_gpus=_idle_gpus(run, job),
        cores=job.cores or None,
        gpu_hours=sum((part.gpu_count or 0) * part.span.seconds for part in job.parts) / 3600,
        shared_nodes=job.shared_nodes,
        runs=tuple(dict.fromkeys(each.run_id for each in job.runs)),
    )


def _idle_gpus(run: Run, job: ScheduledJob) -> int | None:
    """Counts the job's GPUs that never work. Returns None if none of them is measured."""
    own = {gpu for part in job.parts for gpu in part.gpus}
    means = [
        NodeView.whole(node).mean(metrics.GPU_UTILIZATION, gpu=gpu)
        for node in run.nodes
        for gpu in own.intersection(node.counters.labels(metrics.GPU_UTILIZATION, "gpu"))
    ]
    known = [mean for mean in means if mean is not None]
    return sum(mean <= thresholds.GPU_IN_USE for mean in known) if known else None


def with_allocation(found: Attribution, run: Run, allocation: Allocation | None) -> Attribution:
    """Adds the GPUs that are held and not used, and says which run a job is judged by."""
    if allocation is None or run.job is None:
        return found
    found = replace(found, context=[*found.context, *_runs_inside(run, run.job)])
    if not (idle := allocation.idle_gpus) or run.seconds < thresholds.MIN_SECONDS:
        return found
    held = counted(allocation.gpus, "GPU")
    if idle < allocation.gpus:
        sentence = f"The job holds {held}, and leaves {idle:,} of them idle."
        advice = f"Start a rank for each GPU, or ask for only {allocation.gpus - idle:,}."
    else:
        sentence = f"The job holds {held}, and has used none in {duration(run.seconds)}."
        advice = "Check that the job can see its GPUs, or ask for none until it needs them."
    return replace(
        found,
        opening=[*found.opening, sentence],
        advice=[*found.advice, Advice(advice, is_urgent=True)],
    )


def _runs_inside(run: Run, job: ScheduledJob) -> list[str]:
    names = list(dict.fromkeys(each.run_id for each in job.runs))
    others = [name for name in names if name != job.steps_from]
    sentences = []
    if job.steps_from:
        sentences.append(
            f"This is the run {job.steps_from}, which took {duration(run.seconds)} of the job's "
            f"{duration(job.span.seconds)}."
        )
    if job.steps_from and job.shared_nodes and len(run.nodes) > 1 and job.gpu_count:
        nodes = listed(list(job.shared_nodes))
        sentences.append(f"Other jobs share {nodes}, so any RDMA traffic there is left out.")
    if others:
        sentences.append(f"The job also ran {listed(others)}, with steps: diagnose each by name.")
    return sentences
