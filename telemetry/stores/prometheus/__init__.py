"""Runs that Prometheus, or a store like it, has scraped from the nodes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from collectors.run_metrics import ALLOCATION_INFO
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.job import RunInJob, ScheduledJob
from telemetry.models.run import NodeState, Run, RunSummary
from telemetry.settings import Settings
from telemetry.stores.attempts import attempt_number
from telemetry.stores.lookup import current_user
from telemetry.stores.prometheus.access import connect
from telemetry.stores.prometheus.cache_name import cache_name
from telemetry.stores.prometheus.catalog import ScrapedAttempt, find_runs, summarize
from telemetry.stores.prometheus.cluster import read_cluster
from telemetry.stores.prometheus.job_exporters import ExportedJobs, summarize_job
from telemetry.stores.prometheus.job_runs import read_job, read_job_counters, read_run_in_job
from telemetry.stores.prometheus.jobs import describe_job, find_jobs, run_ids_with_job_id
from telemetry.stores.prometheus.joining import JoiningClient
from telemetry.stores.prometheus.pod_names import Pods
from telemetry.stores.prometheus.pods import read_pods
from telemetry.stores.prometheus.run_starts import find_run_starts
from telemetry.stores.prometheus.unwrapped import read_nodes
from telemetry.stores.prometheus.wrapped import read_run
from telemetry.text.units import duration, listed

LOOK_BACK_SECONDS = 30 * 86_400  # Twice Prometheus's default retention.
SETTLING_SECONDS = 1  # A scrape is stored a moment after the time that it is stamped with.


class Prometheus:
    kind = "prometheus"

    def __init__(self, settings: Settings, start: float | None, owner: str | None = None) -> None:
        self._client = connect(settings)
        self._names = settings.table("prometheus.names")
        self._start, self._owner = start, owner
        self.cache_name = cache_name(settings)
        self._found: dict[str, list[ScrapedAttempt]] = {}
        self._jobs: dict[ScheduledJob, ScrapedAttempt] = {}
        for name in self._names.values():
            if not re.fullmatch(r"[a-zA-Z_:][a-zA-Z0-9_:]*", name):
                raise TelemetryError(f"{name!r} in [prometheus.names] is not a metric's name.")

    @property
    def url(self) -> str:
        return self._client.url

    @property
    def place(self) -> str:
        days = self._span.seconds / 86_400
        length = f"{days:.0f} days" if days >= 2 else duration(self._span.seconds)
        return f"the last {length} of {self._client.place}"

    @cached_property
    def _span(self) -> Span:
        now = self._client.now() - SETTLING_SECONDS
        if self._start and self._start >= now:
            raise TelemetryError(f"--start is in the future for {self._client.url}.")
        return Span(self._start or now - LOOK_BACK_SECONDS, now)

    def summaries(self, problems: list[str], since: float = 0.0) -> list[RunSummary]:
        """Lists the runs, newest first, as far as they were scraped after the time `since`."""
        span = Span(max(self._span.start, since), self._span.end)
        found = map(summarize, find_runs(self._client, span).values())
        wanted = [each for each in found if self._owner in (None, each.owner)]
        problems += [f"the list may be partial: {each}" for each in sorted(self._client.warnings)]
        return sorted(wanted, key=lambda each: each.started, reverse=True)

    def run_ids(self) -> list[str]:
        """Lists the run ids: the user's own first, and newest first within that."""
        runs = sorted(self.summaries([]), key=lambda each: each.owner != current_user())
        return list(dict.fromkeys(each.run_id for each in runs))

    def summary(self, run_id: str) -> RunSummary | None:
        found = self._attempts(run_id)
        return summarize(found) if found else None

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        found = self._attempts(run_id)
        if not found and (jobs := self._exported.attempts(run_id)):
            run = self._exported.read(jobs[attempt_number(run_id, attempt, len(jobs)) - 1])
            return replace(run.during(part) if part else run, attempts=len(jobs))
        number = attempt_number(run_id, attempt, len(found))
        if found[number - 1].folders[0].scheduler:
            job = describe_job(self._client, self._span, found, number)
            run = read_job(self._client, job, found[number - 1], self._span.end, part)
            run = replace(run, attempt=number, attempts=len(found))
        else:
            run = read_run(self._client, found, number, self._span.end, part)
        return run.during(part) if part else run

    def jobs(self) -> list[ScheduledJob]:
        """Lists every attempt of the Slurm jobs and pods that collectors have seen.

        If they have seen none, the jobs are those that `sacct` or dcgm-exporter knows.
        """
        self._jobs = dict(find_jobs(self._client, self._span))
        return list(self._jobs) or self._exported.all()

    def exported_job(self, run_id: str) -> RunSummary | None:
        """Finds a job that no collector has seen."""
        attempts = self._exported.attempts(run_id)
        return summarize_job(attempts) if attempts else None

    def exported_jobs(self) -> list[RunSummary]:
        """Lists the jobs that `sacct` or dcgm-exporter knows. It is too costly to repeat often."""
        attempts = defaultdict(list)
        for job in self._exported.all():
            attempts[job.run_id].append(job)
        return list(map(summarize_job, attempts.values()))

    @cached_property
    def _exported(self) -> ExportedJobs:
        return ExportedJobs(self._client, self._span, self._names)

    def load_job(self, job: ScheduledJob) -> Run:
        """Reads one of `jobs()`, with no new search."""
        if job.is_from_exporters:
            return self._exported.read(job)
        return read_job(self._client, job, self._jobs[job], self._span.end)

    def load_run_in_job(self, run: RunInJob, shared_nodes: Sequence[str] = ()) -> Run:
        return read_run_in_job(self._client, run, self._span.end, None, shared_nodes)

    def load_job_counters(self, job: ScheduledJob) -> Run:
        return read_job_counters(self._client, job, self._jobs[job], self._span.end)

    def run_starts(self) -> list[ScheduledJob]:
        """Lists every start of the wrapped runs, in a job or not, for `load_run_in_job`."""
        return list(find_run_starts(self._client, self._span))

    @property
    def now(self) -> float:
        """The server's time, as of the first question to it. Nothing later is read."""
        return self._span.end

    def join_queries(self) -> None:
        """Makes fewer and larger requests from now on, which suits the reading of many jobs."""
        self._client = JoiningClient.of(self._client)

    def take_warnings(self) -> list[str]:
        """Returns and forgets what the server has said about partial answers."""
        warnings = sorted(self._client.warnings)
        self._client.warnings.clear()
        return warnings

    def cluster(self) -> list[NodeState]:
        return read_cluster(self._client, self._span.end)

    def load_nodes(self, nodes: Sequence[str], end: float | None) -> Run:
        return read_nodes(self._client, nodes, self._until(end), self._names)

    def load_pods(self, pods: Pods, end: float | None) -> Run:
        return read_pods(self._client, pods, self._until(end), self._names)

    def _until(self, end: float | None) -> Span:
        if end and end <= self._span.start:
            raise TelemetryError(f"--end is before {self.place}. Give an earlier --start.")
        return Span(self._span.start, min(end or self._span.end, self._span.end))

    def _attempts(self, run_id: str) -> list[ScrapedAttempt]:
        """Finds a run's attempts for one owner, so that no user can tamper with another's run."""
        if run_id not in self._found:
            runs = find_runs(self._client, self._span, run_id)
            if not runs and (alias := self._array_task(run_id)):
                return self._attempts(alias)
            owners = sorted(owner for _, owner in runs)
            owner = self._owner or (owners[0] if len(owners) == 1 else current_user())
            if owners and owner not in owners:
                raise TelemetryError(
                    f"there are runs named {run_id!r} by {listed(owners)}. Choose with --owner."
                )
            self._found[run_id] = runs.get((run_id, owner), [])
        return self._found[run_id]

    def _array_task(self, number: str) -> str | None:
        """Returns an id such as 48210_3, if that task of an array has this number of its own."""
        if not number.isdecimal():
            return None
        ids = run_ids_with_job_id(self._client, self._span, ALLOCATION_INFO, {number})
        return next((each for each in ids if each != number), None)
