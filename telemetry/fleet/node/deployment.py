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
from telemetry.fleet.node.records import Deployed, Serving
from telemetry.settings import Settings

START_SECONDS = 30.0
LOCK_SECONDS = 30.0
FILES = ("tls_cert", "tls_key", "password_file", "token_file")


@dataclass(frozen=True, repr=False)  # It holds secrets.
class Setup:
    """All that a collector is started from."""

    python: str
    release: str
    ipv6: bool
    port: int
    access: dict[str, str]  # `user`, and the contents of each of FILES that is used.

    @classmethod
    def saved(cls) -> "Setup | None":
        with suppress(FileNotFoundError, TypeError, ValueError):
            return cls(**json.loads((layout.node_folder() / layout.SETUP_FILE).read_bytes()))
        return None

    def flags(self) -> dict[str, str]:
        """The collector's own. Secrets go by the name of their file."""
        values = {
            key: str(layout.node_folder() / key) if key in FILES else value
            for key, value in self.access.items()
        }
        return {"listen": f"{'[::]' if self.ipv6 else '0.0.0.0'}:{self.port}", **values}


def deploy(release: str, port: int | None, default_port: int, access: dict[str, str]) -> Deployed:
    """What is not given stays as it was, so that an upgrade never drops a password."""
    with _alone():
        old = Setup.saved()
        merged = {**(old.access if old else {}), **access}
        new = Setup(
            python=sys.executable,
            release=release,
            ipv6=_came_over_ipv6(),
            port=port or (old.port if old else default_port),
            access={key: value for key, value in merged.items() if value},
        )
        command = str(releases.offer_command())
        if new == old:
            with suppress(TelemetryError):
                return Deployed("unchanged", command, _check(new))
        try:
            serving = _start(new)
        except (TelemetryError, OSError) as error:
            raise TelemetryError(f"{error} {_go_back(old, new)}".strip()) from None
        if old is None:
            return Deployed("deployed", command, serving)
        return Deployed("restarted" if old.release == release else "upgraded", command, serving)


def status() -> Serving:
    if (setup := Setup.saved()) is None:
        raise TelemetryError("no collector is deployed. Run telemetry fleet deploy.")
    try:
        return _check(setup)
    except TelemetryError as error:
        raise TelemetryError(f"{error} Deploy again to restart it.") from None


def remove() -> bool:
    """Whether there was anything to remove."""
    with _alone():
        found = layout.node_folder().exists()
        _take_away()
    return found


def _came_over_ipv6() -> bool:
    """Prometheus is given the name that SSH used, so it needs the same kind of address."""
    return ":" in os.environ.get("SSH_CONNECTION", "")


def _start(setup: Setup) -> Serving:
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
        layout.write_whole(folder / name, text)
    if not systemd.start():
        process.start_detached()
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        started, pid = process.has_started(), process.running()
        if process.listens(pid, setup.port) if pid else started:
            break
        time.sleep(0.05)
    return _check(setup)


def _check(setup: Setup) -> Serving:
    pid = process.running()
    if pid is None or not process.listens(pid, setup.port):
        state = "is not running" if pid is None else f"does not listen on port {setup.port}"
        raise TelemetryError(f"the collector {state}.{_last_words()}")
    flags: dict[str, Any] = {f"collect.{key}": value for key, value in setup.flags().items()}
    loopback = "::1" if setup.ipv6 else "127.0.0.1"
    return health.ask(Settings.load(flags), loopback, setup.port, systemd.has_unit())


def _last_words() -> str:
    with suppress(OSError, IndexError):
        log = (layout.node_folder() / layout.LOG_FILE).read_text(errors="replace")
        line = log.strip().splitlines()[-1].removeprefix("telemetry: ")[:500]
        line = re.sub(r"Choose .*--listen", "Choose another with --port", line)
        if "Serving" not in log or "Traceback" in log:  # Or it only holds the greeting.
            return f" Its log ends: {line.rstrip('.')}."
    return ""


def _go_back(old: Setup | None, new: Setup) -> str:
    if old is None:
        _take_away()
    elif old != new:
        with suppress(TelemetryError, OSError):
            _start(old)
            return "The earlier collector runs again."
    return ""


def _stop() -> None:
    systemd.stop()
    process.stop()


def _take_away() -> None:
    _stop()
    systemd.restore_linger()
    with suppress(FileNotFoundError):
        shutil.rmtree(layout.node_folder())
    releases.sweep()


@contextmanager
def _alone() -> Iterator[None]:
    """An abstract socket is a lock that needs no file system, and that ends with its holder."""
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
