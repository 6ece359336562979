"""Works out from ssh_config how to reach a host.

`ssh -G` resolves the settings, because paramiko misreads Include and Match.
"""

import getpass
import hashlib
import os
import re
import shlex
import socket
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from telemetry.errors import TelemetryError

CONNECT_SECONDS = 15  # Unless ssh_config has a ConnectTimeout.
TOOL_SECONDS = 30


@dataclass(frozen=True)
class Route:
    ssh: tuple[str, ...]  # The user's own command for this host, up to but without its name.
    host: str  # As it was typed.
    address: str
    port: int
    user: str
    connect_seconds: int
    proxy: tuple[str, ...]  # A command whose standard streams lead to the host, if one is needed.
    jump: str
    identities: tuple[Path, ...]
    certificates: tuple[Path, ...]
    identities_only: bool
    agent: str
    host_key_alias: str
    known_hosts: tuple[Path, ...]

    def manual_command(self, *options: str) -> str:
        """Returns an ssh command that the user can type to try the same login."""
        return shlex.join([*self.ssh, *options, self.host, "true"])


def run_openssh(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TOOL_SECONDS,
        )
    except FileNotFoundError:
        raise TelemetryError(f"there is no {command[0]} here. Install OpenSSH's client.") from None
    except subprocess.TimeoutExpired:
        raise TelemetryError(f"`{shlex.join(command)}` took over {TOOL_SECONDS} s.") from None


def find_route(host: str, ssh_config: Path | None = None) -> Route:
    ssh = ("ssh", "-F", str(ssh_config)) if ssh_config else ("ssh",)
    answer = run_openssh([*ssh, "-G", "-T", "--", host])
    if answer.returncode:
        raise TelemetryError(f"ssh cannot work out how to reach it: {answer.stderr.strip()}")
    lists: defaultdict[str, list[str]] = defaultdict(list)
    for line in answer.stdout.splitlines():
        key, _, value = line.partition(" ")
        lists[key].append(value)
    values = defaultdict(str, {key: found[0] for key, found in lists.items()})
    tokens = _tokens(host, values)

    def expanded(text: str) -> str:
        return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), text)

    def paths(texts: list[str]) -> tuple[Path, ...]:
        named = (os.path.expandvars(expanded(text)) for text in texts if text not in ("", "none"))
        return tuple(Path(os.path.expanduser(text)) for text in named)

    timeout = values["connecttimeout"]
    seconds = (int(timeout) if timeout.isdigit() else 0) or CONNECT_SECONDS
    proxy: tuple[str, ...] = ()
    if values["proxyjump"]:
        proxy = _jump_command(ssh, values["proxyjump"], f"[{tokens['h']}]:{tokens['p']}")
    elif values["proxycommand"]:
        proxy = ("sh", "-c", f"exec {expanded(values['proxycommand'])}")
    # ssh prints these on one line and unquoted, though a path may have a space in it.
    known_hosts = f"{values['userknownhostsfile']} {values['globalknownhostsfile']}"
    return Route(
        ssh=ssh,
        host=host,
        address=values["hostname"],
        port=int(values["port"]),
        user=values["user"],
        connect_seconds=seconds,
        proxy=proxy,
        jump=values["proxyjump"],
        identities=paths(lists["identityfile"]),
        certificates=paths(lists["certificatefile"]),
        identities_only=values["identitiesonly"] == "yes",
        agent=_agent_socket(values["identityagent"]),
        host_key_alias=values["hostkeyalias"],
        known_hosts=paths(re.split(r" (?=[/~]|none$)", known_hosts.strip())),
    )


def _tokens(host: str, values: defaultdict[str, str]) -> dict[str, str]:
    """Returns the `%` tokens of ssh_config(5), which `ssh -G` leaves in some values."""
    here, name = socket.gethostname(), host.rpartition("@")[2]
    connection = here + values["hostname"] + values["port"] + values["user"]
    return {
        "%": "%",
        "C": hashlib.sha1(connection.encode(), usedforsecurity=False).hexdigest(),
        "d": os.path.expanduser("~"),
        "h": values["hostname"],
        "i": str(os.getuid()),
        "k": values["hostkeyalias"] or name,
        "L": here.partition(".")[0],
        "l": here,
        "n": name,
        "p": values["port"],
        "r": values["user"],
        "u": getpass.getuser(),
    }


def _jump_command(ssh: tuple[str, ...], jumps: str, destination: str) -> tuple[str, ...]:
    """Builds the proxy command for ProxyJump.

    It runs `ssh` itself, so that a bastion's ControlMaster, Kerberos or security key works.
    """
    earlier, _, last = jumps.rpartition(",")
    through = ("-J", earlier) if earlier else ()
    # It may use a master connection but not become one, or its end would cut off the other hosts.
    strict = ("-oBatchMode=yes", "-oStrictHostKeyChecking=yes", "-oControlMaster=no")
    return (*ssh, *strict, *through, "-W", destination, f"ssh://{last.removeprefix('ssh://')}")


def _agent_socket(setting: str) -> str:
    if setting in ("", "SSH_AUTH_SOCK"):
        return os.environ.get("SSH_AUTH_SOCK", "")
    return "" if setting == "none" else os.path.expanduser(os.path.expandvars(setting))
