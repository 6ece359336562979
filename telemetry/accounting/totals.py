"""Adds the jobs of a period up into the report."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from telemetry.accounting.hours import Hours, JobHours, hours_by_node
from telemetry.accounting.records import IDLE, JobRecord
from telemetry.accounting.slow_nodes import SlowNode, find_slow_nodes
from telemetry.models.counters import Span

DEFAULT_PERIOD_SECONDS = 7 * 86_400
MOST_COSTLY_JOBS = 10  # With GPUs, and as many without.
MIN_COSTLY_SHARE = 0.05  # A job that loses less of its hours has nothing to fix.
RELEASE_IDLE = "Give up the allocation while nothing runs in it, or ask for less."


@dataclass(frozen=True)
class HoursGroup:
    """Some jobs' hours. A job counts in GPU-hours if it holds GPUs, and else in core-hours."""

    name: str | None  # None for the whole, and for the jobs that have no account.
    jobs: int
    gpu_hours: Hours
    core_hours: Hours

    @classmethod
    def of(cls, name: str | None, jobs: Sequence[JobHours]) -> "HoursGroup":
        with_gpus = Hours.sum(job.hours for job in jobs if job.has_gpus)
        return cls(name, len(jobs), with_gpus, Hours.sum(j.hours for j in jobs if not j.has_gpus))


@dataclass(frozen=True)
class ClusterReport:
    period: Span
    whole: HoursGroup
    jobs: list[JobHours]  # Those with GPUs first, and the costliest first within that.
    jobs_by_node: dict[str, list[JobHours]]
    slow_nodes: list[SlowNode]
    problems: tuple[str, ...]

    @property
    def unread_jobs(self) -> int:
        return sum(job.record.verdict is None for job in self.jobs)

    @property
    def costliest(self) -> list[JobHours]:
        costly = [job for job in self.jobs if _cost(job.hours) > MIN_COSTLY_SHARE * job.hours.total]
        return [
            job
            for has_gpus in (True, False)
            for job in [each for each in costly if each.has_gpus is has_gpus][:MOST_COSTLY_JOBS]
        ]

    def only(self, has_gpus: bool) -> "ClusterReport":
        """Returns the report of the jobs with GPUs, or of those without."""

        def own(jobs: list[JobHours]) -> list[JobHours]:
            return [job for job in jobs if job.has_gpus is has_gpus and job.hours.total]

        jobs, nodes = own(self.jobs), {node: own(j) for node, j in self.jobs_by_node.items()}
        nodes = {node: there for node, there in nodes.items() if there}
        return replace(self, whole=HoursGroup.of(None, jobs), jobs=jobs, jobs_by_node=nodes)

    def groups(self, by: str) -> list[HoursGroup]:
        """Returns the hours by "user", "account", "cause" or "node", the costliest first."""
        members: dict[str | None, list[JobHours]] = defaultdict(list)
        if by == "node":
            members.update(self.jobs_by_node.items())
        elif by == "cause":
            for job in self.jobs:
                for cause, *_ in job.hours.causes:
                    members[cause].append(job._replace(hours=job.hours.of_cause(cause)))
        else:
            for job in self.jobs:
                members[job.record.job.owner if by == "user" else job.record.job.account].append(
                    job
                )
        return sorted((HoursGroup.of(*pair) for pair in members.items()), key=_costliest_first)


def build_report(
    records: Iterable[JobRecord], period: Span, problems: Iterable[str] = ()
) -> ClusterReport:
    jobs, by_node = [], defaultdict(list)
    for record in records:
        if own := hours_by_node(record, period):
            has_gpus = next(iter(own.values())).has_gpus
            jobs.append(JobHours(record, has_gpus, Hours.sum(each.hours for each in own.values())))
            for node, each in own.items():
                by_node[node].append(each)
    jobs.sort(key=lambda j: (not j.has_gpus, -_cost(j.hours), -j.hours.total, j.record.job.run_id))
    slow = find_slow_nodes(job.record for job in jobs)
    return ClusterReport(period, HoursGroup.of(None, jobs), jobs, by_node, slow, tuple(problems))


def top_fix(job: JobHours) -> str | None:
    """Returns the first tip of a job's diagnosis, unless that overlooks its largest loss."""
    verdict, causes = job.record.verdict, job.hours.causes
    if verdict and causes and causes[0].cause == IDLE.name and not verdict.has_unused_gpus:
        return RELEASE_IDLE
    return verdict.fix if verdict else None


def _cost(hours: Hours) -> float:
    return hours.lost + hours.suspected


def _costliest_first(group: HoursGroup) -> tuple[float | str, ...]:
    gpus, cores = group.gpu_hours, group.core_hours
    return -_cost(gpus), -gpus.total, -_cost(cores), -cores.total, group.name or ""
