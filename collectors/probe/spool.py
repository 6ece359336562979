"""Appends steps to this process's own spool file, from a background thread."""

from __future__ import annotations

import atexit
import fcntl
import json
import os
import struct
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, Callable

from .exits import command_digest
from .faults import warn
from .pauses import PauseReporter
from .records import FIELDS, FORMAT, LAYOUT, NOTES_SUFFIX

FLUSH_SECONDS = 0.25
CLOSE_SECONDS = 2.0  # The longest that a hung disk may delay the job's exit.
MOST_QUEUED = 65_536


def at_exit(action: Callable[[], None]) -> None:
    atexit.register(action)
    if multiprocessing := sys.modules.get("multiprocessing.util"):
        multiprocessing.Finalize(None, action, exitpriority=0)  # Its children skip atexit.


class SpoolWriter:
    """The training thread only appends to a bounded queue, and never waits for the disk."""

    def __init__(
        self,
        folder: str,
        facts: dict[str, Any],
        progress: Callable[[], tuple[int, str]],
        notes: deque[dict[str, Any]],
    ) -> None:
        self._header = {"format": FORMAT, "started": time.time(), **facts, "fields": FIELDS}
        stem = os.path.join(folder, f"rank{facts['rank']}-{os.urandom(6).hex()}")
        self._path, self._notes_path = f"{stem}.steps", stem + NOTES_SUFFIX
        self._notes = notes
        notes.appendleft({"format": FORMAT, "command": command_digest()})
        self._pauses = PauseReporter(f"{self._path}.pause", facts["rank"], progress)
        self._queue: deque[tuple[float, ...]] = deque()
        self._dropped = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="telemetry-probe", daemon=True)
        self._thread.start()

    def add(self, record: tuple[float, ...]) -> None:
        if len(self._queue) < MOST_QUEUED:
            self._queue.append(record)
        else:
            self._dropped += 1

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(CLOSE_SECONDS)
            if self._dropped:
                warn(f"{self._dropped} steps were dropped, as {self._path} could not keep up.")

    def _run(self) -> None:
        pack = struct.Struct(LAYOUT).pack
        try:
            # Unbuffered, so that a forked child has nothing of ours to write a second time.
            with open(self._path, "xb", buffering=0) as file:
                os.fchmod(file.fileno(), 0o644)  # The node's collector runs as another user.
                with suppress(OSError):  # The lock shows who we are outside a PID namespace.
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                data = json.dumps(self._header).encode() + b"\n"
                while True:
                    last = self._closing.is_set()
                    queued = range(len(self._queue))
                    self._write_notes()  # First, so that no step comes before its experiment.
                    data += b"".join([pack(*self._queue.popleft()) for _ in queued])
                    while data:
                        data = data[file.write(data) :]
                    if last:
                        return self._pauses.withdraw()
                    self._pauses.look()
                    self._closing.wait(FLUSH_SECONDS)
        except Exception as error:
            warn(f"steps are no longer recorded: {error}. The job goes on.")

    def _write_notes(self) -> None:
        if not self._notes:
            return
        lines = [json.dumps(self._notes.popleft()) + "\n" for _ in range(len(self._notes))]
        # For the owner alone, as they hold paths and results.
        descriptor = os.open(self._notes_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with open(descriptor, "wb", buffering=0) as file:
            with suppress(OSError):  # Root in a container writes for the user who started it.
                folder = os.stat(os.path.dirname(self._notes_path))
                if folder.st_mode & 0o7777 == 0o777:  # A container's, inside a private one.
                    os.fchmod(descriptor, 0o644)
                os.fchown(descriptor, folder.st_uid, -1)
            file.write("".join(lines).encode())
