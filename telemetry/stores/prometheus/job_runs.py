"""Builds the `Run` of a Slurm job or of pods, from a run inside it or else from its counters."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from collectors.run_metrics import NODE, RUN_SAMPLE_TIME
from telemetry.models.counters import Span, overlap
from telemetry.models.job import RunInJob, ScheduledJob
from telemetry.models.run import Run
from telemetry.stores.attempts import CLOCK_SKEW_SECONDS
from telemetry.stores.prometheus.catalog import (
    LAUNCH_KEY,
    ScrapedAttempt,
    find_launches,
    group_by_run,
    launch_of,
)
from telemetry.stores.prometheus.client import Client
from telemetry.stores.prometheus.job_share import is_shared, own_traces, own_traces_beside_steps
from telemetry.stores.prometheus.promql import one_of, over_time
from telemetry.stores.prometheus.wrapped import read_run

MIN_SHARE_IN_RUNS = 0.5  # With less of a job in runs, their steps would not speak for it.


def read_job(
    client: Client, job: ScheduledJob, attempt: ScrapedAttempt, now: float, part: Span | None = None
) -> Run:
    job = replace(job, shared_nodes=_shared_nodes(client, job, attempt, now))
    in_runs = sum(each.span.seconds for each in job.runs)
    if job.runs and in_runs >= MIN_SHARE_IN_RUNS * job.span.seconds:
        longest = max(job.runs, key=lambda each: each.span.seconds)
        run = read_run_in_job(client, longest, now, part, job.shared_nodes)
        return replace(run, run_id=job.run_id, job=replace(job, steps_from=longest.run_id))
    return read_job_counters(client, job, attempt, now, part)


def read_job_counters(
    client: Client, job: ScheduledJob, attempt: ScrapedAttempt, now: float, part: Span | None = None
) -> Run:
    """Reads all of a job's time from outside, whatever runs it holds."""
    run = read_run(client, [attempt], 1, now, part, partial(own_traces, job))
    return replace(run, job=job, is_wrapped=False)


def read_run_in_job(
    client: Client,
    run: RunInJob,
    now: float,
    part: Span | None = None,
    shared_nodes: Collection[str] = (),
) -> Run:
    """Reads a run inside a job. If its ranks were restarted, that is their last attempt."""
    launches = find_launches(client, _around(run.span, now), run.run_id)
    attempts = group_by_run(each for each in launches if not each.scheduler)[run.run_id, run.owner]
    number = max(
        range(len(attempts)),
        key=lambda n: (max(overlap(each.span, run.span) for each in attempts[n].folders), n),
    )
    combine = partial(own_traces_beside_steps, shared_nodes)
    return read_run(client, attempts, number + 1, now, part, combine)


def _around(span: Span, now: float) -> Span:
    """Widens a span on a node's clock to one that holds it on the server's."""
    return Span(span.start - CLOCK_SKEW_SECONDS, min(span.end + CLOCK_SKEW_SECONDS, now))


def _shared_nodes(
    client: Client, job: ScheduledJob, attempt: ScrapedAttempt, now: float
) -> tuple[str, ...]:
    """Returns the nodes on which other jobs or runs were at work during the job."""
    span, nodes = _around(job.span, now), one_of(NODE, attempt.node_names)
    query = over_time("max", RUN_SAMPLE_TIME.name, span.seconds, LAUNCH_KEY, nodes)
    own_keys = {launch.key for launch in attempt.folders}
    own_runs = {(run.run_id, run.owner) for run in job.runs}
    others = [
        launch
        for launch in map(launch_of, client.at({"alive": query}, span.end)["alive"])
        if launch and launch.key not in own_keys and (launch.run_id, launch.owner) not in own_runs
    ]
    shared = {
        part.node
        for part in job.parts
        if is_shared(part.span, (each.span for each in others if each.node == part.node))
    }
    return tuple(sorted(shared))
