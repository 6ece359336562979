"""Says how to make an unknown or changed host key trusted. A command is given only if it works."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from telemetry.fleet.known_hosts import KnownHostsEntry, own_keys
from telemetry.fleet.routes import Route


def repair_advice(route: Route, entries: Sequence[KnownHostsEntry]) -> str:
    stale = list(dict.fromkeys(entry.source for entry in own_keys(route, entries)))
    for source in stale:
        if not (isinstance(source, Path) and _can_rewrite(source)):
            return f"If it is right, an administrator must replace the old key in {source}."
    if not (route.user_known_hosts and _can_append_to(route.user_known_hosts[0])):
        return (
            f"ssh cannot store a key in {next(iter(route.user_known_hosts), 'none')}, its "
            "UserKnownHostsFile. In ssh_config, make that a file that you can write, and try again."
        )
    # Through a master connection, ssh would check no key, and so would store none.
    alone = ("-S", "none") if route.has_control_path else ()
    accept = route.manual_command("-o", "StrictHostKeyChecking=ask", *alone)
    if not stale:
        return f"To check and accept it, run: {accept}"
    forget = (["ssh-keygen", "-R", route.known_hosts_name, "-f", str(path)] for path in stale)
    steps = [*map(shlex.join, forget), accept]
    return f"If its administrator confirms the new key, run: {' && '.join(steps)}"


def _can_rewrite(path: Path) -> bool:
    """Returns whether `ssh-keygen -R` can replace the file with a new one."""
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _can_append_to(path: Path) -> bool:
    if os.path.exists(path):
        return os.path.isfile(path) and os.access(path, os.W_OK)
    makes_folder = path.parent.name == ".ssh" and not os.path.exists(path.parent)
    return os.access(path.parent.parent if makes_folder else path.parent, os.W_OK)
