"""Lists each start of each wrapped run, in the form of a job with no scheduler."""

from collections.abc import Iterator

from telemetry.models.counters import Span
from telemetry.models.job import JobPart, RunInJob, ScheduledJob
from telemetry.stores.prometheus.catalog import find_launches, group_by_run, summarize
from telemetry.stores.prometheus.client import Client


def find_run_starts(client: Client, span: Span) -> Iterator[ScheduledJob]:
    """Yields a job for each start of a run. What it holds is known only once its run is read."""
    launches = (each for each in find_launches(client, span) if not each.scheduler)
    for (run_id, owner), attempts in group_by_run(launches).items():
        # Ranks that were restarted share their wrappers with the attempt before.
        for attempt in (each for each in attempts if not each.was_restarted):
            parts = tuple(JobPart(launch.node, launch.span) for launch in attempt.folders)
            whole = Span(min(p.span.start for p in parts), max(p.span.end for p in parts))
            state, run = summarize([attempt]).state, RunInJob(run_id, owner, whole)
            yield ScheduledJob(run_id, "", owner, None, state, parts, runs=(run,))
