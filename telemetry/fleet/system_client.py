"""Logs in by running the user's own `ssh`, with whatever way of logging in it has."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from collectors.probe.faults import suppress, warn
from telemetry.errors import TelemetryError
from telemetry.fleet.key_repair import repair_advice
from telemetry.fleet.known_hosts import entries_for, own_keys
from telemetry.fleet.routes import Route
from telemetry.fleet.shell import (
    MAX_LINE_LENGTH,
    SHELL_COMMAND,
    RemoteShell,
    jump_host_slot,
)

OPTIONS = (
    "BatchMode=yes",
    # It may use a master connection but not become one, or its end would cut off other sessions.
    "ControlMaster=no",
    "LogLevel=ERROR",
    # As scp does, it leaves out what ssh_config means for interactive logins.
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
)
SSH_FAILED = 255  # Any other exit status is the remote command's.
EXIT_SECONDS = 2
KEY_HAS_CHANGED = b"REMOTE HOST IDENTIFICATION HAS CHANGED"
READY = b"@telemetry-shell-ready"


@contextmanager
def open_shell(route: Route) -> Iterator[RemoteShell]:
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile())

        def read_errors() -> bytes:
            with suppress(subprocess.TimeoutExpired):
                ssh.wait(EXIT_SECONDS)  # Its output ends before it has said why.
            start = max(0, os.fstat(errors.fileno()).st_size - MAX_LINE_LENGTH)
            return os.pread(errors.fileno(), MAX_LINE_LENGTH, start)

        with jump_host_slot(route):
            ssh, sock = stack.enter_context(_ssh(route, errors.fileno()))
            shell = RemoteShell(sock, sock, read_errors)
            try:
                shell.send(b"echo %b\n" % READY)
                shell.read(READY)
            except ConnectionError:
                if ssh.poll() != SSH_FAILED:
                    raise
                message = read_errors().decode(errors="replace")
                raise TelemetryError(_explain_failure(route, message)) from None
        if KEY_HAS_CHANGED in os.pread(errors.fileno(), MAX_LINE_LENGTH, 0):
            warn(f"{route.host}: ssh warns that a host key has changed, and has gone on.")
        yield shell


@contextmanager
def _ssh(route: Route, stderr: int) -> Iterator[tuple[subprocess.Popen[bytes], socket.socket]]:
    """Runs ssh, and gives it with a socket that leads to its standard input and output."""
    options = [f"-o{each}" for each in (*OPTIONS, f"ConnectTimeout={route.connect_seconds}")]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            ssh = subprocess.Popen(
                [*route.ssh, *options, "--", route.host, SHELL_COMMAND],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=stderr,
                # BatchMode does not reach a jump host's ssh. These two keep that from prompting.
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
        try:
            yield ssh, ours
        finally:
            if route.jump:
                # The jump host's ssh may have become a master that carries other hosts. It ends
                # by itself, once they and its own input have.
                ssh.kill()
            else:
                with suppress(OSError):
                    os.killpg(ssh.pid, signal.SIGKILL)
            ssh.wait()


def _explain_failure(route: Route, message: str) -> str:
    lines = message.strip().splitlines()
    # Where a jump host's key is at fault, a line about the closed connection follows this one.
    if lines[-1:] == ["Host key verification failed."] and "revoked" not in message.lower():
        entries = entries_for(route)
        state = "is unknown."
        if own_keys(route, entries):
            state = "has changed. Someone may be posing as it."
        return f"its host key {state} {repair_advice(route, entries)}"
    reason = " ".join(" ".join(lines[-3:]).split())[-500:] or "it gave no reason"
    return (
        f"ssh failed: {reason.rstrip('.')}. "
        f"This must work without a prompt: {route.manual_command('-o', 'BatchMode=yes')}"
    )
