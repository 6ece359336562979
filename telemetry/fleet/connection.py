"""One SSH connection, and commands on it. No wait here is without a limit."""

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

SILENT_SECONDS = 90.0
LONGEST_LINE = 1 << 22
LOGINS_AT_A_JUMP_HOST = 8  # sshd's default MaxStartups drops connections beyond ten.
BROKEN = (OSError, EOFError, paramiko.SSHException)

_jump_places: defaultdict[str, threading.Semaphore] = defaultdict(
    lambda: threading.Semaphore(LOGINS_AT_A_JUMP_HOST)
)
logging.getLogger("paramiko").addHandler(logging.NullHandler())  # Or it prints tracebacks.


@contextmanager
def _within(seconds: float, link: socket.socket) -> Iterator[None]:
    """Several of paramiko's waits take no timeout, but all of them end with the socket."""
    late = threading.Event()

    def cut() -> None:
        late.set()
        _hang_up(link)

    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    except (*BROKEN, TelemetryError) as error:
        if not late.is_set():
            if isinstance(error, TelemetryError):
                raise
            raise ConnectionError(str(error) or "it hung up") from None
    finally:
        timer.cancel()
    if late.is_set():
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


class Command:
    """A command that runs on the host. Its methods raise OSError if the host is lost or silent."""

    def __init__(self, channel: paramiko.Channel, link: socket.socket) -> None:
        self._channel, self._link = channel, link
        self._output = io.BufferedReader(_Output(channel), 1 << 16)

    def send(self, data: bytes) -> None:
        with _within(SILENT_SECONDS, self._link), suppress(OSError):  # `read` tells why it ended.
            self._channel.sendall(data)

    def read(self, mark: bytes, seconds: float = SILENT_SECONDS) -> bytes:
        """What follows the next mark on its line. Login scripts print things of their own."""
        with _within(seconds, self._link):
            last = b""
            while line := self._output.readline(LONGEST_LINE):
                if mark in line:
                    return line.partition(mark)[2].removesuffix(b"\n")
                last = line.strip() or last
            said = (self._channel.recv_stderr(LONGEST_LINE).strip() or last).splitlines()
            raise ConnectionError(said[-1][:500].decode(errors="replace") if said else "")


class Connection:
    def __init__(self, route: Route, transport: paramiko.Transport, link: socket.socket) -> None:
        self.route = route
        self._transport, self._link = transport, link

    def start(self, line: str) -> Command:
        """The line goes to the user's login shell, which may be csh or fish."""
        with _within(SILENT_SECONDS, self._link):
            channel = self._transport.open_session()
            channel.exec_command(line)
        return Command(channel, self._link)


@contextmanager
def connect(route: Route) -> Iterator[Connection]:
    known = KnownKeys(route)
    with ExitStack() as stack:
        complaints = stack.enter_context(tempfile.TemporaryFile())
        try:
            with _turn_at(route):
                link = stack.enter_context(_link(route, complaints.fileno()))
                transport = stack.enter_context(paramiko.Transport(link))
                stack.callback(_hang_up, link)
                _shake_hands(transport, link, known, route)
            with _within(max(route.connect_seconds, transport.auth_timeout or 0), link):
                log_in(transport, route)
        except (OSError, UnicodeError) as error:
            complaints.seek(0)
            said = " ".join(complaints.read().decode(errors="replace").split())[-500:]
            through = f" through {route.jump or 'its ProxyCommand'}" if route.proxy else ""
            reason = said or getattr(error, "strerror", None) or str(error)
            raise TelemetryError(
                f"cannot reach {route.address} port {route.port}{through}: {reason.rstrip('.')}. "
                f"Try: {route.by_hand()}"
            ) from None
        yield Connection(route, transport, link)


def _shake_hands(
    transport: paramiko.Transport, link: socket.socket, known: KnownKeys, route: Route
) -> None:
    options = transport.get_security_options()
    options.key_types = known.preferred(options.key_types)
    transport.banner_timeout = transport.handshake_timeout = route.connect_seconds + 1
    with _within(route.connect_seconds, link):
        transport.start_client()
        known.check(transport.get_remote_server_key())


def _hang_up(link: socket.socket) -> None:
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


@contextmanager
def _turn_at(route: Route) -> Iterator[None]:
    """Dead hosts may hold every place, so the wait for one is short."""
    places = _jump_places[route.jump]
    with ExitStack() as stack:
        if route.jump and places.acquire(timeout=route.connect_seconds):
            stack.callback(places.release)
        yield


@contextmanager
def _link(route: Route, stderr: int) -> Iterator[socket.socket]:
    if not route.proxy:
        with socket.create_connection((route.address, route.port), route.connect_seconds) as link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield link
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
