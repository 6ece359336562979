"""A shell on a host, which is what each SSH client's `open_shell` gives. Every wait is limited."""

import io
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import paramiko

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.routes import Route

SHELL_COMMAND = "sh -s"  # The user's login shell, which starts it, may be csh or fish.
RESPONSE_SECONDS = 90.0
MAX_LINE_LENGTH = 1 << 22
MAX_LOGINS_PER_JUMP_HOST = 8  # sshd's default MaxStartups drops connections beyond ten.
CONNECTION_ERRORS = (OSError, EOFError, paramiko.SSHException)

_jump_slots: defaultdict[str, threading.Semaphore] = defaultdict(
    lambda: threading.Semaphore(MAX_LOGINS_PER_JUMP_HOST)
)


class _Output(io.RawIOBase):
    def __init__(self, channel: paramiko.Channel | socket.socket) -> None:
        self._channel = channel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._channel.recv(len(buffer))
        except ConnectionResetError:  # ssh has ended with input unread.
            return 0
        buffer[: len(data)] = data
        return len(data)


class RemoteShell:
    """SHELL_COMMAND, running on a host. Its methods raise OSError if the host is lost or silent.

    `channel` is its standard input and output, and shutting `sock` down ends any wait on that.
    `read_errors` returns its standard error, once it has ended.
    """

    def __init__(
        self,
        channel: paramiko.Channel | socket.socket,
        sock: socket.socket,
        read_errors: Callable[[], bytes],
    ) -> None:
        self._channel, self._socket, self._read_errors = channel, sock, read_errors
        self._output = io.BufferedReader(_Output(channel), 1 << 16)

    def send(self, data: bytes) -> None:
        # If the shell has ended, `read` tells why.
        with deadline(RESPONSE_SECONDS, self._socket), suppress(OSError):
            self._channel.sendall(data)

    def read(self, prefix: bytes, seconds: float = RESPONSE_SECONDS) -> bytes:
        """Returns the rest of the next line with `prefix`, skipping login scripts' output."""
        with deadline(seconds, self._socket):
            last = b""
            while line := self._output.readline(MAX_LINE_LENGTH):
                if prefix in line:
                    return line.partition(prefix)[2].removesuffix(b"\n")
                last = line.strip() or last
            message = (self._read_errors().strip() or last).splitlines()
            raise ConnectionError(message[-1][:500].decode(errors="replace") if message else "")


@contextmanager
def deadline(seconds: float, sock: socket.socket) -> Iterator[None]:
    """Raises TimeoutError if the block takes too long, and ConnectionError if SSH fails.

    Several of paramiko's waits take no timeout, so the socket is shut down to end them.
    """
    timed_out = threading.Event()

    def cut() -> None:
        timed_out.set()
        shut_down(sock)

    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    except (*CONNECTION_ERRORS, TelemetryError) as error:
        if not timed_out.is_set():
            if isinstance(error, TelemetryError):
                raise
            raise ConnectionError(str(error) or "it hung up") from None
    finally:
        timer.cancel()
    if timed_out.is_set():
        raise TimeoutError(f"no answer in {seconds:g} s")


def shut_down(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


@contextmanager
def jump_host_slot(route: Route) -> Iterator[None]:
    """Limits concurrent logins through one jump host.

    Dead hosts may hold every slot, so after the connect timeout it goes ahead without one.
    """
    slots = _jump_slots[route.jump]
    with ExitStack() as stack:
        if route.jump and slots.acquire(timeout=route.connect_seconds):
            stack.callback(slots.release)
        yield
