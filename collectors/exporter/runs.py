"""Finds every user's runs in the spool, and keeps their series within bounds."""

import os
import pwd
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from collectors.exporter.tails import BAD_CONTENT, RunTail
from collectors.metrics import Sample
from collectors.recording import STEP_FILES, file_name
from collectors.run_metrics import SPOOL_SKIPPED
from collectors.spool import USER_FOLDERS

KEEP_SECONDS = 300  # After a run's end: five scrapes at Prometheus's default interval.
# For each user, so that none can crowd out another. The most recently active are served.
MOST_RUNS = 64
MOST_RANKS = 256
MOST_RECORDS_A_READ = 20_000
MOST_ENTRIES = 50_000  # Looked at in one folder.


def _entries(folder: Path | str, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry, _ in zip(entries, range(MOST_ENTRIES), strict=False):
            with suppress(OSError):
                if fnmatchcase(entry.name, pattern) and not entry.is_symlink():
                    yield entry.path, entry.stat(follow_symlinks=False)


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@dataclass
class SpooledRuns:
    """A source. Its only state is the runs that it serves, however many the spool has held.

    A run's owner is its folder's, whatever the files say, and is a label on all of its series.
    """

    root: Path
    host: str | None  # Only runs that were wrapped under this host name, or None for all.
    clock: Callable[[], float] = time.time
    _tails: dict[tuple[int, str], RunTail] = field(default_factory=dict)

    def read(self) -> Iterator[Sample]:
        now, skipped = self.clock(), Counter(limit=0, damaged=0)
        tails = {}
        for uid, folders in self._recent_folders(now).items():
            skipped["limit"] += len(folders[MOST_RUNS:])
            own = {}
            for folder in folders[:MOST_RUNS]:
                try:
                    known = self._tails.get((uid, folder))
                    own[uid, folder] = known or RunTail(Path(folder), uid, _user_name(uid))
                except (OSError, *BAD_CONTENT):
                    skipped["damaged"] += 1
            self._advance(own, skipped)
            tails |= own
        self._tails = tails
        for tail in tails.values():
            yield from tail.samples(now)
        for reason, count in skipped.items():
            yield SPOOL_SKIPPED.sample(count, reason=reason)

    def _recent_folders(self, now: float) -> dict[int, list[str]]:
        """By user, the most recently active first."""
        found = defaultdict(list)
        pattern = f"*@{file_name(self.host) if self.host else '*'}@*"
        for user, owned in _entries(self.root, USER_FOLDERS):
            for folder, status in _entries(user, pattern):
                active = status.st_mtime  # The recorder replaces a file in it every second.
                if now - active > KEEP_SECONDS and not os.path.exists(f"{folder}/copied"):
                    active = max((s.st_mtime for _, s in _entries(folder, STEP_FILES)), default=0)
                if now - active <= KEEP_SECONDS and status.st_uid == owned.st_uid:
                    found[owned.st_uid].append((active, folder))
        return {uid: [f for _, f in sorted(pairs, reverse=True)] for uid, pairs in found.items()}

    def _advance(self, tails: dict[tuple[int, str], RunTail], skipped: Counter[str]) -> None:
        ranks, records = MOST_RANKS, MOST_RECORDS_A_READ
        for (_, folder), tail in tails.items():
            tail.read_job_counters()  # First, so that the steps are no older than the state.
            files = sorted(_entries(folder, STEP_FILES), key=lambda pair: -pair[1].st_mtime)
            tail.follow([os.path.basename(path) for path, _ in files[:ranks]])
            skipped["limit"] += len(files[ranks:])
            ranks -= len(tail.ranks)
        everyone = [rank for tail in tails.values() for rank in tail.ranks.values()]
        for number, rank in enumerate(everyone):
            # What one rank leaves of its share goes to those after it.
            records -= rank.advance(max(records // (len(everyone) - number), 1))
            skipped["damaged"] += rank.is_damaged
