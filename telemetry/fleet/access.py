"""Reaches a host with the SSH client that the user chose."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from telemetry.fleet import paramiko_client, system_client
from telemetry.fleet.remote import Remote
from telemetry.fleet.routes import find_route


@dataclass(frozen=True)
class SshAccess:
    uses_system_client: bool = False
    ssh_config: Path | None = None
    python: str | None = None  # On the hosts.

    @contextmanager
    def connect(self, host: str) -> Iterator[Remote]:
        route = find_route(host, self.ssh_config)
        client = system_client if self.uses_system_client else paramiko_client
        with client.open_shell(route) as shell:
            yield Remote(route, shell, self.python)
