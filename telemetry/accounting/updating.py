"""Brings the kept jobs up to date with the server: lists what is new, and diagnoses what is due."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from telemetry.accounting.kept_jobs import KeptJobs, is_due
from telemetry.accounting.records import JobRecord
from telemetry.accounting.workers import judge_each
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span, overlap
from telemetry.models.job import UNKNOWN_OWNER, ScheduledJob
from telemetry.stores.attempts import LOST
from telemetry.stores.cache.fingerprint import CACHE
from telemetry.stores.prometheus import Prometheus

SAVE_SECONDS = 20  # The most work that a kill loses.


class UpdateProgress(NamedTuple):
    done: int
    due: int


class DueJob(NamedTuple):
    listed: ScheduledJob  # As the store knows it.
    kept: JobRecord


class JobUpdater:
    """`connect` makes a store that looks back to a given time, or as far as it likes."""

    def __init__(
        self, home: Path, connect: Callable[[float | None], Prometheus], workers: int = 1
    ) -> None:
        self._connect, self._workers = connect, workers
        self.kept = KeptJobs(home / CACHE / f"jobs-{connect(None).cache_name}.json")
        self.problems: list[str] = []  # Of the last update.

    def now(self) -> float:
        """Returns the server's time. It raises if the server does not answer."""
        return self._connect(None).now

    def update(self, period: Span) -> Generator[UpdateProgress, None, None]:
        """Yields once the jobs are listed, and after each diagnosis. Running jobs go first."""
        self.kept.load()
        self.problems = []
        start = self.kept.start_of_listing(period)
        store, due = self._list(start, period)
        # A store reads a job that is known from exporters only as far back as it lists.
        earliest = min((job.span.start for job, _ in due if job.is_from_exporters), default=start)
        if earliest < start:
            store, due = self._list(earliest, period)
        due.sort(key=lambda each: (not each.kept.is_running, -each.listed.span.end))
        jobs, save_at = [job for job, _ in due], time.monotonic() + SAVE_SECONDS
        try:
            yield UpdateProgress(0, len(due))
            with closing(judge_each(store, jobs, self._workers)) as outcomes:
                for done, ((job, record), outcome) in enumerate(zip(due, outcomes, strict=True), 1):
                    if isinstance(outcome, str):
                        self.now()  # If the server has gone, every other job would fail too.
                        self.problems.append(f"{job.run_id} of {job.owner} is unread: {outcome}")
                    else:
                        self.kept.add(JobRecord(record.job, outcome))
                    if time.monotonic() >= save_at:
                        self._save(period)
                        save_at = time.monotonic() + SAVE_SECONDS
                    yield UpdateProgress(done, len(due))
        finally:
            self._save(period)

    def _list(self, start: float, period: Span) -> tuple[Prometheus, list[DueJob]]:
        """Keeps the jobs since `start`. Returns their store, and the period's that are due."""
        store = self._connect(start)
        store.join_queries()
        jobs = [*store.jobs(), *store.run_starts()]
        if warnings := store.take_warnings():
            raise TelemetryError(
                f"{store.url} listed only some of its jobs, so no total would be right: "
                f"{warnings[0].rstrip('.')}. Try again when all of it answers."
            )
        listed = [(job, self.kept.add(JobRecord(job))) for job in jobs]
        seen = {id(record) for _, record in listed}
        for record in self.kept:
            if record.is_running and id(record) not in seen and record.job.span.end < store.now:
                self.kept.add(replace(record, job=replace(record.job, state=LOST)))
        self.kept.remove(_runs_inside_jobs(list(self.kept)))
        self.kept.note_listed(Span(start, store.now))
        due = {id(each) for each in self.kept if each.is_during(period) and is_due(each)}
        return store, [DueJob(job, each) for job, each in listed if id(each) in due]

    def _save(self, period: Span) -> None:
        try:
            self.kept.save(period.start)
        except OSError as error:
            problem = f"the verdicts cannot be kept, so the next report is as slow: {error}"
            self.problems += [problem] * (problem not in self.problems)


def _runs_inside_jobs(records: Sequence[JobRecord]) -> list[JobRecord]:
    """Returns the wrapped runs whose hours are a job's already.

    A job that no collector found does not name its runs, so its owner's on its nodes count too.
    """
    jobs = [record.job for record in records if record.job.scheduler]
    spans: dict[tuple[str, str, str], list[Span]] = defaultdict(list)
    for job in jobs:
        for run in job.runs:
            spans[run.owner, "run", run.run_id].append(run.span)
        for part in job.parts:
            spans[job.owner, "node", part.node].append(part.span)

    def is_inside(run: ScheduledJob) -> bool:
        keys = [("run", run.run_id), *(("node", part.node) for part in run.parts)]
        whole = run.span
        owners = (run.owner, UNKNOWN_OWNER)
        beside = (span for owner in owners for key in keys for span in spans[owner, *key])
        return any(overlap(span, whole) >= whole.seconds / 2 for span in beside)

    return [record for record in records if not record.job.scheduler and is_inside(record.job)]
