"""Logs in with paramiko, as ssh_config says."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import paramiko

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.host_keys import check_host_key, preferred_algorithms
from telemetry.fleet.known_hosts import entries_for
from telemetry.fleet.login import log_in
from telemetry.fleet.routes import Route
from telemetry.fleet.shell import (
    MAX_LINE_LENGTH,
    RESPONSE_SECONDS,
    SHELL_COMMAND,
    RemoteShell,
    deadline,
    jump_host_slot,
    shut_down,
)

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # Or it prints tracebacks.


@contextmanager
def open_shell(route: Route) -> Iterator[RemoteShell]:
    with ExitStack() as stack:
        proxy_stderr = stack.enter_context(tempfile.TemporaryFile())
        try:
            with jump_host_slot(route):
                sock = stack.enter_context(_socket(route, proxy_stderr.fileno()))
                transport = stack.enter_context(paramiko.Transport(sock))
                stack.callback(shut_down, sock)
                _handshake(transport, sock, route)
            with deadline(max(route.connect_seconds, transport.auth_timeout or 0), sock):
                log_in(transport, route)
        except (OSError, UnicodeError) as error:
            proxy_stderr.seek(0)
            message = " ".join(proxy_stderr.read().decode(errors="replace").split())[-500:]
            through = f" through {route.jump or 'its ProxyCommand'}" if route.proxy else ""
            reason = message or getattr(error, "strerror", None) or str(error)
            raise TelemetryError(
                f"cannot reach {route.address} port {route.port}{through}: {reason.rstrip('.')}. "
                f"If `{route.manual_command()}` logs in without a prompt, add --ssh system."
            ) from None
        with deadline(RESPONSE_SECONDS, sock):
            channel = transport.open_session()
            channel.exec_command(SHELL_COMMAND)
        yield RemoteShell(channel, sock, lambda: channel.recv_stderr(MAX_LINE_LENGTH))


def _handshake(transport: paramiko.Transport, sock: socket.socket, route: Route) -> None:
    options = transport.get_security_options()
    options.key_types = preferred_algorithms(options.key_types, entries_for(route))
    transport.banner_timeout = transport.handshake_timeout = route.connect_seconds + 1
    with deadline(route.connect_seconds, sock):
        transport.start_client()
        key = transport.get_remote_server_key()
    check_host_key(route, key)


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
