"""The flags of `telemetry fleet`."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from collectors.exporter import DEFAULT_PORT
from telemetry.errors import TelemetryError

if TYPE_CHECKING:
    from telemetry.fleet.access import SshAccess

SSH_CLIENTS = ("paramiko", "system")  # The first is the default.


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 0xFFFF):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def add_fleet_options(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, text: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(usage_error=added.error)
        _add_hosts(added)
        return added

    deploy = action("deploy", "start or upgrade a collector on each host, with no root or pip")
    action("status", "say whether each host's collector is serving")
    pull = action("pull", "merge the hosts' recordings into this machine's")
    remove = action("remove", "take away what deploy put on each host, but never recordings")

    for changing, verb in ((deploy, "add the hosts to"), (remove, "drop the hosts from")):
        text = f"Prometheus's file_sd list to {verb}"
        changing.add_argument("--targets", type=_path, metavar="FILE", help=text)
    add_psutil_wheel(deploy)
    _add_collector(deploy)
    pull.add_argument(
        "--from", dest="folder", metavar="FOLDER", help="the hosts' TELEMETRY_HOME, if jobs set it"
    )


def _add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hosts")
    add = group.add_argument
    add("words", nargs="*", metavar="HOST", help="a name, an ssh alias, or a range: gpu[01-16]")
    add("--hosts", action="append", default=[], metavar="A,B", help="the same, as a flag")
    add("--hostfile", type=_path, metavar="FILE", help="as for MPI or DeepSpeed")
    add_ssh_options(group)


def add_ssh_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    text = "`system` runs your own ssh, for Kerberos, host-based login or a ControlMaster"
    add("--ssh", dest="fleet.ssh", choices=SSH_CLIENTS, help=f"default: paramiko. {text}")
    add("--ssh-config", type=_path, metavar="FILE", help="instead of ~/.ssh/config")
    add("--python", metavar="PATH", help="on the hosts (default: the last deploy's, or python3)")


def ssh_access(options: argparse.Namespace) -> "SshAccess":
    """Checks the flags of `add_ssh_options`, and returns the way to hosts that they describe."""
    from telemetry.fleet.access import SshAccess

    if options.ssh_config and not options.ssh_config.exists():
        raise TelemetryError(f"there is no {options.ssh_config}. Check --ssh-config.")
    if (client := options.settings.text("fleet.ssh") or SSH_CLIENTS[0]) not in SSH_CLIENTS:
        raise TelemetryError(
            f"the setting fleet.ssh is {client!r}. Make it {' or '.join(SSH_CLIENTS)}."
        )
    return SshAccess(client == "system", options.ssh_config, options.python)


def add_psutil_wheel(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--psutil-wheel",
        type=_path,
        action="append",
        default=[],
        metavar="FILE",
        help="for nodes of another platform than this machine; give it once for each platform",
    )


def _add_collector(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the collectors",
        "Files are read here and copied. What is left out stays as last deployed, and '' unsets.",
    )
    text = f"to listen on, at every address (at first: {DEFAULT_PORT})"
    group.add_argument("--port", type=_port, metavar="PORT", help=text)

    def add(flag: str, metavar: str, text: str) -> None:
        key = flag.removeprefix("--").replace("-", "_")
        group.add_argument(flag, dest=f"collect.{key}", metavar=metavar, help=text)

    add("--tls-cert", "FILE", "serve HTTPS with this certificate")
    add("--tls-key", "FILE", "its private key, unless the certificate's file holds it")
    add("--user", "NAME", "require basic authentication as this user (not the SSH user)")
    add("--password-file", "FILE", "holds that user's password")
    add("--token-file", "FILE", "require the bearer token that this file holds")
