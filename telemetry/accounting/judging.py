"""Diagnoses one job, and reduces the result to what the report keeps."""

import math
from collections.abc import Sequence
from dataclasses import replace

from collectors import metrics
from telemetry.accounting.idle import MIN_IDLE_SECONDS
from telemetry.accounting.records import JobVerdict
from telemetry.accounting.stretches import DiagnosedRun, divide_job
from telemetry.analysis import diagnose
from telemetry.analysis.evidence.validation import check_measurements
from telemetry.errors import TelemetryError
from telemetry.models.job import JobPart, ScheduledJob
from telemetry.models.run import Run
from telemetry.stores.prometheus import Prometheus

MOST_RUNS = 32  # Of one job, the longest. The time of any others is unknown.


def judge_job(store: Prometheus, job: ScheduledJob) -> JobVerdict:
    """Reads and diagnoses a job. Raises if the server says that any answer was partial."""
    store.take_warnings()
    runs = _read_runs(store, job)
    has_steps = runs[0].job and runs[0].job.steps_from
    outside_runs = job.span.seconds - sum(run.seconds for run in runs)
    may_be_idle = has_steps and job.gpu_count and outside_runs >= MIN_IDLE_SECONDS
    whole = store.load_job_counters(job) if may_be_idle else None
    if warnings := store.take_warnings():
        raise TelemetryError(f"the server gave only part of its data: {warnings[0]}")
    return verdict_of(job, runs, store.now, whole)


def _read_runs(store: Prometheus, job: ScheduledJob) -> list[Run]:
    """Reads the run that `diagnose` answers with and, if that has steps, the job's other runs."""
    if not job.scheduler:
        return [store.load_run_in_job(job.runs[0])]
    first = store.load_job(job)
    if not (first.job and first.job.steps_from):
        return [first]
    longest = sorted(job.runs, key=lambda each: -each.span.seconds)
    shared = first.job.shared_nodes
    return [first, *(store.load_run_in_job(run, shared) for run in longest[1:MOST_RUNS])]


def verdict_of(
    job: ScheduledJob, runs: Sequence[Run], now: float, whole: Run | None = None
) -> JobVerdict:
    """Diagnoses the runs of a job. The first gives the job its verdict and its fix.

    `whole` has the job's counters for all of its time, which show idle GPUs outside the runs.
    """
    diagnosed = [DiagnosedRun(check_measurements(run)[0], diagnose(run)) for run in runs]
    job = runs[0].job or job  # Reading it may have told which GPUs are its own.
    parts = tuple(_with_resources(part, job, runs[0]) for part in job.parts)
    found, compared = diagnosed[0].diagnosis, [each for each in diagnosed if _has_peers(each)]
    return JobVerdict(
        found.verdict,
        found.cause,
        found.confidence,
        fix=found.tips[0].text if found.tips else None,
        has_unused_gpus=bool(found.allocation and found.allocation.idle_gpus),
        parts=parts,
        stretches=tuple(divide_job(parts, diagnosed, whole and check_measurements(whole)[0])),
        compared_nodes=tuple(sorted({rank.node for each in compared for rank in each.run.ranks})),
        slow_nodes={node: lag for each in compared for node, lag in _slow_nodes(each).items()},
        made_at=now,
    )


def _with_resources(part: JobPart, job: ScheduledJob, run: Run) -> JobPart:
    """Fills in what no scheduler has stated: the GPUs of the run's ranks, and its CPU limit.

    Parts on one node are read as one, so the first of them is given all.
    """
    is_first = part is next(each for each in job.parts if each.node == part.node)
    node = next((node for node in run.nodes if node.name == part.node), None)
    if node is None or not is_first:
        return part
    if part.gpu_count is None and not part.gpus:
        ranks = [rank for rank in run.ranks if rank.node == part.node and rank.device == "cuda"]
        gpus = tuple(sorted({rank.gpu for rank in ranks if rank.gpu}))
        part = replace(part, gpus=gpus, gpu_count=len(gpus) or len(ranks) or None)
    if part.cores is None and (limit := node.counters.mean(metrics.JOB_CPU_LIMIT, node.span)):
        part = replace(part, cores=math.ceil(round(limit, 2)))
    return part


def _has_peers(each: DiagnosedRun) -> bool:
    """Returns whether a run has timed steps on several nodes, so that a slow one can show."""
    nodes = {rank.node for rank in each.run.ranks}
    return len(nodes) > 1 and each.run.has_phases and bool(each.diagnosis.critical_ranks)


def _slow_nodes(each: DiagnosedRun) -> dict[str, float]:
    """Returns the nodes with a straggler, and its lag as a share of the step.

    Rank 0 often has work of its own, so it does not count if its node has other ranks that keep up.
    """
    found, nodes = each.diagnosis, [rank.node for rank in each.run.ranks]
    return {
        slow.node: float(slow.seconds_per_step / found.step_seconds.mean)
        for slow in reversed(found.stragglers)
        if found.step_seconds.mean and (slow.rank or nodes.count(slow.node) == 1)
    }
