"""Keeps a long run's spool from the programs that clean /tmp of old files."""

import fcntl
import os
import time
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.probe.folder_locks import lock_folder
from collectors.storage.recording import STEP_FILES

TOUCH_SECONDS = 3600


class CleaningGuard:
    """Locks a folder, which systemd respects, and touches its files for other cleaners."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: int | None = None  # Held until this process ends.
        self._touched_at = time.monotonic()

    def renew(self) -> None:
        """Locks the folder if that is yet to do, and touches its files once an hour."""
        if self._lock is None:
            with suppress(OSError):  # A cleaner holds it just now.
                self._lock = lock_folder(self._folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if time.monotonic() - self._touched_at >= TOUCH_SECONDS:
            self._touched_at = time.monotonic()
            with suppress(OSError):
                self._touch_files()

    def _touch_files(self) -> None:
        for path in self._folder.rglob("*"):
            with suppress(OSError):
                now = time.time_ns()
                # A collector tells a rank's newest file by when it was written.
                modified = path.lstat().st_mtime_ns if path.match(STEP_FILES) else now
                os.utime(path, ns=(now, modified), follow_symlinks=False)
