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
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from telemetry.errors import TelemetryError

CONNECT_SECONDS = 15  # Unless ssh_config has a ConnectTimeout.
TOOL_SECONDS = 30
OTHER_HOST_CHECKS = ("GSSAPIKeyExchange", "VerifyHostKeyDNS")  # These need no known_hosts.


class KeyChecking(Enum):
    """The values of StrictHostKeyChecking, as `ssh -G` prints them."""

    YES = "true"
    ASK = "ask"
    ACCEPT_NEW = "accept-new"
    NO = "false"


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
    user_known_hosts: tuple[Path, ...]  # New keys go in the first.
    global_known_hosts: tuple[Path, ...]
    known_hosts_command: str  # With its tokens, as some depend on the key that the host shows.
    revoked_keys: tuple[Path, ...]
    key_checking: KeyChecking
    hashes_names: bool
    trusts_loopback: bool
    verifies_hosts_by: str  # One of OTHER_HOST_CHECKS, or "".
    has_control_path: bool
    tokens: Mapping[str, str]

    @property
    def host_key_name(self) -> str:
        """The name that a host's certificate must have."""
        return self.host_key_alias or self.address

    @property
    def known_hosts_name(self) -> str:
        """The name that a host's key is stored under."""
        has_port = self.port != 22 and not self.host_key_alias
        return f"[{self.address}]:{self.port}" if has_port else self.host_key_name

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


def expand_tokens(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), text)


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

    def paths(texts: list[str]) -> tuple[Path, ...]:
        named = (expand_tokens(text, tokens) for text in texts if text not in ("", "none"))
        return tuple(Path(os.path.expanduser(os.path.expandvars(text))) for text in named)

    def paths_on_line(key: str) -> tuple[Path, ...]:
        """ssh prints these unquoted, though a path may have a space in it."""
        return paths(re.split(r" (?=[/~])", values[key]))

    timeout = values["connecttimeout"]
    seconds = (int(timeout) if timeout.isdigit() else 0) or CONNECT_SECONDS
    proxy: tuple[str, ...] = ()
    if values["proxyjump"]:
        proxy = _jump_command(ssh, values["proxyjump"], f"[{tokens['h']}]:{tokens['p']}")
    elif values["proxycommand"]:
        proxy = ("sh", "-c", f"exec {expand_tokens(values['proxycommand'], tokens)}")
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
        user_known_hosts=paths_on_line("userknownhostsfile"),
        global_known_hosts=paths_on_line("globalknownhostsfile"),
        known_hosts_command=values["knownhostscommand"],
        revoked_keys=paths(lists["revokedhostkeys"]),
        key_checking=KeyChecking(values["stricthostkeychecking"]),
        hashes_names=values["hashknownhosts"] == "yes",
        trusts_loopback=values["nohostauthenticationforlocalhost"] == "yes",
        verifies_hosts_by=next(
            (name for name in OTHER_HOST_CHECKS if values[name.lower()] in ("yes", "true")), ""
        ),
        has_control_path=values["controlpath"] not in ("", "none"),
        tokens=tokens,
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
        "j": values["proxyjump"],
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
    options = ("-oBatchMode=yes", "-oControlMaster=no")
    return (*ssh, *options, *through, "-W", destination, f"ssh://{last.removeprefix('ssh://')}")


def _agent_socket(setting: str) -> str:
    if setting in ("", "SSH_AUTH_SOCK"):
        return os.environ.get("SSH_AUTH_SOCK", "")
    return "" if setting == "none" else os.path.expanduser(os.path.expandvars(setting))
