"""Reads a host's keys from known_hosts files and KnownHostsCommand, and stores new ones.

ssh-keygen does the matching, of hashed names and wildcards too.
"""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import paramiko

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.routes import TOOL_SECONDS, Route, expand_tokens, run_openssh

AUTHORITY, REVOKED = "@cert-authority", "@revoked"
COMMAND = "what KnownHostsCommand prints"


@dataclass(frozen=True)
class ShownKey:
    """The key that a host has presented."""

    kind: str
    key: str  # In base64.
    fingerprint: str


@dataclass(frozen=True)
class KnownHostsEntry:
    source: Path | str  # A file, or COMMAND.
    name: str
    marker: str
    kind: str
    key: str  # In base64.


def entries_for(route: Route, shown: ShownKey | None = None) -> list[KnownHostsEntry]:
    """Returns a host's entries. Without `shown`, they are for choosing the kind of key."""
    entries = list(_entries(route, route.known_hosts_name, shown))
    if route.known_hosts_name != route.host_key_name and not own_keys(route, entries):
        entries += _entries(route, route.host_key_name, shown)  # ssh then tries without the port.
    return entries


def own_keys(route: Route, entries: Sequence[KnownHostsEntry]) -> list[KnownHostsEntry]:
    """Returns the plain keys that are listed for this very host and port."""
    return [each for each in entries if not each.marker and each.name == route.known_hosts_name]


def remember(route: Route, shown: ShownKey) -> None:
    """Appends a key to the user's first file. As in ssh, the login goes on if that fails."""
    path, name = route.user_known_hosts[0], route.known_hosts_name
    name = paramiko.HostKeys.hash_host(name) if route.hashes_names else name
    with suppress(OSError):
        if path.parent.name == ".ssh":
            path.parent.mkdir(mode=0o700, exist_ok=True)
        with path.open("a+b") as file:
            size = os.fstat(file.fileno()).st_size
            is_unended = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * is_unended + f"{name} {shown.kind} {shown.key}\n".encode())


def _entries(route: Route, name: str, shown: ShownKey | None) -> Iterator[KnownHostsEntry]:
    for path in filter(os.path.isfile, route.user_known_hosts + route.global_known_hosts):
        yield from _matching(name, path, path)
    if route.known_hosts_command:
        with tempfile.NamedTemporaryFile("w") as file:
            print(_run_known_hosts_command(route, name, shown), file=file, flush=True)
            yield from _matching(name, Path(file.name), COMMAND)


def _matching(name: str, file: Path, source: Path | str) -> Iterator[KnownHostsEntry]:
    for line in run_openssh(["ssh-keygen", "-F", name, "-f", str(file)]).stdout.splitlines():
        words = line.split() if line.lstrip().startswith("@") else ["", *line.split()]
        if len(words) >= 4 and not line.startswith("#"):
            yield KnownHostsEntry(source, name, words[0], words[2], words[3])


def _run_known_hosts_command(route: Route, name: str, shown: ShownKey | None) -> str:
    """Returns the command's output. As in ssh, no shell runs it, and its failure ends the login."""
    key = shown or ShownKey("NONE", "NONE", "NONE")
    reason = "HOSTNAME" if shown else "ORDER"
    tokens = {**route.tokens, "H": name, "I": reason}
    tokens |= {"t": key.kind, "K": key.key, "f": key.fingerprint}
    try:
        program, *arguments = shlex.split(route.known_hosts_command)
        answer = subprocess.run(
            [program, *(expand_tokens(os.path.expandvars(word), tokens) for word in arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TOOL_SECONDS,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        failure = str(error)
    else:
        if not answer.returncode:
            return answer.stdout
        failure = answer.stderr.strip()[-500:] or f"exit status {answer.returncode}"
    raise TelemetryError(
        f"the KnownHostsCommand of ssh_config failed: {failure.rstrip('.')}. "
        f"It is: {route.known_hosts_command}"
    )
