"""Diagnoses a store's runs in a background thread, and caches the results on disk."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import cattrs

from collectors.probe.faults import suppress
from dashboards.entries import Entry
from dashboards.failures import describe_error
from dashboards.kept_verdicts import with_kept_verdict
from telemetry.stores.cache.code_version import OF_VERDICTS, code_version
from telemetry.stores.stored_files import atomic_write

PAUSE_SECONDS = 2.0  # Between two scans of the store.
ROUND_SECONDS = 5.0  # After diagnosing for this long, it scans again for new and live runs.
RETRY_SECONDS = 30.0
BACKOFF_FACTOR = 5  # A store or a run is read again after this many times as long as that took.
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
    """

    def __init__(
        self, scan: Callable[[list[str]], Entries], read: Callable[[Entry], Entry], file: Path
    ) -> None:
        self._scan, self._read, self._file = scan, read, file
        self._entries: Entries = {}
        self._not_before: dict[str, float] = {}
        self._working = threading.Lock()
        self._next_scan_at = self._scan_seconds = 0.0
        self.scanned = threading.Event()
        self.problems: list[str] = []
        self.failure: str | None = None  # Why the last scan failed, if it did.

    def entries(self) -> list[Entry]:
        """Returns the entries as they are known now, and starts a background update."""
        if time.monotonic() >= self._next_scan_at and self._working.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        return list(self._entries.values())

    def _work(self) -> None:
        try:
            while self._round():
                pass
        except Exception as error:
            self.failure = describe_error(error)
            self.problems = [self.failure]
        finally:
            self._next_scan_at = time.monotonic() + max(
                PAUSE_SECONDS, BACKOFF_FACTOR * self._scan_seconds
            )
            self.scanned.set()
            self._working.release()

    def _round(self) -> bool:
        """Scans the store and diagnoses what is due. Returns whether any run is still unread."""
        problems: list[str] = []
        started = time.monotonic()
        found = self._scan(problems)
        self._scan_seconds, known = time.monotonic() - started, self._entries or self._saved()
        self._entries = {
            key: known.get(key) or with_kept_verdict(self._file.parents[1], key, new)
            for key, new in found.items()
        }
        self.problems, self.failure = problems, None
        self.scanned.set()
        due = [key for key, new in found.items() if self._is_due(key, new)]
        deadline = time.monotonic() + ROUND_SECONDS
        for key in sorted(due, key=lambda key: -found[key].started):
            started = time.monotonic()
            if started > deadline:
                break
            try:
                entry = self._read(found[key])
                pause = BACKOFF_FACTOR * (time.monotonic() - started)
            except Exception as error:
                entry, pause = replace(found[key], problem=describe_error(error)), RETRY_SECONDS
            self._entries[key], self._not_before[key] = entry, time.monotonic() + pause
        if not all(self._entries[key].is_live for key in due):
            self._save()
        return any(entry.is_pending for entry in self._entries.values())

    def _is_due(self, key: str, new: Entry) -> bool:
        old = self._entries[key]
        if old.is_pending:
            return True
        may_differ = old.stamp != new.stamp or old.is_live or old.problem is not None
        return may_differ and time.monotonic() >= self._not_before.get(key, 0.0)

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
