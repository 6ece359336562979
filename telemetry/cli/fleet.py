"""`telemetry fleet`. Each host's result goes to stdout, and progress and advice to stderr."""

import argparse
import shlex
import sys
from collections.abc import Callable
from typing import TypeVar

import cattrs

from collectors import VERSION
from collectors.exporter import DEFAULT_PORT
from collectors.storage.recording import default_home
from telemetry.cli.fleet_options import ssh_access
from telemetry.errors import TelemetryError
from telemetry.fleet.bundle import Psutil
from telemetry.fleet.node.records import CollectorStatus, DeployResult
from telemetry.fleet.parallel import run_on_hosts
from telemetry.fleet.pull import PullResult, RecordingMerger
from telemetry.fleet.remote import Remote
from telemetry.fleet.targets import Target, TargetsFile
from telemetry.settings import Settings
from telemetry.text.hosts import expand_hosts, read_hostfile
from telemetry.text.units import counted, listed, size

T = TypeVar("T")


def main(options: argparse.Namespace) -> int:
    hosts = _hosts(options)
    options.access = ssh_access(options)
    action = {"deploy": _deploy, "status": _status, "pull": _pull, "remove": _remove}
    return 0 if action[options.action](options, hosts) == len(hosts) else 1


def _hosts(options: argparse.Namespace) -> list[str]:
    try:
        hosts = expand_hosts(" ".join([*options.words, *options.hosts]))
    except TelemetryError as error:
        options.usage_error(str(error))
    if options.hostfile:
        if not (in_file := read_hostfile(options.hostfile)):
            raise TelemetryError(f"{options.hostfile} names no host.")
        hosts += in_file
    if not hosts:
        options.usage_error("name the hosts, such as 'gpu[01-16]', or give --hostfile")
    return list(dict.fromkeys(hosts))


def _deploy(options: argparse.Namespace, hosts: list[str]) -> int:
    targets = TargetsFile(options.targets) if options.targets else None
    builds = [*map(Psutil.from_wheel, options.psutil_wheel), Psutil.installed()]
    wanted = {
        "port": options.port,
        "default_port": DEFAULT_PORT,
        "access": _access(options.settings),
    }

    def deploy(remote: Remote) -> tuple[Target, DeployResult]:
        answer = remote.call("deploy", release=remote.install(builds), **wanted)
        deployed = cattrs.structure(answer, DeployResult)
        return _target(remote, deployed.serving), deployed

    def line(result: tuple[Target, DeployResult]) -> str:
        return _serving_line(result[1].change, result[0], result[1].serving)

    results = _on_hosts(options, hosts, deploy, line)
    if results:
        _advise([deployed for _, deployed in results])
        if targets:
            targets.update(added=[target for target, _ in results])
            _say(f"Listed them in {options.targets}, for Prometheus's file_sd_configs.")
        else:
            _say("To list them for Prometheus, add --targets FILE.")
    return len(results)


def _access(settings: Settings) -> dict[str, str]:
    """Returns the TLS and authentication settings that were given, with each file's contents."""
    access = {
        "user": settings.text("collect.user"),
        "password_file": settings.secret("collect.password"),
        "token_file": settings.secret("collect.token"),
    }
    for key in ("tls_cert", "tls_key"):
        path = settings.path(f"collect.{key}")
        try:
            access[key] = path.read_text(encoding="utf-8-sig") if path else ""
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not PEM"
            raise TelemetryError(f"cannot read {path}: {reason}.") from None
        if path and not access[key]:
            raise TelemetryError(f"{path} is empty. It should hold PEM.")
    given = {key for key in access if access[key] or settings.flags.get(f"collect.{key}") == ""}
    if "tls_cert" in given:
        given.add("tls_key")  # An earlier key does not go with it.
    if "password_file" in given and not access["password_file"]:
        given.add("user")
    return {key: access[key] for key in given}


def _advise(results: list[DeployResult]) -> None:
    """Prints how exposed the collectors are, and how to record a job."""
    listen = "The collectors listen on every network address"
    if not all(result.serving.has_auth for result in results):
        _say(f"{listen}: anyone there can read run ids and user names. See --token-file.")
    elif not all(result.serving.tls for result in results):
        _say(f"{listen}, and their password or token travels in the clear. See --tls-cert.")
    else:
        _say(f"{listen}, behind TLS and a password or token.")
    if not all(result.serving.systemd for result in results):
        _say("Without systemd, a collector stays down after a reboot until you deploy again.")
    command = min(result.command for result in results)
    _say(f"To record a job there: {shlex.quote(command)} run -- COMMAND")


def _status(options: argparse.Namespace, hosts: list[str]) -> int:
    def status(remote: Remote) -> str:
        serving = cattrs.structure(remote.call("status"), CollectorStatus)
        return _serving_line("up", _target(remote, serving), serving)

    return len(_on_hosts(options, hosts, status, str))


def _pull(options: argparse.Namespace, hosts: list[str]) -> int:
    merge = RecordingMerger(default_home())

    def line(pulled: PullResult) -> str:
        if not pulled.runs:
            return f"no recordings in {pulled.folder}. If jobs keep them elsewhere, give --from."
        news = f"pulled {size(pulled.new_bytes)}" if pulled.new_bytes else "nothing new"
        return f"{news}, of {counted(pulled.runs, 'run')}"

    results = _on_hosts(options, hosts, lambda remote: merge.pull(remote, options.folder), line)
    if any(pulled.runs for pulled in results):
        _say(f"The recordings are in {default_home()}. `telemetry runs` lists them.")
    return len(results)


def _remove(options: argparse.Namespace, hosts: list[str]) -> int:
    targets = TargetsFile(options.targets) if options.targets else None

    def remove(remote: Remote) -> str:
        return "removed, and its recordings kept" if remote.call("remove") else "nothing to remove"

    results = _on_hosts(options, hosts, remove, str)
    if targets:
        targets.update(dropped=hosts)  # Dead hosts too, or nothing would ever take them off.
    return len(results)


def _target(remote: Remote, serving: CollectorStatus) -> Target:
    return Target(remote.route.host, remote.route.address, serving.port, serving.tls)


def _serving_line(state: str, target: Target, serving: CollectorStatus) -> str:
    notes = [serving.version, "systemd" if serving.systemd else "detached"]
    if serving.version != VERSION:
        notes.append(f"this machine has {VERSION}")
    if serving.sources_down:
        notes.append(f"failing sources: {listed(serving.sources_down)}")
    return f"{state}  {target.scheme}://{target.endpoint}/metrics  ({', '.join(notes)})"


def _on_hosts(
    options: argparse.Namespace,
    hosts: list[str],
    job: Callable[[Remote], T],
    line: Callable[[T], str],
) -> list[T]:
    """Prints each host's line as it finishes, and gives the results of those that did not fail."""
    results, failed, waiting = [], [], dict.fromkeys(hosts)
    width = max(map(len, hosts))
    _say(f"Connecting to {counted(len(hosts), 'host')}...")
    for outcome in run_on_hosts(hosts, job, options.access):
        del waiting[outcome.host]
        _show_progress("")
        if outcome.value is None:
            failed.append(outcome.host)
            text = f"FAILED: {outcome.failure}"
        else:
            results.append(outcome.value)
            text = line(outcome.value)
        print(f"{outcome.host:{width}}  {_printable(text)}", flush=True)
        if waiting:
            done = len(hosts) - len(waiting)
            _show_progress(f"{done} of {len(hosts)} done, waiting for {next(iter(waiting))}")
    if failed:
        _say(f"{len(failed):,} of {counted(len(hosts), 'host')} failed: {listed(sorted(failed))}")
    return results


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _say(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    """Blanks control characters, so that a host's text cannot break the line or the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
