"""Keeps the cluster's report up to date in a background thread, while anyone asks for it."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from dashboards.failures import UNKNOWN_STATE, describe_age, describe_error
from dashboards.pacing import Pacing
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
    made_at: float  # By `time.time`.
    # Those made of it so far, by their seconds and by whether updates were failing.
    reports: dict[tuple[float, bool], KnownReport]


class LiveReports:
    """`server_failure` says at once why the server cannot be used, if that is known."""

    def __init__(self, updater: JobUpdater, server_failure: Callable[[], str | None]) -> None:
        self._updater, self._server_failure = updater, server_failure
        self._pacing = Pacing(0.0)
        self._snapshot: _ListedJobs | None = None
        self._working = threading.Lock()
        self._wanted_seconds = self._next_update_at = self._listing_seconds = 0.0
        self._failure: str | None = None  # Why the last update failed, if it did.

    @property
    def failure(self) -> str | None:
        """Why the report cannot be updated, and how old it is. None if it can."""
        failure, snapshot = self._server_failure() or self._failure, self._snapshot
        if failure and snapshot:
            return f"{failure} {describe_age('These figures', snapshot.made_at)}"
        return failure

    def report(self, seconds: float) -> KnownReport | None:
        """Returns what is known of the last so many seconds, or None until their jobs are listed.

        It never waits for the server, but starts an update if one is due.
        """
        snapshot = self._snapshot
        is_listed = snapshot is not None and snapshot.period.seconds >= seconds - 1
        self._wanted_seconds = max(self._wanted_seconds, seconds)
        is_due = time.monotonic() >= self._next_update_at or not (is_listed or self._failure)
        if is_due and not self._server_failure() and self._working.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        if snapshot is None or not is_listed:
            return None
        is_failing = self.failure is not None
        if (key := (seconds, is_failing)) not in snapshot.reports:
            period = Span(snapshot.period.end - seconds, snapshot.period.end)
            records = list(map(_out_of_date, snapshot.records)) if is_failing else snapshot.records
            report = build_report(records, period, snapshot.problems)
            snapshot.reports[key] = KnownReport(report, snapshot.pending_jobs)
        return snapshot.reports[key]

    def _work(self) -> None:
        try:
            while not self._round():
                pass
        except Exception as error:
            self._failure = describe_error(error)
        finally:
            pause = RETRY_SECONDS if self._failure else PAUSE_SECONDS
            pause = max(pause, self._pacing.pause_after(self._listing_seconds))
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
        self._snapshot = _ListedJobs(period, records, problems, pending_jobs, time.time(), {})
        self._failure = None


def _out_of_date(record: JobRecord) -> JobRecord:
    """Returns a job as it is shown while the server cannot say whether it still runs."""
    if not record.is_running:
        return record
    return replace(record, job=replace(record.job, state=UNKNOWN_STATE))
