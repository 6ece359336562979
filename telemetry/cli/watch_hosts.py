"""Runs the watchers, on this node or on hosts, and passes on what they report."""

import argparse
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Union

from collectors.probe.faults import suppress
from collectors.watch.records import Found, Update, WatchError
from telemetry.cli.fleet_options import ssh_access
from telemetry.errors import TelemetryError
from telemetry.text.hosts import expand_hosts

MOST_HOSTS = 200  # Each holds up to four descriptors, and a process may usually have 1,024.


@dataclass(frozen=True)
class WatchEnded:
    failure: str = ""


Report = Union[Found, Update, WatchEnded]


class HostWatchers:
    """Runs a watcher for each host and queues their reports. A host's last is `WatchEnded`."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self.is_remote = bool(options.hosts)
        self.hosts = _hosts(options) if self.is_remote else [socket.gethostname()]
        self._pids = _pids(options, self.hosts)
        self._reports: SimpleQueue[tuple[str, Report]] = SimpleQueue()
        self._stopped_hosts: set[str] = set()

    def start(self) -> None:
        target = self._on_hosts() if self.is_remote else self._on_this_node()
        threading.Thread(target=target, daemon=True).start()

    def next(self, timeout_seconds: float) -> tuple[str, Report] | None:
        with suppress(Empty):
            host, report = self._reports.get(timeout=timeout_seconds)
            return None if host in self._stopped_hosts else (host, report)
        return None

    def stop(self, *hosts: str) -> None:
        self._stopped_hosts.update(hosts)

    def _forward(self, host: str, reports: Iterator[Found | Update]) -> None:
        for report in reports:
            if host in self._stopped_hosts:
                return
            self._reports.put((host, report))

    def _on_this_node(self) -> Callable[[], None]:
        if sys.platform != "linux":
            raise TelemetryError("a job is watched on Linux. Name its nodes with --hosts.")
        from collectors.watch.watcher import watch

        def run() -> None:
            (host,), failure = self.hosts, ""
            try:
                self._forward(host, watch(self._pids[host], self._options.seconds))
            except Exception as error:
                failure = str(error) if isinstance(error, WatchError) else repr(error)
            self._reports.put((host, WatchEnded(failure)))

        return run

    def _on_hosts(self) -> Callable[[], None]:
        from telemetry.fleet.bundle import Psutil
        from telemetry.fleet.parallel import run_on_hosts
        from telemetry.fleet.remote import Remote
        from telemetry.fleet.watch import watch_on

        options, hosts = self._options, self.hosts
        access = ssh_access(options)
        builds = [*map(Psutil.from_wheel, options.psutil_wheel), Psutil.installed()]

        def on_host(remote: Remote) -> None:
            host = remote.route.host
            reports = watch_on(remote, builds, self._pids[host], options.seconds, f"--pid {host}=")
            self._forward(host, reports)

        def run() -> None:
            for each in run_on_hosts(hosts, on_host, access, len(hosts)):
                self._reports.put((each.host, WatchEnded(each.failure)))

        return run


def _hosts(options: argparse.Namespace) -> list[str]:
    try:
        hosts = expand_hosts(" ".join(options.hosts))
    except TelemetryError as error:
        options.usage_error(str(error))
    if not 0 < len(hosts) <= MOST_HOSTS:
        options.usage_error(f"--hosts takes 1 to {MOST_HOSTS} names. Some of a job's nodes will do")
    return hosts


def _pids(options: argparse.Namespace, hosts: list[str]) -> dict[str, list[int]]:
    pids: dict[str, list[int]] = {host: [] for host in hosts}
    for host, pid in options.pid:
        if not host and len(hosts) > 1:
            options.usage_error(f"a process id belongs to one host: write --pid {hosts[0]}={pid}")
        if host and host not in pids:
            options.usage_error(f"--pid names {host}, which is not among --hosts")
        pids[host or hosts[0]].append(pid)
    return pids
