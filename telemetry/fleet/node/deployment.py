"""Deploys, checks and removes this node's collector."""

import errno
import json
import os
import re
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.node import health, layout, process, releases, systemd
from telemetry.fleet.node.records import CollectorStatus, DeployResult
from telemetry.settings import Settings

START_SECONDS = 30.0
LOCK_SECONDS = 30.0
FILES = ("tls_cert", "tls_key", "password_file", "token_file")


@dataclass(frozen=True, repr=False)  # It holds secrets.
class CollectorSetup:
    """The settings that a collector is started from. They are saved on the node."""

    python: str
    release: str
    ipv6: bool
    port: int
    access: dict[str, str]  # `user`, and the contents of each of FILES that is used.

    @classmethod
    def saved(cls) -> "CollectorSetup | None":
        with suppress(FileNotFoundError, TypeError, ValueError):
            return cls(**json.loads((layout.node_folder() / layout.SETUP_FILE).read_bytes()))
        return None

    def flags(self) -> dict[str, str]:
        """Returns the flags for `telemetry collect`. Secrets are passed as file names."""
        values = {
            key: str(layout.node_folder() / key) if key in FILES else value
            for key, value in self.access.items()
        }
        return {"listen": f"{'[::]' if self.ipv6 else '0.0.0.0'}:{self.port}", **values}


def deploy(
    release: str, port: int | None, default_port: int, access: dict[str, str]
) -> DeployResult:
    """Starts or upgrades the collector, and rolls back if it fails to start.

    A setting that is not given keeps its value, so that an upgrade never drops a password.
    """
    with _fleet_lock():
        old = CollectorSetup.saved()
        merged = {**(old.access if old else {}), **access}
        new = CollectorSetup(
            python=sys.executable,
            release=release,
            ipv6=_came_over_ipv6(),
            port=port or (old.port if old else default_port),
            access={key: value for key, value in merged.items() if value},
        )
        command = str(releases.install_command())
        if new == old:
            with suppress(TelemetryError):
                return DeployResult("unchanged", command, _check(new))
        try:
            serving = _start(new)
        except (TelemetryError, OSError) as error:
            raise TelemetryError(f"{error} {_roll_back(old, new)}".strip()) from None
        if old is None:
            return DeployResult("deployed", command, serving)
        return DeployResult("restarted" if old.release == release else "upgraded", command, serving)


def status() -> CollectorStatus:
    if (setup := CollectorSetup.saved()) is None:
        raise TelemetryError("no collector is deployed. Run telemetry fleet deploy.")
    try:
        return _check(setup)
    except TelemetryError as error:
        raise TelemetryError(f"{error} Deploy again to restart it.") from None


def remove() -> bool:
    """Removes the collector, and returns whether there was one."""
    with _fleet_lock():
        found = layout.node_folder().exists()
        _uninstall()
    return found


def _came_over_ipv6() -> bool:
    """Returns whether SSH came over IPv6, as Prometheus will use the same address."""
    return ":" in os.environ.get("SSH_CONNECTION", "")


def _start(setup: CollectorSetup) -> CollectorStatus:
    _stop()
    folder, release = layout.node_folder(), str(layout.release_folder(setup.release))
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in setup.flags().items()]
    files = {
        **{key: setup.access[key] for key in FILES if key in setup.access},
        layout.LOG_FILE: "",
        layout.PYTHON_FILE: setup.python,
        layout.RELEASE_FILE: release,
        layout.START_FILE: process.start_script([setup.python, "-E", release, "collect", *flags]),
        layout.SETUP_FILE: json.dumps(asdict(setup)),
    }
    for name in set(FILES) - set(files):
        (folder / name).unlink(missing_ok=True)
    for name, text in files.items():
        layout.write_atomically(folder / name, text)
    if not systemd.start():
        process.start_detached()
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        started, pid = process.has_started(), process.running()
        if process.listens(pid, setup.port) if pid else started:
            break
        time.sleep(0.05)
    return _check(setup)


def _check(setup: CollectorSetup) -> CollectorStatus:
    pid = process.running()
    if pid is None or not process.listens(pid, setup.port):
        state = "is not running" if pid is None else f"does not listen on port {setup.port}"
        raise TelemetryError(f"the collector {state}.{_last_log_line()}")
    flags: dict[str, Any] = {f"collect.{key}": value for key, value in setup.flags().items()}
    loopback = "::1" if setup.ipv6 else "127.0.0.1"
    return health.check_health(Settings.load(flags), loopback, setup.port, systemd.has_unit())


def _last_log_line() -> str:
    with suppress(OSError, IndexError):
        log = (layout.node_folder() / layout.LOG_FILE).read_text(errors="replace")
        line = log.strip().splitlines()[-1].removeprefix("telemetry: ")[:500]
        line = re.sub(r"Choose .*--listen", "Choose another with --port", line)
        if "Serving" not in log or "Traceback" in log:  # Or it only holds the greeting.
            return f" Its log ends: {line.rstrip('.')}."
    return ""


def _roll_back(old: CollectorSetup | None, new: CollectorSetup) -> str:
    if old is None:
        _uninstall()
    elif old != new:
        with suppress(TelemetryError, OSError):
            _start(old)
            return "The earlier collector runs again."
    return ""


def _stop() -> None:
    systemd.stop()
    process.stop()


def _uninstall() -> None:
    _stop()
    systemd.restore_linger()
    with suppress(FileNotFoundError):
        shutil.rmtree(layout.node_folder())
    releases.remove_shared_files()


@contextmanager
def _fleet_lock() -> Iterator[None]:
    """Keeps other fleet commands on this node out.

    The lock is an abstract socket, which needs no file system and is freed when its holder dies.
    """
    deadline = time.monotonic() + LOCK_SECONDS
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            try:
                lock.bind(f"\0telemetry-fleet-{os.getuid()}-{socket.gethostname()}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                if time.monotonic() > deadline:
                    raise TelemetryError("another fleet command is at work. Try again.") from None
                time.sleep(0.1)
        yield
