"""Logs in with the keys that ssh would offer. Nothing prompts, as many hosts are tried at once."""

import socket
from collections.abc import Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob, UnknownKeyType

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.routes import Route

UNUSABLE_KEY = (OSError, TypeError, ValueError, UnknownKeyType, UnsupportedAlgorithm)


def log_in(transport: paramiko.Transport, route: Route) -> None:
    skipped: list[Path] = []
    with socket.socket(socket.AF_UNIX) as agent:
        for key in _keys(route, agent, skipped):
            try:
                transport.auth_publickey(route.user, key)
            except paramiko.SSHException:
                if not transport.is_active():
                    break
            if transport.is_authenticated():
                return
    hint = ""
    if skipped:
        hint = f"{skipped[0]} has a passphrase or cannot be read here, so add it with ssh-add. "
    raise TelemetryError(
        f"it took none of your keys for the user {route.user}. {hint}If "
        f"`{route.manual_command()}` logs in without a prompt, as by Kerberos, host-based login or "
        "a ControlMaster, add --ssh system."
    )


def _keys(route: Route, agent: socket.socket, skipped: list[Path]) -> Iterator[paramiko.PKey]:
    """Yields the keys to try: ssh_config's first, as a server hangs up after a few wrong ones."""
    others = _agent_keys(route, agent)
    for path in route.identities:
        public = _public_key(path)
        held = [key for key in others if key.asbytes() == public]
        others = [key for key in others if key.asbytes() != public]
        if not held and path.exists():
            try:
                held = [paramiko.PKey.from_path(path)]
            except (*UNUSABLE_KEY, paramiko.SSHException):
                skipped.append(path)
        for key in held:
            yield from _with_certificates(key, [*route.certificates, Path(f"{path}-cert.pub")])
    if not route.identities_only:
        yield from others


def _public_key(identity: Path) -> bytes | None:
    for path in (f"{identity}.pub", str(identity)):  # For an agent's key, it may name either half.
        with suppress(OSError, ValueError, IndexError):
            return PublicBlob.from_file(path).key_blob
    return None


def _with_certificates(key: paramiko.PKey, paths: list[Path]) -> Iterator[paramiko.PKey]:
    yield key
    for path in paths:
        try:
            key.public_blob = PublicBlob.from_file(str(path))
        except (OSError, ValueError):
            continue
        yield key


def _agent_keys(route: Route, connection: socket.socket) -> list[paramiko.PKey]:
    """Returns the SSH agent's keys.

    paramiko's own Agent is not used, as it knows only $SSH_AUTH_SOCK and has no timeout.
    """
    agent = AgentSSH()
    connection.settimeout(route.connect_seconds)
    with suppress(OSError, paramiko.SSHException):
        connection.connect(route.agent)
        agent._connect(connection)  # type: ignore[attr-defined]
    for key in agent.get_keys():
        # Or paramiko offers a certificate's bare key in its place.
        if inner := getattr(key, "inner_key", None):
            key.public_blob = inner.public_blob
    return list(agent.get_keys())
