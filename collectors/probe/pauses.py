"""Reports the phase in which the training thread is stuck, for as long as it makes no progress."""

from __future__ import annotations

import json
import os
import time
from typing import Callable

from .faults import suppress
from .owned_file import OwnedFile

PAUSE_SECONDS = 2.0


class PauseReporter:
    """Keeps a rank's `.pause` file up to date, from the probe's background thread.

    `progress` returns a count that rises while the job works, and the present phase.
    """

    def __init__(self, file: OwnedFile, rank: int, progress: Callable[[], tuple[int, str]]) -> None:
        self._file, self._rank, self._progress = file, rank, progress
        self._marks, self._since, self._is_reported = -1, 0.0, False
        self._is_stale = False  # The job has gone on since the report.

    def check(self) -> None:
        marks, phase = self._progress()
        if marks != self._marks:
            self._marks, self._since = marks, time.time()
            self._is_stale = self._is_reported
        if self._is_stale:
            self.withdraw()
        elif not self._is_reported and time.time() - self._since >= PAUSE_SECONDS:
            facts = {"rank": self._rank, "pid": os.getpid(), "phase": phase, "since": self._since}
            with suppress(OSError):
                self._file.replace(json.dumps(facts).encode() + b"\n")
                self._is_reported = True

    def withdraw(self) -> None:
        if self._is_reported:
            with suppress(OSError):
                self._file.replace(b"")
                self._is_reported = self._is_stale = False
