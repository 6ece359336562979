"""Finds the spool for a Python that has just started, on whichever node it was launched."""

from __future__ import annotations

import atexit
import os
import sys
import time

from . import SPOOL_VARIABLE
from .faults import log, suppress, warn
from .patience import patiently
from .place import VARIABLE, place, read_ticket_fields

JOIN_SECONDS = 20.0  # Hundreds of nodes may be loading one install over NFS.
LEAVE_SECONDS = 8.0  # Longer than an attendant takes to give up on a hung disk.
# In the spool, by the attendant's process id. The second holds what it has to tell the user.
LEAVING_FILE, LEFT_FILE = "leaving-{}", "left-{}"


def find_spool() -> str | None:
    spool = os.environ.get(SPOOL_VARIABLE, "")
    if VARIABLE not in os.environ:
        return spool or None
    fields = read_ticket_fields()
    if not fields or os.path.basename(getattr(sys, "argv", [""])[0]) == "telemetry":
        return None
    usable = spool if patiently(lambda: os.path.isdir(spool), spool) else None
    return usable if usable and fields[-1] == place() else _join() or usable


def _join() -> str | None:
    """Starts an attendant, which does for this process what a wrapper would have done."""
    import subprocess

    from .ticket import Ticket

    if (ticket := Ticket.received()) is None:
        return None
    for python in dict.fromkeys((ticket.python, sys.executable)):
        try:
            answer = subprocess.run(
                [python, "-E", "-P", ticket.entry, "attend", str(os.getpid())],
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
        attendant, _, spool = os.fsdecode(answer.stdout).partition(" ")
        if attendant.isdecimal() and os.path.isdir(spool):
            os.environ[SPOOL_VARIABLE] = spool
            os.environ[VARIABLE] = ticket._replace(place=place()).encoded()
            atexit.register(_leave, spool, int(attendant), os.getpid())
            return spool
    return None


def _leave(spool: str, attendant: int, pid: int) -> None:
    """Waits for the last copy, as Slurm kills all that a step leaves behind."""
    if os.getpid() != pid:
        return
    left, deadline = (
        os.path.join(spool, LEFT_FILE.format(attendant)),
        time.monotonic() + LEAVE_SECONDS,
    )
    with suppress(OSError, KeyboardInterrupt):
        open(os.path.join(spool, LEAVING_FILE.format(attendant)), "w").close()
        while not os.path.exists(left) and time.monotonic() < deadline:
            if not os.path.exists(f"/proc/{attendant}"):
                break
            time.sleep(0.01)
        with open(left, encoding="utf-8") as file:
            if news := file.read():
                warn(news)
