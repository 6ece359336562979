"""The log that `telemetry watch --log` follows. It is read on this machine, even with --hosts."""

import os
from collections.abc import Callable
from pathlib import Path

from telemetry.errors import TelemetryError
from telemetry.importers.follower import FileFollower, LogRecorder, log_file_name


class WatchedLog:
    def __init__(self, path: Path, pattern: str | None) -> None:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise TelemetryError(
                f"{path} is not a file that this user can read on this machine. Give --log the "
                "file that the job prints to, or leave it out."
            )
        self._path, self._pattern = path, pattern
        self._parts: tuple[FileFollower, LogRecorder] | None = None

    def begin(self, append: Callable[[str, bytes], None]) -> None:
        """Starts to follow the log, unless it has already. `append` adds to a recording's file."""
        if self._parts is None:
            name = log_file_name()
            recorder = LogRecorder(lambda data: append(name, data), self._pattern)
            self._parts = FileFollower(self._path, recorder, reads_past_facts=True), recorder

    def poll(self) -> None:
        if self._parts:
            follower, recorder = self._parts
            follower.poll()
            recorder.save()

    def close(self) -> None:
        self.poll()
        for part in self._parts or ():
            part.close()
