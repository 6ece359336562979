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
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, Callable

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


def _create(path: str, mode: int) -> BinaryIO:
    """Unbuffered, so that a forked child has nothing of ours to write a second time."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    os.fchmod(descriptor, mode)  # Whatever the umask: the node's collector runs as another user.
    return open(descriptor, "wb", buffering=0)


def _write(file: BinaryIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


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
        self._stem = os.path.join(folder, f"rank{facts['rank']}-{os.urandom(6).hex()}")
        self._notes, self._progress = notes, progress
        notes.appendleft({"format": FORMAT, "command": command_digest()})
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
                warn(
                    f"{self._dropped} steps were dropped, as {self._stem}.steps could not keep up."
                )

    def _run(self) -> None:
        """Opens all its files at once. Making one later takes the folder's lock, and if another
        process hung with that, not even the job's exit could end the wait."""
        pack = struct.Struct(LAYOUT).pack
        try:
            with ExitStack() as files:
                steps = files.enter_context(_create(f"{self._stem}.steps", 0o644))
                with suppress(OSError):  # The lock shows who we are outside a PID namespace.
                    fcntl.lockf(steps, fcntl.LOCK_EX | fcntl.LOCK_NB)
                pause = files.enter_context(_create(f"{self._stem}.steps.pause", 0o644))
                pauses = PauseReporter(pause.fileno(), self._header["rank"], self._progress)
                notes = files.enter_context(self._create_notes())
                data = json.dumps(self._header).encode() + b"\n"
                while True:
                    last = self._closing.is_set()
                    queued = range(len(self._queue))
                    # First, so that no step comes before its experiment.
                    lines = [json.dumps(self._notes.popleft()) for _ in range(len(self._notes))]
                    _write(notes, "".join(f"{line}\n" for line in lines).encode())
                    _write(steps, data + b"".join([pack(*self._queue.popleft()) for _ in queued]))
                    data = b""
                    if last:
                        return pauses.withdraw()
                    pauses.look()
                    self._closing.wait(FLUSH_SECONDS)
        except Exception as error:
            warn(f"steps are no longer recorded: {error}. The job goes on.")

    def _create_notes(self) -> BinaryIO:
        """For the owner alone, as they hold paths and results."""
        folder = os.stat(os.path.dirname(self._stem))
        is_containers = folder.st_mode & 0o7777 == 0o777  # It lies inside a private one.
        file = _create(self._stem + NOTES_SUFFIX, 0o644 if is_containers else 0o600)
        with suppress(OSError):  # Root in a container writes for the user who started it.
            os.fchown(file.fileno(), folder.st_uid, -1)
        return file
