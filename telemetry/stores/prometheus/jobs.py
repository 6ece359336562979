"""Lists the Slurm jobs and pods that collectors found, with the runs inside each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from collectors import run_metrics
from collectors.metrics import Metric
from telemetry.models.counters import Span, overlap
from telemetry.models.job import JobPart, RunInJob, ScheduledJob
from telemetry.stores.prometheus.catalog import (
    LAUNCH_KEY,
    Key,
    NodeLaunch,
    ScrapedAttempt,
    find_launches,
    group_by_run,
    key_of,
    summarize,
)
from telemetry.stores.prometheus.client import Client
from telemetry.stores.prometheus.promql import over_time, quoted

RunsByJob = Mapping[tuple[str, str], list[NodeLaunch]]  # By node and the scheduler's id.


def find_jobs(client: Client, span: Span) -> list[tuple[ScheduledJob, ScrapedAttempt]]:
    """Returns every attempt of every job that was seen in a span."""
    launches = find_launches(client, span)
    of_jobs = group_by_run(launch for launch in launches if launch.scheduler)
    resources, runs = _Resources(client, span), _by_job(launches)
    return [
        (_job(attempt, number, resources, runs), attempt)
        for attempts in of_jobs.values()
        for number, attempt in enumerate(attempts, 1)
    ]


def describe_job(
    client: Client, span: Span, attempts: list[ScrapedAttempt], number: int
) -> ScheduledJob:
    """Describes one attempt of a job, and asks only for that job's series."""
    attempt = attempts[number - 1]
    resources = _Resources(client, span, f"run_id={quoted(attempt.folders[0].run_id)}")
    job_ids = {launch.job_id for launch in attempt.folders}
    inside = [
        launch
        for run_id in run_ids_with_job_id(client, span, run_metrics.RUN_ALLOCATION, job_ids)
        for launch in find_launches(client, span, run_id)
    ]
    return _job(attempt, number, resources, _by_job(inside))


def run_ids_with_job_id(client: Client, span: Span, metric: Metric, job_ids: set[str]) -> list[str]:
    """Returns the run ids under which a metric names one of these jobs."""
    # A large job's pods have too many ids for one query, and any one of them leads to its runs.
    matcher = f"job_id={quoted(min(job_ids))}"
    query = over_time("max", metric.name, span.seconds, ("run_id",), matcher)
    return sorted(each.labels["run_id"] for each in client.at({"ids": query}, span.end)["ids"])


class _Resources:
    """The GPUs and cores of each job on each node."""

    def __init__(self, client: Client, span: Span, *matchers: str) -> None:
        def query(function: str, metric: Metric, *more: str) -> str:
            return over_time(function, metric.name, span.seconds, (*LAUNCH_KEY, *more), *matchers)

        queries = {
            "cores": query("max", run_metrics.ALLOCATED_CORES),
            "count": query("max", run_metrics.ALLOCATED_GPUS),
            "gpus": query("last", run_metrics.ALLOCATED_GPU, "gpu") + " == 1",
        }
        answers = client.at(queries, span.end)
        self._cores, self._counts = (
            {key_of(answer, LAUNCH_KEY): int(answer.values[0]) for answer in answers[name]}
            for name in ("cores", "count")
        )
        self._gpus: dict[Key, list[str]] = defaultdict(list)
        for answer in answers["gpus"]:
            self._gpus[key_of(answer, LAUNCH_KEY)].append(answer.labels.get("gpu", ""))

    def of(self, launch: NodeLaunch) -> JobPart:
        key = launch.key
        gpus = tuple(sorted(self._gpus.get(key, ())))
        return JobPart(launch.node, launch.span, self._counts.get(key), gpus, self._cores.get(key))


def _by_job(launches: Sequence[NodeLaunch]) -> RunsByJob:
    runs = defaultdict(list)
    for launch in launches:
        if launch.job_id and not launch.scheduler:
            runs[launch.node, launch.job_id].append(launch)
    return runs


def _job(
    attempt: ScrapedAttempt, number: int, resources: _Resources, runs: RunsByJob
) -> ScheduledJob:
    first = attempt.folders[0]
    return ScheduledJob(
        run_id=first.run_id,
        scheduler=first.scheduler,
        owner=first.owner,
        account=first.account or None,
        state=summarize([attempt]).state,
        parts=tuple(map(resources.of, attempt.folders)),
        attempt=number,
        node_count=first.node_count,
        runs=tuple(_runs_inside(attempt, runs)),
    )


def _runs_inside(attempt: ScrapedAttempt, runs: RunsByJob) -> Iterator[RunInJob]:
    inside = (
        run
        for part in attempt.folders
        for run in runs.get((part.node, part.job_id), ())
        if overlap(run.span, part.span) > 0
    )
    for (run_id, owner), attempts in group_by_run(inside).items():
        starts = {id(each.folders): each.folders for each in attempts}  # Restarts share theirs.
        for launches in starts.values():
            starts_at, ends_at = zip(*(launch.span for launch in launches), strict=True)
            yield RunInJob(run_id, owner, Span(min(starts_at), max(ends_at)))
