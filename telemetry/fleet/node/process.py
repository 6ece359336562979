"""Starts, finds and stops the collector's process.

Process ids get reused, so it is identified by the boot id and its start time as well.
"""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.node import layout

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
STOP_SECONDS = 10.0
STATE, START_TIME = 0, 19  # In /proc/PID/stat, after the name.
LISTENING = "0A"


def start_script(command: Sequence[str]) -> str:
    """Returns a shell script that records its own process and then runs the command.

    The script does the recording so that a restart by systemd is recorded too.
    """
    log, record_file = (
        shlex.quote(str(layout.node_folder() / name))
        for name in (layout.LOG_FILE, layout.PROCESS_FILE)
    )
    return (
        f"cd /\nexec </dev/null >>{log} 2>&1\n"
        f"cat {BOOT_ID} /proc/$$/stat >{record_file} || exit\n"
        f"exec {shlex.join(command)}\n"
    )


def start_detached() -> None:
    """Starts the collector in the background, with no tie to the SSH session."""
    script = layout.node_folder() / layout.START_FILE
    subprocess.run(
        ["/bin/sh", "-c", '/bin/sh "$0" &', script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def has_started() -> bool:
    with suppress(OSError):
        return (layout.node_folder() / layout.PROCESS_FILE).read_bytes().count(b"\n") == 2
    return False


def running() -> int | None:
    """Returns the collector's process id, or None if it is not running."""
    with suppress(OSError, ValueError, IndexError):
        boot, stat = (layout.node_folder() / layout.PROCESS_FILE).read_text().split("\n", 1)
        pid = int(stat.split()[0])
        then, now = _fields(stat), _fields(Path(f"/proc/{pid}/stat").read_text())
        same = boot == BOOT_ID.read_text().strip() and then[START_TIME] == now[START_TIME]
        if same and now[STATE] not in "ZX":
            return pid
    return None


def _fields(stat: str) -> list[str]:
    return stat.rpartition(") ")[2].split()


def listens(pid: int, port: int) -> bool:
    """Returns whether this process, and not another user's collector, listens on the port."""
    held = set()
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                held.add(os.readlink(descriptor))
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in map(str.split, Path("/proc/net", table).read_text().splitlines()):
                on_port = row[3] == LISTENING and row[1].endswith(f":{port:04X}")
                if on_port and f"socket:[{row[9]}]" in held:
                    return True
    return False


def stop() -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if pid := running():
            with suppress(ProcessLookupError):
                os.kill(pid, number)
            deadline = time.monotonic() + STOP_SECONDS
            while running() and time.monotonic() < deadline:
                time.sleep(0.02)
    if pid := running():
        raise TelemetryError(f"the collector, process {pid}, will not end. A driver may hold it.")
    (layout.node_folder() / layout.PROCESS_FILE).unlink(missing_ok=True)
