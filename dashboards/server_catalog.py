"""Keeps the list of a server's runs and jobs, by asking only for what has changed."""

import math
import threading

from dashboards.heartbeat import Connect
from telemetry.models.run import RunSummary
from telemetry.stores.prometheus.catalog import LOST_SECONDS

FULL_SCAN_SECONDS = 3600.0  # Between two, which find what was deleted or added to the past.
RETRY_SECONDS = 300.0  # Instead of that, after a partial answer.
OVERLAP_SECONDS = 2 * LOST_SECONDS  # So a run that was last seen running is seen to be lost.
MAX_LISTED_JOBS = 200


class ServerCatalog:
    def __init__(self, connect: Connect) -> None:
        self._connect, self._lock = connect, threading.Lock()
        self._runs: dict[tuple[str, str | None], RunSummary] = {}
        self._scanned_at = self._next_full_scan_at = -math.inf  # By the server's clock.
        self._problems: list[str] = []  # Since the last full scan.
        self.place = connect(None).url

    def update(self, problems: list[str]) -> list[RunSummary]:
        """Returns every run and job.

        One that has changed since the last full scan may lack its earlier attempts and nodes.
        """
        with self._lock:
            store = self._connect(None)
            is_full = not self._scanned_at <= store.now < self._next_full_scan_at
            since = 0.0 if is_full else self._scanned_at - OVERLAP_SECONDS
            found = store.summaries(problems, since)
            if is_full:
                self._runs, self._problems = {}, []
                self._next_full_scan_at = store.now + FULL_SCAN_SECONDS
            if problems:
                self._problems = list(problems)
                self._next_full_scan_at = min(self._next_full_scan_at, store.now + RETRY_SECONDS)
            for run in found:
                old = self._runs.get(key := (run.run_id, run.owner))
                if old is None or _end(run) > _end(old) or run.state != old.state:
                    self._runs[key] = run
            self._scanned_at, self.place, problems[:] = store.now, store.place, self._problems
            return list(self._runs.values())


def with_newest_jobs(runs: list[RunSummary]) -> list[RunSummary]:
    """Returns every wrapped run, and so many jobs: running ones, then those that ended last."""

    def newness(job: RunSummary) -> tuple[bool, float]:
        return (True, job.started) if job.state == "running" else (False, _end(job))

    jobs = sorted((each for each in runs if each.scheduler), key=newness, reverse=True)
    return [*(each for each in runs if not each.scheduler), *jobs[:MAX_LISTED_JOBS]]


def _end(run: RunSummary) -> float:
    return run.started + run.seconds
