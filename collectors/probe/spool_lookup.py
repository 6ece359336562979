"""Finds the spool for a Python that has just started, on whichever node it was launched."""

from __future__ import annotations

import atexit
import os
import sys
import time

from . import SPOOL_VARIABLE
from .faults import log, suppress, warn
from .location import CONTEXT_VARIABLE, current_location, read_context_fields
from .timeouts import call_with_timeout

JOIN_SECONDS = 20.0  # Hundreds of nodes may be loading one install over NFS.
LEAVE_SECONDS = 8.0  # Longer than a sidecar takes to give up on a hung disk.
# Spool files, named by the sidecar's pid. The second holds its messages for the user.
LEAVING_FILE, LEFT_FILE = "leaving-{}", "left-{}"


def find_spool() -> str | None:
    """Returns the spool to write to, after joining this node to the run if that is needed."""
    spool = os.environ.get(SPOOL_VARIABLE, "")
    if CONTEXT_VARIABLE not in os.environ:
        return spool or None
    fields = read_context_fields()
    if not fields or os.path.basename(getattr(sys, "argv", [""])[0]) == "telemetry":
        return None
    usable = spool if call_with_timeout(lambda: os.path.isdir(spool), spool) else None
    return usable if usable and fields[-1] == current_location() else _join() or usable


def _join() -> str | None:
    """Starts a sidecar that does a wrapper's work for this process, and returns its spool."""
    import subprocess

    from .run_context import RunContext

    if (context := RunContext.from_environment()) is None:
        return None
    for python in dict.fromkeys((context.python, sys.executable)):
        try:
            answer = subprocess.run(
                [python, "-E", context.entry, "attend", str(os.getpid())],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=JOIN_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            log(f"{python} could not join this node to the run: {error}")
            if isinstance(error, OSError):
                continue
            break
        sidecar, _, spool = os.fsdecode(answer.stdout).partition(" ")
        if sidecar.isdecimal() and os.path.isdir(spool):
            os.environ[SPOOL_VARIABLE] = spool
            os.environ[CONTEXT_VARIABLE] = context._replace(location=current_location()).encoded()
            atexit.register(_leave, spool, int(sidecar), os.getpid())
            return spool
    return None


def _leave(spool: str, sidecar: int, pid: int) -> None:
    """Waits for the sidecar's last copy, as Slurm kills all that a step leaves behind."""
    if os.getpid() != pid:
        return
    left, deadline = (
        os.path.join(spool, LEFT_FILE.format(sidecar)),
        time.monotonic() + LEAVE_SECONDS,
    )
    with suppress(OSError, KeyboardInterrupt):
        open(os.path.join(spool, LEAVING_FILE.format(sidecar)), "w").close()
        while not os.path.exists(left) and time.monotonic() < deadline:
            if not os.path.exists(f"/proc/{sidecar}"):
                break
            time.sleep(0.01)
        with open(left, encoding="utf-8") as file:
            if messages := file.read():
                warn(messages)
