"""Diagnoses a store's runs in a background thread, and caches the results on disk."""

import json
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import chain, zip_longest
from pathlib import Path

import cattrs

from collectors.probe.faults import suppress
from dashboards.background import OVERDUE_SECONDS
from dashboards.entries import Entry
from dashboards.failures import describe_age, describe_error
from dashboards.kept_verdicts import with_kept_verdict
from dashboards.pacing import Pacing
from telemetry.stores.cache.code_version import OF_VERDICTS, code_version
from telemetry.stores.stored_files import atomic_write

PAUSE_SECONDS = 2.0  # Between two scans of the store.
ROUND_SECONDS = 5.0  # After diagnosing for this long, it scans again for new and live runs.
RETRY_SECONDS = 30.0
JOB_SECONDS = 60.0  # Between two diagnoses of a scheduler's job, of which hundreds may be running.
CACHE_ERRORS = (
    OSError,
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    cattrs.BaseValidationError,
)

Entries = dict[str, Entry]


class Listing:
    """The runs of one store, kept up to date for as long as a page keeps asking for them.

    `scan` is quick and gives each run's stamp. `read` adds the diagnosis, and may be slow.
    `store_failure` says at once why the store cannot be used, if that is known.
    """

    def __init__(
        self,
        name: str,
        scan: Callable[[list[str]], Entries],
        read: Callable[[Entry], Entry],
        file: Path,
        store_failure: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._name, self._scan, self._read, self._file = name, scan, read, file
        self._store_failure = store_failure
        self._entries: Entries = {}
        self._not_before: dict[str, float] = {}
        self._scan_pacing = Pacing(PAUSE_SECONDS)
        self._read_pacing: dict[str, Pacing] = defaultdict(lambda: Pacing(0.0))
        self._working, self._scanned = threading.Lock(), threading.Event()
        self._next_scan_at = -math.inf
        self._scanned_at = 0.0  # By `time.time`, of the last scan that succeeded.
        self._problems: list[str] = []
        self._failure: str | None = None  # Why the last scan failed, if it did.

    def renew(self) -> None:
        """Starts a background update, if one is due."""
        is_due = time.monotonic() >= self._next_scan_at and not self._store_failure()
        if is_due and self._working.acquire(blocking=False):
            if self._is_overdue:
                self._scanned.clear()
            threading.Thread(target=self._work, daemon=True).start()

    def wait(self, deadline: float) -> bool:
        """Waits for a scan, unless there is a recent one. Returns whether it ended or failed."""
        seconds = max(deadline - time.monotonic(), 0)
        return bool(self._store_failure()) or self._scanned.wait(seconds)

    def known(self) -> tuple[list[Entry], list[str]]:
        """Returns the entries and the problems. Entries that are out of date are not live."""
        entries, failure = list(self._entries.values()), self._store_failure() or self._failure
        if not entries or not (failure or self._is_overdue):
            return entries, [failure] if failure else self._problems
        failure = failure or f"Waiting for {self._name}…"
        age = describe_age(f"The rows from {self._name}", self._scanned_at)
        return [each.out_of_date() for each in entries], [f"{failure} {age}"]

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() > self._next_scan_at + OVERDUE_SECONDS

    def _work(self) -> None:
        try:
            while not self._store_failure() and self._round():
                pass
        except Exception as error:
            self._failure = describe_error(error)
        finally:
            self._scanned.set()
            self._working.release()

    def _round(self) -> bool:
        """Scans the store and diagnoses what is due. Returns whether any run is still unread."""
        found = self._scan_now()
        due = self._due(found)
        deadline = max(time.monotonic() + ROUND_SECONDS, self._next_scan_at)
        for key in due:
            if time.monotonic() > deadline or self._store_failure():
                break
            self._diagnose(key, found[key])
        if not all(self._entries[key].is_live for key in due):
            self._save()
        return any(entry.is_pending for entry in self._entries.values())

    def _scan_now(self) -> Entries:
        problems: list[str] = []
        started = time.monotonic()
        try:
            found = self._scan(problems)
        finally:
            now = time.monotonic()
            seconds = 0.0 if self._store_failure() else now - started
            self._next_scan_at = now + self._scan_pacing.pause_after(seconds)
        known = self._entries or self._saved()
        for key in known.keys() - found.keys():
            self._not_before.pop(key, None)
            self._read_pacing.pop(key, None)
        self._entries = {
            key: known.get(key) or with_kept_verdict(self._file.parents[1], key, new)
            for key, new in found.items()
        }
        for key, new in found.items():  # A run that has ended says so before it is read again.
            if self._entries[key].is_live and new.summary and not new.is_live:
                self._entries[key] = replace(self._entries[key], summary=new.summary)
                self._not_before[key] = 0.0
        self._problems, self._failure, self._scanned_at = problems, None, time.time()
        self._scanned.set()
        return found

    def _diagnose(self, key: str, new: Entry) -> None:
        started = time.monotonic()
        try:
            entry = self._read(new)
            pause = self._read_pacing[key].pause_after(time.monotonic() - started)
        except Exception as error:
            if self._store_failure():  # The run is not at fault, and will be read again.
                return
            entry, pause = replace(new, problem=describe_error(error)), RETRY_SECONDS
        if entry.summary and entry.summary.scheduler:
            pause = max(pause, JOB_SECONDS)
        self._entries[key], self._not_before[key] = entry, time.monotonic() + pause

    def _due(self, found: Entries) -> list[str]:
        """Returns the keys of the runs to read, in order.

        Unread runs, newest first, take turns with changed ones, those that waited longest first.
        """
        unread = [key for key in found if self._entries[key].is_pending]
        unread.sort(key=lambda key: -found[key].started)
        changed = [key for key, new in found.items() if self._may_have_changed(key, new)]
        changed.sort(key=lambda key: self._not_before.get(key, 0.0))
        return [key for key in chain(*zip_longest(unread, changed)) if key is not None]

    def _may_have_changed(self, key: str, new: Entry) -> bool:
        old = self._entries[key]
        may_differ = old.stamp != new.stamp or old.is_live or old.problem is not None
        is_time = time.monotonic() >= self._not_before.get(key, 0.0)
        return may_differ and is_time and not old.is_pending

    def _saved(self) -> Entries:
        with suppress(*CACHE_ERRORS):
            saved = json.loads(self._file.read_bytes())
            if saved["rules"] == code_version(*OF_VERDICTS):
                return cattrs.structure(saved["runs"], Entries)
        return {}

    def _save(self) -> None:
        ended = {k: asdict(e) for k, e in self._entries.items() if e.diagnosis and not e.is_live}
        with suppress(OSError), atomic_write(self._file) as file:
            file.write(json.dumps({"rules": code_version(*OF_VERDICTS), "runs": ended}).encode())
