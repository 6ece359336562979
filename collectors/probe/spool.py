"""Appends steps to this process's own spool file, from a background thread."""

from __future__ import annotations

import atexit
import errno
import json
import os
import struct
import sys
import time
from _thread import allocate_lock
from collections import deque
from typing import Any, Callable

from .exits import command_hash
from .faults import log, log_error, suppress, warn
from .pauses import PauseReporter
from .records import FIELDS, FORMAT, LAYOUT
from .spool_files import SpoolFiles
from .threads import HiddenThread, count_threads

FLUSH_SECONDS = 0.25
CLOSE_SECONDS = 2.0  # The longest that a hung disk may delay the job's exit.
OPEN_SECONDS = 1.0  # The same for a step, while the files are opened.
MAX_QUEUED = 65_536
STEPS_FIELD = [name for name, _ in FIELDS].index("steps")
# Errors that no wait will mend. After any other, such as a full disk, writing is tried again.
PERMANENT = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS)
WARNS_OF_THREADS_AT_FORK = sys.version_info >= (3, 12)


def at_exit(action: Callable[[], None]) -> None:
    atexit.register(action)
    if multiprocessing := sys.modules.get("multiprocessing.util"):
        multiprocessing.Finalize(None, action, exitpriority=0)  # Its children skip atexit.


class _Event:
    """One thread's signal to another. `threading.Event` may have been replaced, as by gevent."""

    def __init__(self) -> None:
        self._unset = allocate_lock()
        self._unset.acquire()

    def set(self) -> None:
        if self._unset.locked():
            with suppress(RuntimeError):  # A third thread was quicker.
                self._unset.release()

    def take(self, seconds: float) -> bool:
        """Waits until it is set, and unsets it."""
        return self._unset.acquire(timeout=seconds)


class SpoolWriter:
    """The training thread appends to a bounded queue, and a background thread writes it out.

    The training thread waits for the disk only while the files are opened. A new descriptor has a
    low number for a moment, in which a running job could close it and get it for a file of its own.
    """

    def __init__(
        self,
        folder: str,
        facts: dict[str, Any],
        progress: Callable[[], tuple[int, str]],
        notes: deque[dict[str, Any]],
    ) -> None:
        header = {"format": FORMAT, "started": time.time(), **facts, "fields": FIELDS}
        self._files = SpoolFiles(os.path.join(folder, f"rank{facts['rank']}-{os.urandom(6).hex()}"))
        self._files.steps.append(json.dumps(header).encode() + b"\n")
        self._pauses = PauseReporter(self._files.pause, facts["rank"], progress)
        self._notes = notes
        notes.appendleft({"format": FORMAT, "command": command_hash()})
        self._queue: deque[tuple[float, ...]] = deque()
        self._layout = struct.Struct(LAYOUT)
        self._dropped = 0  # Steps.
        self._flushing: list[tuple[float, ...]] = []  # The records of the newest write.
        self._wake, self._job_waits, self._opened = _Event(), _Event(), _Event()
        self._wants_to_open = False
        self._is_stopping = self.is_closing = self._has_failed = False
        self._pid = os.getpid()
        self._job_waits.set()
        self._thread: HiddenThread | None = HiddenThread(self._run)
        self._opened.take(OPEN_SECONDS)
        os.register_at_fork(before=self._stop_for_fork, after_in_child=self._files.close)
        log(f"rank {facts['rank']} writes its steps to {self._files.steps.path}")

    def add(self, record: tuple[float, ...]) -> None:
        if len(self._queue) < MAX_QUEUED:
            self._queue.append(record)
        else:
            self._dropped += int(record[STEPS_FIELD])
        if self._thread is None:
            self._start_thread()
        if self._wants_to_open:
            self._wait_for_opening()

    def close(self) -> None:
        if self.is_closing:
            return
        self.is_closing = True
        self._job_waits.set()
        self._wake.set()
        if self._thread is None:
            self._start_thread()
        if self._thread is None:  # Some Pythons start no thread once they are ending.
            self._run()
        else:
            self._thread.join(CLOSE_SECONDS)  # Even one that has failed: it may yet warn of that.
        if not self._has_failed and (lost := self._count_lost_steps()):
            warn(f"{lost} steps were dropped, as {self._files.steps.path} could not take them.")

    def _start_thread(self) -> None:
        with suppress(OSError):
            self._thread = HiddenThread(self._run)

    def _wait_for_opening(self) -> None:
        self._wants_to_open = False
        self._opened.take(0)
        self._job_waits.set()
        self._opened.take(OPEN_SECONDS)

    def _stop_for_fork(self) -> None:
        """Ends the thread until the next step, if it alone would make `fork` warn of threads."""
        thread = self._thread
        if not WARNS_OF_THREADS_AT_FORK or self._pid != os.getpid() or self._is_stopping:
            return
        if thread is not None and thread.is_running and count_threads() == 2:
            self._is_stopping = True
            self._job_waits.set()
            self._wake.set()
            thread.join(OPEN_SECONDS)

    def _run(self) -> None:
        try:
            while True:
                is_last, is_stopping = self.is_closing, self._is_stopping
                self._write_queued()
                if is_last:
                    self._pauses.withdraw()
                    return self._files.close()
                if is_stopping and not self.is_closing:
                    self._pauses.withdraw()
                    self._job_waits.take(0)
                    self._thread, self._is_stopping = None, False
                    return None
                self._pauses.check()
                self._wake.take(FLUSH_SECONDS)
        except Exception as error:
            log_error(error)
            self._has_failed = True
            self._files.publish_lost_steps(max(self._count_lost_steps(), 1))
            warn(f"steps are no longer recorded: {error}. The job goes on.")

    def _write_queued(self) -> None:
        """Writes what is queued. If the disk refuses, all of it is kept for the next call."""
        files = self._files
        try:
            if not files.are_open:
                self._open_files()
            files.steps.flush()
            queued = range(len(self._queue))
            # First, so that no step comes before its experiment.
            lines = [json.dumps(self._notes.popleft()) for _ in range(len(self._notes))]
            files.notes.append("".join(f"{line}\n" for line in lines).encode())
            files.notes.flush()
            self._flushing = [self._queue.popleft() for _ in queued]
            files.steps.append(b"".join([self._layout.pack(*each) for each in self._flushing]))
            files.steps.flush()
            files.publish_lost_steps(self._dropped)
        except OSError as error:
            if error.errno in PERMANENT:
                raise
            log_error(error)
            if error.errno != errno.EBADF:  # The job has just closed it, and it is opened again.
                folder = os.path.dirname(files.steps.path)
                warn(f"cannot write to {folder}: {error.strerror}. Steps wait in memory for now.")
            files.publish_lost_steps(self._count_lost_steps())

    def _open_files(self) -> None:
        """Opens them while the job waits in its next step, or anyway if that is long in coming."""
        if not self._job_waits.take(0):
            self._wants_to_open = True
            self._job_waits.take(OPEN_SECONDS)
        try:
            self._files.open()
        finally:
            self._wants_to_open = False
            self._opened.set()

    def _count_lost_steps(self) -> int:
        """Counts the steps that the file would lack if the process ended now."""
        written = len(self._flushing) + self._files.steps.unwritten_bytes // -self._layout.size
        records = (*self._flushing[max(written, 0) :], *self._queue.copy())
        return self._dropped + int(sum(record[STEPS_FIELD] for record in records))
