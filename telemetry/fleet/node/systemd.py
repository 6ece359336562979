"""Runs the collector as a systemd user unit, which restarts after a crash or a reboot."""

import os
import socket
import subprocess
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.recording import file_name
from telemetry.fleet.node import layout

CALL_SECONDS = 15
LINGER_FILE = "enabled-linger"
# Every node of a shared home sees every node's unit, so each has a name and a host of its own.
UNIT = """[Unit]
Description=Telemetry collector
ConditionHost={host}

[Service]
ExecStart=/bin/sh %h/{script}
Restart=always
RestartSec=10
TimeoutStopSec=10

[Install]
WantedBy=default.target
"""


def start() -> bool:
    """Installs and starts the unit.

    Returns False, leaving nothing behind, if a unit would not run or would end with the login.
    """
    if _systemctl("show-environment") is None or not _lingers():
        return False
    script = (layout.node_folder() / layout.START_FILE).relative_to(Path.home())
    unit = _unit_file()
    with suppress(OSError):
        unit.parent.mkdir(parents=True, exist_ok=True)
        layout.write_atomically(unit, UNIT.format(host=socket.gethostname(), script=script), 0o644)
    steps = (["daemon-reload"], ["enable", unit.name], ["restart", unit.name])
    if all(_systemctl(*step) is not None for step in steps):
        return True
    stop()
    restore_linger()
    return False


def has_unit() -> bool:
    return _unit_file().exists()


def stop() -> None:
    if has_unit():
        unit = _unit_file()
        _systemctl("disable", "--now", unit.name)
        (unit.parent / "default.target.wants" / unit.name).unlink(missing_ok=True)
        unit.unlink()
        _systemctl("daemon-reload")


def restore_linger() -> None:
    """Turns linger off again, if deploy turned it on."""
    if (record_file := layout.node_folder() / LINGER_FILE).exists():
        _loginctl("disable-linger")
        record_file.unlink()


def _lingers() -> bool:
    """Turns linger on if it can, and returns whether it is on."""

    def is_on() -> bool:
        return "Linger=yes" in (_loginctl("show-user", str(os.getuid()), "-p", "Linger") or "")

    if not is_on() and _loginctl("enable-linger") is not None:
        (layout.node_folder() / LINGER_FILE).touch()
    return is_on()


def _unit_file() -> Path:
    name = file_name(socket.gethostname()).replace("~", "-")
    return Path.home() / ".config/systemd/user" / f"telemetry-collector-{name}.service"


def _systemctl(*words: str) -> str | None:
    return _output("systemctl", "--user", *words)


def _loginctl(*words: str) -> str | None:
    return _output("loginctl", "--no-ask-password", *words)


def _output(*command: str) -> str | None:
    """Returns a command's output, or None if it failed."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=CALL_SECONDS,
        )
    return None
