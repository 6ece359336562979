"""Opens an SSH connection and runs commands on it. Every wait has a timeout."""

import io
import logging
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import paramiko

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.host_keys import KnownKeys
from telemetry.fleet.login import log_in
from telemetry.fleet.routes import Route

RESPONSE_SECONDS = 90.0
MAX_LINE_LENGTH = 1 << 22
MAX_LOGINS_PER_JUMP_HOST = 8  # sshd's default MaxStartups drops connections beyond ten.
CONNECTION_ERRORS = (OSError, EOFError, paramiko.SSHException)

_jump_slots: defaultdict[str, threading.Semaphore] = defaultdict(
    lambda: threading.Semaphore(MAX_LOGINS_PER_JUMP_HOST)
)
logging.getLogger("paramiko").addHandler(logging.NullHandler())  # Or it prints tracebacks.


@contextmanager
def _deadline(seconds: float, sock: socket.socket) -> Iterator[None]:
    """Raises TimeoutError if the block takes too long, and ConnectionError if SSH fails.

    Several of paramiko's waits take no timeout, so the socket is shut down to end them.
    """
    timed_out = threading.Event()

    def cut() -> None:
        timed_out.set()
        _shut_down(sock)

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


class _Output(io.RawIOBase):
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._channel.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class RemoteCommand:
    """A command that runs on the host. Its methods raise OSError if the host is lost or silent."""

    def __init__(self, channel: paramiko.Channel, sock: socket.socket) -> None:
        self._channel, self._socket = channel, sock
        self._output = io.BufferedReader(_Output(channel), 1 << 16)

    def send(self, data: bytes) -> None:
        # If the command has ended, `read` tells why.
        with _deadline(RESPONSE_SECONDS, self._socket), suppress(OSError):
            self._channel.sendall(data)

    def read(self, prefix: bytes, seconds: float = RESPONSE_SECONDS) -> bytes:
        """Returns the rest of the next line with `prefix`, skipping login scripts' output."""
        with _deadline(seconds, self._socket):
            last = b""
            while line := self._output.readline(MAX_LINE_LENGTH):
                if prefix in line:
                    return line.partition(prefix)[2].removesuffix(b"\n")
                last = line.strip() or last
            message = (self._channel.recv_stderr(MAX_LINE_LENGTH).strip() or last).splitlines()
            raise ConnectionError(message[-1][:500].decode(errors="replace") if message else "")


class SshConnection:
    def __init__(self, route: Route, transport: paramiko.Transport, sock: socket.socket) -> None:
        self.route = route
        self._transport, self._socket = transport, sock

    def start(self, line: str) -> RemoteCommand:
        """Starts a command line in the user's login shell, which may be csh or fish."""
        with _deadline(RESPONSE_SECONDS, self._socket):
            channel = self._transport.open_session()
            channel.exec_command(line)
        return RemoteCommand(channel, self._socket)


@contextmanager
def connect(route: Route) -> Iterator[SshConnection]:
    known = KnownKeys(route)
    with ExitStack() as stack:
        proxy_stderr = stack.enter_context(tempfile.TemporaryFile())
        try:
            with _jump_host_slot(route):
                sock = stack.enter_context(_socket(route, proxy_stderr.fileno()))
                transport = stack.enter_context(paramiko.Transport(sock))
                stack.callback(_shut_down, sock)
                _handshake(transport, sock, known, route)
            with _deadline(max(route.connect_seconds, transport.auth_timeout or 0), sock):
                log_in(transport, route)
        except (OSError, UnicodeError) as error:
            proxy_stderr.seek(0)
            message = " ".join(proxy_stderr.read().decode(errors="replace").split())[-500:]
            through = f" through {route.jump or 'its ProxyCommand'}" if route.proxy else ""
            reason = message or getattr(error, "strerror", None) or str(error)
            raise TelemetryError(
                f"cannot reach {route.address} port {route.port}{through}: {reason.rstrip('.')}. "
                f"Try: {route.manual_command()}"
            ) from None
        yield SshConnection(route, transport, sock)


def _handshake(
    transport: paramiko.Transport, sock: socket.socket, known: KnownKeys, route: Route
) -> None:
    options = transport.get_security_options()
    options.key_types = known.preferred(options.key_types)
    transport.banner_timeout = transport.handshake_timeout = route.connect_seconds + 1
    with _deadline(route.connect_seconds, sock):
        transport.start_client()
        known.check(transport.get_remote_server_key())


def _shut_down(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


@contextmanager
def _jump_host_slot(route: Route) -> Iterator[None]:
    """Limits concurrent logins through one jump host.

    Dead hosts may hold every slot, so after the connect timeout it goes ahead without one.
    """
    slots = _jump_slots[route.jump]
    with ExitStack() as stack:
        if route.jump and slots.acquire(timeout=route.connect_seconds):
            stack.callback(slots.release)
        yield


@contextmanager
def _socket(route: Route, stderr: int) -> Iterator[socket.socket]:
    """Opens a socket to the host, directly or through its proxy command."""
    if not route.proxy:
        with socket.create_connection((route.address, route.port), route.connect_seconds) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield sock
        return
    # paramiko's ProxyCommand spins when its command ends, and leaves it unreaped.
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            proxy = subprocess.Popen(
                route.proxy,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=stderr,
                start_new_session=True,  # With no terminal, it cannot prompt.
            )
        try:
            yield ours
        finally:
            with suppress(OSError):
                os.killpg(proxy.pid, signal.SIGKILL)
            proxy.wait()
