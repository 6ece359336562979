"""Finds every user's runs in the spool, and keeps their series within bounds."""

import os
import pwd
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from collectors.allocations.source import Allocations
from collectors.exporter.folders import OwnedFolder, Quota, locked_files, owned_folder
from collectors.exporter.readers import BAD_CONTENT, RunReader
from collectors.metrics import Sample
from collectors.probe.faults import suppress
from collectors.probe.run_folders import USER_FOLDERS
from collectors.run_metrics import KEEP_SECONDS, SPOOL_SKIPPED
from collectors.storage.recording import SILENT_SECONDS, STEP_FILES, file_name

# Each limit is one user's, so that none can crowd out another or use up the collector's time.
MAX_FOLDERS = 8
MAX_RUNS = 64
MAX_RANKS = 256
MAX_PODS = 32
MAX_JOB_SERIES = 4096
MAX_ENTRIES_PER_SEARCH = 50_000
MAX_ENTRIES_PER_READ = 8192
MAX_RECORDS_PER_READ = 20_000
MAX_JOB_BYTES_PER_READ = 1 << 20
# A search of more entries than this is not repeated at every read.
ENTRIES_PER_SECOND = 2000
LONGEST_PAUSE_SECONDS = 10


class _SearchThrottle:
    """Spaces out the searches of a folder, by how many entries the last one saw."""

    def __init__(self) -> None:
        self._searched_at = self._pause_seconds = 0.0

    def is_due(self, now: float) -> bool:
        return abs(now - self._searched_at) >= self._pause_seconds  # The clock may be set back.

    def searched(self, now: float, entries: int) -> None:
        self._searched_at = now
        self._pause_seconds = min(entries // ENTRIES_PER_SECOND, LONGEST_PAUSE_SECONDS)


class _RunLocation(NamedTuple):
    user_folder: Path
    name: str


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class _UserRuns:
    """Serves one user's runs, within that user's limits."""

    def __init__(self, uid: int, pattern: str, jobs: Allocations | None) -> None:
        self._uid, self._pattern, self._jobs = uid, pattern, jobs
        self._owner = ""
        self._throttle = _SearchThrottle()
        self._chosen: list[_RunLocation] = []
        self._skipped: Counter[str] = Counter()
        self._readers: dict[_RunLocation, RunReader] = {}

    def read(
        self,
        folders: list[Path],
        now: float,
        locked: Callable[[], set[tuple[int, int]]],
        skipped: Counter[str],
    ) -> Iterator[Sample]:
        if self._throttle.is_due(now):
            self._search(folders, now)
        skipped.update(self._skipped)
        with ExitStack() as stack:
            runs = self._open(stack, skipped)
            _refresh_runs(runs, now, skipped)
            _read_steps(runs, skipped)
            for reader, folder in runs.items():
                reader.check_lock(folder, locked() if reader.is_silent(now) else (), now)
                if self._jobs and self._jobs.has_jobs:
                    reader.find_job(folder, self._jobs.claim)
        for reader in runs:
            yield from reader.samples(now)

    def _search(self, folders: list[Path], now: float) -> None:
        """Chooses the runs to serve: live ones, of those the ones already served, then by age."""
        entries, priorities = Quota(MAX_ENTRIES_PER_SEARCH), {}
        left_out = Counter(limit=len(folders[MAX_FOLDERS:]))
        for path in folders[:MAX_FOLDERS]:
            try:
                with owned_folder(path, self._uid) as user:
                    for name, status in user.entries(self._pattern, entries).items():
                        location = _RunLocation(path, name)
                        priorities[location] = self._priority(
                            user, location, status.st_mtime, entries, now
                        )
            except OSError:
                left_out["damaged"] += 1
        recent = [
            location
            for location, priority in priorities.items()
            if now - priority[-1] <= KEEP_SECONDS
        ]
        recent.sort(key=priorities.__getitem__, reverse=True)
        left_out["limit"] += len(recent[MAX_RUNS:]) + bool(entries.refused)
        self._chosen, self._skipped = recent[:MAX_RUNS], left_out
        self._throttle.searched(now, MAX_ENTRIES_PER_SEARCH - entries.left)

    def _priority(
        self,
        user: OwnedFolder,
        location: _RunLocation,
        changed_at: float,
        entries: Quota,
        now: float,
    ) -> tuple[bool, bool, float]:
        """Returns a run's sort key: whether it is live, whether it is served, its last activity.

        A live recorder replaces a file in the folder every second, and writes `copied` as it ends.
        """
        reader = self._readers.get(location)
        active_at, is_over = max(changed_at, reader.active_at if reader else 0.0), True
        with suppress(OSError), user.folder(location.name) as folder:
            is_over = folder.status("copied") is not None
            if not is_over and now - active_at > SILENT_SECONDS:
                files = folder.entries(STEP_FILES, entries).values()
                active_at = max([active_at, *(status.st_mtime for status in files)])
        is_live = not is_over and now - active_at <= SILENT_SECONDS
        return is_live, is_live and reader is not None, active_at

    def _open(self, stack: ExitStack, skipped: Counter[str]) -> dict[RunReader, OwnedFolder]:
        """Opens the chosen runs. Of two folders with one id and start, only one is served."""
        runs, readers = {}, {}
        taken = {
            tuple(reader.labels.values()): location for location, reader in self._readers.items()
        }
        for location in self._chosen:
            try:
                with owned_folder(location.user_folder, self._uid) as user:
                    folder = stack.enter_context(user.folder(location.name))
                self._owner = self._owner or _user_name(self._uid)  # It may ask a directory server.
                reader = self._readers.get(location) or RunReader(folder, self._owner)
                if taken.setdefault(tuple(reader.labels.values()), location) != location:
                    raise ValueError("a copy of another run")
                runs[reader], readers[location] = folder, reader
            except (OSError, *BAD_CONTENT):
                skipped["damaged"] += 1
        self._readers = readers
        return runs


def _refresh_runs(runs: dict[RunReader, OwnedFolder], now: float, skipped: Counter[str]) -> None:
    """Updates each run's job counters and its list of ranks, within the user's limits."""
    size, series = Quota(MAX_JOB_BYTES_PER_READ), Quota(MAX_JOB_SERIES)
    entries, ranks = Quota(MAX_ENTRIES_PER_READ), Quota(MAX_RANKS)
    pods = Quota(MAX_PODS)
    for reader, folder in runs.items():
        reader.read_job_counters(folder, size, series)  # First, so the steps are no older than it.
        files = {}
        with suppress(OSError):
            files = folder.entries(STEP_FILES, entries)
        reader.follow(files, ranks, now)
        if reader.pod and reader.ranks and pods.take(1):
            reader.measure_pod(folder, now)
    skipped["limit"] += pods.refused + ranks.refused + entries.refused


def _read_steps(runs: dict[RunReader, OwnedFolder], skipped: Counter[str]) -> None:
    """Reads new step records. Ranks with few go first, and leave their spare share to the rest."""
    queue = [(rank, folder) for reader, folder in runs.items() for rank in reader.ranks.values()]
    queue.sort(key=lambda pair: pair[0].unread_records)
    records = MAX_RECORDS_PER_READ
    for number, (rank, folder) in enumerate(queue):
        records -= rank.advance(folder, records // (len(queue) - number))
        skipped["damaged"] += rank.is_damaged


@dataclass
class SpooledRuns:
    """The source of all runs' metrics. It keeps state only for the runs that it serves.

    A run's owner is its folder's, whatever the files say, and is a label on all of its series.
    """

    root: Path
    host: str | None  # Only runs that were wrapped under this host name, or None for all.
    clock: Callable[[], float] = time.time
    jobs: Allocations | None = None
    _throttle: _SearchThrottle = field(default_factory=_SearchThrottle, init=False)
    _folders: dict[int, list[Path]] = field(default_factory=dict, init=False)
    _users: dict[int, _UserRuns] = field(default_factory=dict, init=False)

    def read(self) -> Iterator[Sample]:
        now, skipped, locked = self.clock(), Counter(limit=0, damaged=0), cache(locked_files)
        if self._throttle.is_due(now):
            self._search(now)
        for uid, user in self._users.items():
            yield from user.read(self._folders[uid], now, locked, skipped)
        for reason, count in skipped.items():
            yield SPOOL_SKIPPED.sample(count, reason=reason)

    def _search(self, now: float) -> None:
        """Finds users' folders. It has no limit, or one user's entries could hide the others'."""
        found, count = defaultdict(list), 0
        with suppress(FileNotFoundError), os.scandir(self.root) as entries:  # A run will make it.
            for entry in entries:
                count += 1
                if fnmatchcase(entry.name, USER_FOLDERS):
                    with suppress(OSError):
                        found[entry.stat(follow_symlinks=False).st_uid].append(entry.name)
        pattern = f"*@{file_name(self.host) if self.host else '*'}@*"
        self._folders = {uid: [self.root / name for name in sorted(found[uid])] for uid in found}
        self._users = {
            uid: self._users.get(uid) or _UserRuns(uid, pattern, self.jobs) for uid in found
        }
        self._throttle.searched(now, count)
