"""Keeps one place's list of runs diagnosed, in the background and between starts."""

import hashlib
import json
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from collectors import VERSION
from collectors.probe.faults import suppress
from dashboards.briefs import Entry
from dashboards.failures import described
from telemetry import analysis
from telemetry.stores.cache.reduced_runs import replacing

PAUSE_SECONDS = 2.0  # Between two looks at the place.
ROUND_SECONDS = 5.0  # Of diagnosing, before new runs and live ones get their turn.
RETRY_SECONDS = 30.0
PATIENCE = 5  # A place or a live run is read again after this many times as long as that took.

Entries = dict[str, Entry]


def _rules() -> str:
    """A verdict that other rules gave is not kept."""
    sources = sorted(Path(analysis.__file__).parent.glob("*.py"))
    return VERSION + hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


class Listing:
    """`scan` is quick and gives each run's stamp. `read` adds the diagnosis, and may be slow.

    Nothing runs unless a page has asked of late.
    """

    def __init__(
        self, scan: Callable[[list[str]], Entries], read: Callable[[Entry], Entry], file: Path
    ) -> None:
        self._scan, self._read, self._file = scan, read, file
        self._entries: Entries = {}
        self._not_before: dict[str, float] = {}
        self._working = threading.Lock()
        self._rested_at = self._scan_seconds = 0.0
        self.scanned = threading.Event()
        self.problems: list[str] = []
        self.failure: str | None = None  # Of the last look, if it found nothing at all.

    def entries(self) -> list[Entry]:
        """As they are known now. It starts the work that brings them up to date."""
        if time.monotonic() >= self._rested_at and self._working.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()
        return list(self._entries.values())

    def _work(self) -> None:
        try:
            while self._round():
                pass
        except Exception as error:
            self.failure = described(error)
            self.problems = [self.failure]
        finally:
            self._rested_at = time.monotonic() + max(PAUSE_SECONDS, PATIENCE * self._scan_seconds)
            self.scanned.set()
            self._working.release()

    def _round(self) -> bool:
        """Whether runs are left that have never been read."""
        problems: list[str] = []
        started = time.monotonic()
        found = self._scan(problems)
        self._scan_seconds, known = time.monotonic() - started, self._entries or self._saved()
        self._entries = {key: known.get(key, new) for key, new in found.items()}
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
                pause = PATIENCE * (time.monotonic() - started)
            except Exception as error:
                entry, pause = replace(found[key], problem=described(error)), RETRY_SECONDS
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
        with suppress(OSError, KeyError, TypeError, ValueError, AttributeError):
            saved = json.loads(self._file.read_bytes())
            if saved["rules"] == _rules():
                return {key: Entry.from_json(each) for key, each in saved["runs"].items()}
        return {}

    def _save(self) -> None:
        ended = {k: asdict(e) for k, e in self._entries.items() if e.brief and not e.is_live}
        with suppress(OSError), replacing(self._file) as file:
            file.write(json.dumps({"rules": _rules(), "runs": ended}).encode())
