"""Slurm jobs on nodes with no collector of ours, from `sacct` and the usual exporters.

Either of `sacct` and dcgm-exporter's `hpc_job` is enough to find a job. The first knows its user,
account and exact times, and the second which of a node's GPUs it held.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from collectors import metrics
from collectors.allocations.membership import SLURM
from telemetry.models.counters import Counters, Span, overlap
from telemetry.models.job import UNKNOWN_OWNER, JobPart, ScheduledJob
from telemetry.models.run import Node, Run, RunSummary
from telemetry.stores.prometheus.client import Client
from telemetry.stores.prometheus.exporters import DOMAIN
from telemetry.stores.prometheus.job_accounting import AccountedJob, accounted_jobs
from telemetry.stores.prometheus.job_labels import HeldGpu, JobLabels
from telemetry.stores.prometheus.job_share import is_shared, own_traces
from telemetry.stores.prometheus.unwrapped import read_nodes

JOB_ID = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
LONGEST_GAP_SECONDS = 120  # A label that is gone for longer marks the job's end, or a requeue.


class ExportedJobs:
    def __init__(self, client: Client, span: Span, names: Mapping[str, str]) -> None:
        self._client, self._span, self._names = client, span, names
        self._labels = JobLabels(client, names)
        self._job_ids: dict[str, str] = {}  # By run id, for the jobs that `sacct` knows.
        self._found: dict[str, list[ScheduledJob]] = {}
        self._listed: dict[str, list[AccountedJob]] | None = None  # By node.

    def all(self) -> list[ScheduledJob]:
        """Lists every attempt of every job."""
        if not (accounted := accounted_jobs(self._span)):
            return list(self._from_labels(self._labels.exactly(self._span)))
        self._listed = _by_node(accounted)
        return list(self._from_accounting(accounted, self._labels.roughly(self._span)))

    def attempts(self, run_id: str) -> list[ScheduledJob]:
        if run_id not in self._found:
            self._found[run_id] = self._find(run_id) if JOB_ID.fullmatch(run_id) else []
        return self._found[run_id]

    def _find(self, run_id: str) -> list[ScheduledJob]:
        found = accounted_jobs(self._span, run_id)  # An array's number gives all of its tasks.
        if accounted := [each for each in found if run_id in (each.run_id, each.job_id)]:
            return list(self._from_accounting(accounted, ()))
        return list(self._from_labels(self._labels.exactly(self._span, run_id)))

    def read(self, job: ScheduledJob) -> Run:
        span = Span(max(job.span.start, self._span.start), min(job.span.end, self._span.end))
        run = read_nodes(self._client, [part.node for part in job.parts], span, self._names)
        if job.run_id in self._job_ids:  # A list tells an attempt's GPUs only roughly.
            held = self._labels.during(span, {job.run_id, self._job_ids[job.run_id]})
            job = replace(job, parts=_with_gpus(job.parts, held))
        parts = tuple(map(_with_all_gpus_if_held, job.parts, run.nodes))
        job = replace(job, parts=parts)
        job = replace(job, shared_nodes=tuple(self._shared_nodes(job, run.nodes)))
        nodes = tuple(_own_part_of(node, job) for node in run.nodes)
        return replace(run, run_id=job.run_id, nodes=nodes, job=job, attempt=job.attempt)

    def _shared_nodes(self, job: ScheduledJob, nodes: Sequence[Node]) -> Iterator[str]:
        """Yields the nodes on which other jobs ran, or on which they may have."""
        is_accounted, by_node = job.run_id in self._job_ids, self._listed
        if is_accounted and by_node is None:
            by_node = _by_node(accounted_jobs(job.span, nodes=[part.node for part in job.parts]))
        for part, node in zip(job.parts, nodes, strict=True):
            jobs = (by_node or {}).get(part.node, ())
            others = [each.span for each in jobs if each.run_id != job.run_id]
            # `sacct` may hide other users' jobs, so GPUs that are left for them count too.
            leaves_gpus = part.gpu_count is not None and part.gpu_count < len(_gpus_of(node))
            if leaves_gpus or is_shared(part.span, others):
                yield part.node

    def _from_accounting(
        self, accounted: Sequence[AccountedJob], held: Iterable[HeldGpu]
    ) -> Iterator[ScheduledJob]:
        held_by_job, attempts = _by_job(held), defaultdict[str, int](int)
        for each in sorted(accounted, key=lambda each: each.span):
            self._job_ids[each.run_id] = each.job_id
            attempts[each.run_id] += 1
            gpus = [gpu for name in {each.run_id, each.job_id} for gpu in held_by_job.get(name, ())]
            yield ScheduledJob(
                run_id=each.run_id,
                scheduler=SLURM,
                owner=each.owner,
                account=each.account or None,
                state=each.state,
                parts=_with_gpus(_parts(each), gpus),
                attempt=attempts[each.run_id],
                node_count=len(each.nodes),
                is_from_exporters=True,
            )

    def _from_labels(self, held: Iterable[HeldGpu]) -> Iterator[ScheduledJob]:
        for job_id, gpus in _by_job(held).items():
            for number, (span, own) in enumerate(_attempts(gpus), 1):
                is_running = self._span.end - span.end < LONGEST_GAP_SECONDS
                parts = [JobPart(node, span) for node in sorted({each.node for each in own})]
                yield ScheduledJob(
                    run_id=job_id,
                    scheduler=SLURM,
                    owner=UNKNOWN_OWNER,
                    account=None,
                    state="running" if is_running else "finished",
                    parts=_with_gpus(parts, own),
                    attempt=number,
                    is_from_exporters=True,
                )


def summarize_job(attempts: Sequence[ScheduledJob]) -> RunSummary:
    job = attempts[-1]
    summary = RunSummary(
        job.run_id, job.span.start, job.span.seconds, len(job.parts), 0, len(attempts), job.state
    )
    owner = None if job.owner == UNKNOWN_OWNER else job.owner
    return replace(summary, owner=owner, scheduler=job.scheduler)


def _parts(job: AccountedJob) -> Iterator[JobPart]:
    """Spreads a job's cores and GPUs evenly over its nodes, as `sacct` gives only their sums."""

    def share(total: int, place: int) -> int:
        return total // len(job.nodes) + (place < total % len(job.nodes))

    for place, node in enumerate(job.nodes):
        gpu_count = None if job.gpu_count is None else share(job.gpu_count, place)
        yield JobPart(node, job.span, gpu_count, cores=share(job.cores, place))


def _with_gpus(parts: Iterable[JobPart], held: Iterable[HeldGpu]) -> tuple[JobPart, ...]:
    by_node = defaultdict(list)
    for each in held:
        by_node[_short_name(each.node)].append(each)

    def with_gpus(part: JobPart) -> JobPart:
        here = by_node[_short_name(part.node)]
        gpus = sorted({each.gpu for each in here if overlap(each.span, part.span) >= 0})
        return replace(part, gpus=tuple(gpus), gpu_count=len(gpus)) if gpus else part

    return tuple(map(with_gpus, parts))


def _with_all_gpus_if_held(part: JobPart, node: Node) -> JobPart:
    gpus = _gpus_of(node)
    holds_all = not part.gpus and part.gpu_count == len(gpus)
    return replace(part, gpus=tuple(sorted(gpus))) if holds_all else part


def _own_part_of(node: Node, job: ScheduledJob) -> Node:
    traces = own_traces(job, node.name, dict(node.counters.traces), {})
    return replace(node, counters=Counters(traces))


def _gpus_of(node: Node) -> set[str]:
    return set(node.counters.labels(metrics.GPU_INFO, "gpu"))


def _attempts(held: Iterable[HeldGpu]) -> list[tuple[Span, list[HeldGpu]]]:
    attempts: list[tuple[Span, list[HeldGpu]]] = []
    for each in sorted(held, key=lambda each: each.span):
        if attempts and each.span.start - attempts[-1][0].end <= LONGEST_GAP_SECONDS:
            span, own = attempts.pop()
            attempts.append((Span(span.start, max(span.end, each.span.end)), [*own, each]))
        else:
            attempts.append((each.span, [each]))
    return [(span, own) for span, own in attempts if span.seconds > 0]


def _by_job(held: Iterable[HeldGpu]) -> dict[str, list[HeldGpu]]:
    by_job = defaultdict(list)
    for each in held:
        by_job[each.job_id].append(each)
    return by_job


def _by_node(jobs: Iterable[AccountedJob]) -> dict[str, list[AccountedJob]]:
    by_node = defaultdict(list)
    for job in jobs:
        for node in job.nodes:
            by_node[node].append(job)
    return by_node


def _short_name(node: str) -> str:
    return re.sub(DOMAIN, "", node.lower())
