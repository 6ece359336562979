"""Reads a job's output as it is printed, and stamps each line with the time of its arrival.

recorder = LogRecorder(write)  # `write` appends to a file named by `log_file_name()`.
follower = FileFollower(path, recorder, reads_past_facts=True)
follower.poll()  # Every POLL_SECONDS.
follower.close(); recorder.close()
"""

import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.probe.records import FORMAT
from collectors.storage.file_position import MARK_BYTES, read_position
from collectors.storage.recording import LOG_FILES, json_line
from telemetry.importers.context import Context
from telemetry.importers.scanner import Scanner
from telemetry.importers.text import LineSplitter, RefusedError

POLL_SECONDS = 0.02
WRITE_SECONDS = 1.0
READ_BYTES = 1 << 18
READS_PER_POLL = 64
PAST_BYTES = 4 << 20


def log_file_name() -> str:
    return LOG_FILES.replace("*", os.urandom(4).hex())


class LogRecorder:
    """Parses a job's output, and passes the lines of a recording's log file to `write`.

    Those lines hold only figures, and none of the output's text.
    """

    def __init__(self, write: Callable[[bytes], object], pattern: str | None = None) -> None:
        self._write = write
        self._context = Context(time.time(), pattern=pattern)
        self._scanner = Scanner(self._context, wants_counters=False)
        self._streams: dict[object, tuple[LineSplitter, float]] = {}
        self._written = time.monotonic()
        write(json_line({"format": FORMAT}))

    def feed(
        self, stream: object, data: bytes, arrival: float, is_facts_only: bool = False
    ) -> None:
        """Parses more bytes of one stream. With `is_facts_only`, their steps are ignored."""
        lines, _ = self._streams.get(stream) or (LineSplitter(), arrival)
        if data[:1] in b"\r\n\b":  # A bar's frame is ended by the next one, but came before it.
            self.end(stream)
        self._streams[stream] = lines, arrival
        self._context.arrival, self._context.is_facts_only = arrival, is_facts_only
        with suppress(RefusedError):
            self._scanner.read(lines.feed(data))
        self._context.is_facts_only = False

    def end(self, stream: object) -> None:
        """Parses a stream's last line, even though no newline has ended it."""
        if stream in self._streams:
            lines, self._context.arrival = self._streams[stream]
            with suppress(RefusedError):
                self._scanner.read(lines.rest())

    def save(self) -> None:
        """Writes what is new, at most once a second however often it is called."""
        if time.monotonic() - self._written >= WRITE_SECONDS:
            self._save(is_last=False)

    def close(self) -> None:
        for stream in self._streams:
            self.end(stream)
        with suppress(RefusedError):
            self._scanner.finish()
        self._save(is_last=True)

    def _save(self, is_last: bool) -> None:
        self._written = time.monotonic()
        if data := b"".join(map(json_line, self._scanner.lines(is_last))):
            self._write(data)


class FileFollower:
    """Follows a name, as `tail -F` does: the file may appear late, or be emptied or replaced."""

    def __init__(
        self,
        path: Path,
        recorder: LogRecorder,
        place: tuple[int, bytes] | None = None,
        reads_past_facts: bool = False,
    ) -> None:
        """Starts at `place`, as `read_position` gives it, or else at the file's present end."""
        self._path, self._recorder = path, recorder
        self._descriptor: int | None = None
        self._offset, self._mark = 0, b""
        self._open()
        if self._descriptor is not None:
            self._offset, self._mark = place or read_position(path)
            for start in range(0, min(self._offset, PAST_BYTES) * reads_past_facts, READ_BYTES):
                data = os.pread(self._descriptor, min(READ_BYTES, self._offset - start), start)
                recorder.feed("past", data, time.time(), is_facts_only=True)

    def _open(self) -> None:
        with suppress(OSError):
            if stat.S_ISREG(self._path.stat().st_mode):  # Reading a pipe would take the output.
                self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
                self._offset, self._mark = 0, b""

    def poll(self) -> None:
        with suppress(OSError):
            if self._descriptor is not None:
                self._read(self._descriptor)
                if os.path.samestat(os.fstat(self._descriptor), self._path.stat()):
                    return
                self.close()
            self._open()
            if self._descriptor is not None:
                self._read(self._descriptor)

    def _read(self, descriptor: int) -> None:
        known = len(self._mark)
        if os.pread(descriptor, known, self._offset - known) != self._mark or (
            os.fstat(descriptor).st_size < self._offset
        ):
            self._offset, self._mark = 0, b""
        for _ in range(READS_PER_POLL):
            if not (data := os.pread(descriptor, READ_BYTES, self._offset)):
                return
            self._offset += len(data)
            self._mark = (self._mark + data[-MARK_BYTES:])[-MARK_BYTES:]
            self._recorder.feed(self, data, time.time())

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
