"""Keeps the cluster's report up to date in a background thread, while anyone asks for it."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass

from dashboards.failures import describe_error
from dashboards.listing import BACKOFF_FACTOR
from telemetry.accounting.records import JobRecord
from telemetry.accounting.totals import ClusterReport, build_report
from telemetry.accounting.updating import JobUpdater
from telemetry.models.counters import Span

PAUSE_SECONDS = 60.0  # Between two updates.
RETRY_SECONDS = 10.0
ROUND_SECONDS = 300.0  # After diagnosing for this long, it lists again, for the running jobs' sake.
PUBLISH_SECONDS = 2.0


@dataclass(frozen=True)
class KnownReport:
    report: ClusterReport
    pending_jobs: int  # That wait for a diagnosis, perhaps for a newer one.


@dataclass(frozen=True)
class _ListedJobs:
    period: Span
    records: list[JobRecord]
    problems: list[str]
    pending_jobs: int
    reports: dict[float, KnownReport]  # Those made of it so far, by their seconds.


class LiveReports:
    def __init__(self, updater: JobUpdater) -> None:
        self._updater = updater
        self._snapshot: _ListedJobs | None = None
        self._working = threading.Lock()
        self._wanted_seconds = self._next_update_at = self._listing_seconds = 0.0
        self.failure: str | None = None  # Why the last update failed, if it did.

    def report(self, seconds: float) -> KnownReport | None:
        """Returns what is known of the last so many seconds, or None until their jobs are listed.

        It never waits for the server, but starts an update if one is due.
        """
        snapshot = self._snapshot
        is_listed = snapshot is not None and snapshot.period.seconds >= seconds - 1
        self._wanted_seconds = max(self._wanted_seconds, seconds)
        is_due = time.monotonic() >= self._next_update_at or not (is_listed or self.failure)
        if is_due and self._working.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        if snapshot is None or not is_listed:
            return None
        if seconds not in snapshot.reports:
            period = Span(snapshot.period.end - seconds, snapshot.period.end)
            report = build_report(snapshot.records, period, snapshot.problems)
            snapshot.reports[seconds] = KnownReport(report, snapshot.pending_jobs)
        return snapshot.reports[seconds]

    def _work(self) -> None:
        try:
            while not self._round():
                pass
        except Exception as error:
            self.failure = describe_error(error)
        finally:
            pause = RETRY_SECONDS if self.failure else PAUSE_SECONDS
            pause = max(pause, BACKOFF_FACTOR * self._listing_seconds)
            self._next_update_at = time.monotonic() + pause
            self._working.release()

    def _round(self) -> bool:
        """Lists the jobs and diagnoses some. Returns whether it got through all that were due."""
        now, seconds = self._updater.now(), self._wanted_seconds
        period, publish_at = Span(now - seconds, now), 0.0
        started = time.monotonic()
        with closing(self._updater.update(period)) as update:
            for done, due in update:
                elapsed = time.monotonic() - started
                if not done:
                    self._listing_seconds = elapsed
                if time.monotonic() >= publish_at and done < due:
                    self._publish(period, due - done)
                    publish_at = time.monotonic() + PUBLISH_SECONDS
                is_overdue = elapsed > ROUND_SECONDS and done > len(self._updater.problems)
                if is_overdue or self._wanted_seconds > seconds:
                    return False
        self._publish(period, 0)
        return True

    def _publish(self, period: Span, pending_jobs: int) -> None:
        records, problems = list(self._updater.kept), list(self._updater.problems)
        self._snapshot, self.failure = (
            _ListedJobs(period, records, problems, pending_jobs, {}),
            None,
        )
