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

from collectors.exporter.folders import Allowance, Folder, locked_files, owned_folder
from collectors.exporter.tails import BAD_CONTENT, RunTail
from collectors.metrics import Sample
from collectors.probe.faults import suppress
from collectors.run_metrics import SPOOL_SKIPPED
from collectors.storage.recording import SILENT_SECONDS, STEP_FILES, file_name
from collectors.storage.spool import USER_FOLDERS

KEEP_SECONDS = 300  # After a run's end: five scrapes at Prometheus's default interval.
# Each limit is one user's, so that none can crowd out another or use up the collector's time.
MOST_FOLDERS = 8
MOST_RUNS = 64
MOST_RANKS = 256
MOST_PODS = 32
MOST_JOB_SERIES = 4096
MOST_ENTRIES_A_SEARCH = 50_000
MOST_ENTRIES_A_READ = 8192
MOST_RECORDS_A_READ = 20_000
MOST_JOB_BYTES_A_READ = 1 << 20
# A search of more entries than this is not repeated at every read.
ENTRIES_A_SECOND = 2000
LONGEST_PAUSE_SECONDS = 10


class _Pace:
    def __init__(self) -> None:
        self._searched_at = self._pause_seconds = 0.0

    def is_due(self, now: float) -> bool:
        return abs(now - self._searched_at) >= self._pause_seconds  # The clock may be set back.

    def searched(self, now: float, entries: int) -> None:
        self._searched_at = now
        self._pause_seconds = min(entries // ENTRIES_A_SECOND, LONGEST_PAUSE_SECONDS)


class _Place(NamedTuple):
    user_folder: Path
    name: str


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class _UserRuns:
    def __init__(self, uid: int, pattern: str) -> None:
        self._uid, self._pattern = uid, pattern
        self._owner = ""
        self._pace = _Pace()
        self._chosen: list[_Place] = []
        self._passed_over: Counter[str] = Counter()
        self._tails: dict[_Place, RunTail] = {}

    def read(
        self,
        folders: list[Path],
        now: float,
        locked: Callable[[], set[tuple[int, int]]],
        skipped: Counter[str],
    ) -> Iterator[Sample]:
        if self._pace.is_due(now):
            self._search(folders, now)
        skipped.update(self._passed_over)
        with ExitStack() as stack:
            runs = self._open(stack, skipped)
            _follow(runs, now, skipped)
            _advance(runs, skipped)
            for tail, folder in runs.items():
                tail.look_for_life(folder, locked() if tail.is_silent(now) else (), now)
        for tail in runs:
            yield from tail.samples(now)

    def _search(self, folders: list[Path], now: float) -> None:
        """Chooses live runs first, and of those the ones already served; then the most recent."""
        entries, claims = Allowance(MOST_ENTRIES_A_SEARCH), {}
        passed_over = Counter(limit=len(folders[MOST_FOLDERS:]))
        for path in folders[:MOST_FOLDERS]:
            try:
                with owned_folder(path, self._uid) as user:
                    for name, status in user.entries(self._pattern, entries).items():
                        place = _Place(path, name)
                        claims[place] = self._claim(user, place, status.st_mtime, entries, now)
            except OSError:
                passed_over["damaged"] += 1
        recent = [place for place, claim in claims.items() if now - claim[-1] <= KEEP_SECONDS]
        recent.sort(key=claims.__getitem__, reverse=True)
        passed_over["limit"] += len(recent[MOST_RUNS:]) + bool(entries.refused)
        self._chosen, self._passed_over = recent[:MOST_RUNS], passed_over
        self._pace.searched(now, MOST_ENTRIES_A_SEARCH - entries.left)

    def _claim(
        self, user: Folder, place: _Place, changed_at: float, entries: Allowance, now: float
    ) -> tuple[bool, bool, float]:
        """A recorder replaces a file in the folder every second, and leaves a mark as it ends."""
        tail = self._tails.get(place)
        active_at, is_over = max(changed_at, tail.needed_at if tail else 0.0), True
        with suppress(OSError), user.folder(place.name) as folder:
            is_over = folder.status("copied") is not None
            if not is_over and now - active_at > SILENT_SECONDS:
                files = folder.entries(STEP_FILES, entries).values()
                active_at = max([active_at, *(status.st_mtime for status in files)])
        is_live = not is_over and now - active_at <= SILENT_SECONDS
        return is_live, is_live and tail is not None, active_at

    def _open(self, stack: ExitStack, skipped: Counter[str]) -> dict[RunTail, Folder]:
        """Two folders with one id and start would fight over their series, so one is left out."""
        runs, tails = {}, {}
        taken = {tuple(tail.labels.values()): place for place, tail in self._tails.items()}
        for place in self._chosen:
            try:
                with owned_folder(place.user_folder, self._uid) as user:
                    folder = stack.enter_context(user.folder(place.name))
                self._owner = self._owner or _user_name(self._uid)  # It may ask a directory server.
                tail = self._tails.get(place) or RunTail(folder, self._owner)
                if taken.setdefault(tuple(tail.labels.values()), place) != place:
                    raise ValueError("a copy of another run")
                runs[tail], tails[place] = folder, tail
            except (OSError, *BAD_CONTENT):
                skipped["damaged"] += 1
        self._tails = tails
        return runs


def _follow(runs: dict[RunTail, Folder], now: float, skipped: Counter[str]) -> None:
    size, series = Allowance(MOST_JOB_BYTES_A_READ), Allowance(MOST_JOB_SERIES)
    entries, ranks = Allowance(MOST_ENTRIES_A_READ), Allowance(MOST_RANKS)
    pods = Allowance(MOST_PODS)
    for tail, folder in runs.items():
        tail.read_job_counters(folder, size, series)  # First, so the steps are no older than it.
        files = {}
        with suppress(OSError):
            files = folder.entries(STEP_FILES, entries)
        tail.follow(files, ranks, now)
        if tail.pod and tail.ranks and pods.take(1):
            tail.measure_pod(folder, now)
    skipped["limit"] += pods.refused + ranks.refused + entries.refused


def _advance(runs: dict[RunTail, Folder], skipped: Counter[str]) -> None:
    """The ranks with least to read go first, and leave the rest of their share to the others."""
    queue = [(rank, folder) for tail, folder in runs.items() for rank in tail.ranks.values()]
    queue.sort(key=lambda pair: pair[0].unread_records)
    records = MOST_RECORDS_A_READ
    for number, (rank, folder) in enumerate(queue):
        records -= rank.advance(folder, records // (len(queue) - number))
        skipped["damaged"] += rank.is_damaged


@dataclass
class SpooledRuns:
    """A source. Its only state is the runs that it serves, however many the spool has held.

    A run's owner is its folder's, whatever the files say, and is a label on all of its series.
    """

    root: Path
    host: str | None  # Only runs that were wrapped under this host name, or None for all.
    clock: Callable[[], float] = time.time
    _pace: _Pace = field(default_factory=_Pace, init=False)
    _folders: dict[int, list[Path]] = field(default_factory=dict, init=False)
    _users: dict[int, _UserRuns] = field(default_factory=dict, init=False)

    def read(self) -> Iterator[Sample]:
        now, skipped, locked = self.clock(), Counter(limit=0, damaged=0), cache(locked_files)
        if self._pace.is_due(now):
            self._search(now)
        for uid, user in self._users.items():
            yield from user.read(self._folders[uid], now, locked, skipped)
        for reason, count in skipped.items():
            yield SPOOL_SKIPPED.sample(count, reason=reason)

    def _search(self, now: float) -> None:
        """Of every entry: all users write here, so a limit would let one hide the others."""
        found, count = defaultdict(list), 0
        with suppress(FileNotFoundError), os.scandir(self.root) as entries:  # A run will make it.
            for entry in entries:
                count += 1
                if fnmatchcase(entry.name, USER_FOLDERS):
                    with suppress(OSError):
                        found[entry.stat(follow_symlinks=False).st_uid].append(entry.name)
        pattern = f"*@{file_name(self.host) if self.host else '*'}@*"
        self._folders = {uid: [self.root / name for name in sorted(found[uid])] for uid in found}
        self._users = {uid: self._users.get(uid) or _UserRuns(uid, pattern) for uid in found}
        self._pace.searched(now, count)
