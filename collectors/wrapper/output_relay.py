"""Copies one of a job's outputs to where it was going, and offers the readers a copy.

The job's output depends on this process, so it does nothing else and never waits for the readers.
"""

import os
import select
import socket
import struct
import sys
import termios
import time
from collections import deque

from collectors.probe.faults import suppress

STDOUT = 1
STAMP = struct.Struct("d")  # Each message starts with the time of its arrival.
READ_BYTES = 1 << 15
MAX_WAITING_BYTES = 16 << 20
RESIZE_POLL_SECONDS = 0.2  # How often the terminal's size is copied.
LAST_COPY_SECONDS = 4.0


class _Copies:
    """The timestamped copies that wait for the readers. Beyond a limit, new ones are dropped."""

    def __init__(self, readers: socket.socket) -> None:
        readers.setblocking(False)
        self.readers = readers
        self.waiting: deque[bytes] = deque()
        self._bytes = 0

    def add(self, data: bytes) -> None:
        if self._bytes < MAX_WAITING_BYTES:
            self.waiting.append(STAMP.pack(time.time()) + data)
            self._bytes += len(self.waiting[-1])

    def send(self) -> None:
        try:
            while self.waiting:
                self.readers.send(self.waiting[0])
                self._bytes -= len(self.waiting.popleft())
        except BlockingIOError:
            return
        except OSError:  # They are gone.
            self.waiting.clear()
            self._bytes = 0


def _write_all(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(STDOUT, data) :]
        except BlockingIOError:  # Another process has made the descriptor non-blocking.
            select.select([], [STDOUT], [])


def relay(source: int, copies: _Copies) -> None:
    """Copies `source` to stdout until either closes. If stdout does, the job must find that out."""
    is_terminal = os.isatty(source)
    with suppress(OSError):  # A pseudo-terminal's end of file is an error too.
        while True:
            writers = [copies.readers] if copies.waiting else []
            ready = select.select(
                [source], writers, [], RESIZE_POLL_SECONDS if is_terminal else None
            )[0]
            if is_terminal:
                with suppress(termios.error):
                    termios.tcsetwinsize(source, termios.tcgetwinsize(STDOUT))
            if ready:
                if not (data := os.read(source, READ_BYTES)):
                    return
                copies.add(data)
                _write_all(data)
            copies.send()


def main(source: int, readers: int) -> None:
    copies = _Copies(socket.socket(fileno=readers))
    relay(source, copies)
    os.close(source)
    os.close(STDOUT)
    deadline = time.monotonic() + LAST_COPY_SECONDS
    while copies.waiting and (left := deadline - time.monotonic()) > 0:
        select.select([], [copies.readers], [], left)
        copies.send()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
