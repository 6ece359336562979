"""The files that one rank keeps in the spool."""

from __future__ import annotations

import os
import stat

from .faults import suppress
from .owned_file import OwnedFile
from .records import LOST_INFIX, NOTES_SUFFIX


class SpoolFiles:
    def __init__(self, stem: str) -> None:
        self._stem = stem
        # The node's collector reads these as another user.
        self.steps = OwnedFile(f"{stem}.steps", 0o644)
        self.pause = OwnedFile(f"{stem}.steps.pause", 0o644)
        self.notes = OwnedFile(stem + NOTES_SUFFIX, 0o600)  # They hold paths and results.
        self._has_seen_folder = False
        self._lost_steps = 0

    @property
    def are_open(self) -> bool:
        return self.steps.is_open and self.pause.is_open and self.notes.is_open

    def open(self) -> None:
        """Opens all files at once.

        Making one later takes the folder's lock, and if another process hung while holding that,
        not even the job's exit could end the wait.
        """
        if not self._has_seen_folder:
            folder = os.stat(os.path.dirname(self._stem))
            if stat.S_IMODE(folder.st_mode) == 0o777:  # A container's, inside a private one.
                self.notes.mode = 0o644
            self.notes.owner = folder.st_uid  # Root in a container writes for whoever started it.
            self._has_seen_folder = True
        self.steps.open()
        with suppress(OSError):  # The lock shows that we are alive, and our pid in any namespace.
            self.steps.lock()
        self.pause.open()
        self.notes.open()

    def close(self) -> None:
        for file in (self.notes, self.pause, self.steps):
            file.close()

    def publish_lost_steps(self, count: int) -> None:
        """States how many steps the file lacks. It is in a file's name, which needs no space."""
        old, new = (f"{self._stem}{LOST_INFIX}{each}" for each in (self._lost_steps, count))
        if old != new:
            with suppress(OSError):
                if not count:
                    os.unlink(old)
                elif self._lost_steps:
                    os.rename(old, new)
                else:
                    os.mknod(new, stat.S_IFREG | 0o644)
                self._lost_steps = count
