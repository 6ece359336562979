"""Finds the spool for a Python that has just started, on whichever node it was launched."""

from __future__ import annotations

import atexit
import os
import sys
import time

from . import SPOOL_VARIABLE
from .faults import log, silence_warnings, suppress, warn
from .location import (
    AT_FIRST_STEP,
    CONTEXT_VARIABLE,
    IN_CONTAINER,
    current_location,
    read_context_fields,
    slurm_job,
)
from .timeouts import call_with_timeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    # Makes a spool at a rank's first step, given the header of its steps file.
    LateSpool = Callable[[dict[str, Any]], str]

JOB_VARIABLE = "TELEMETRY_JOB_SPOOL"  # The spool's root, from the task prolog.
# Slurm passes on variables with its prefix even under --export=NONE.
OPT_OUT_VARIABLE, OPTED_OUT = "SLURM_TELEMETRY", ("off", "0", "no", "false")
JOIN_SECONDS = 20.0  # Hundreds of nodes may be loading one install over NFS.
LEAVE_SECONDS = 8.0  # Longer than a sidecar takes to give up on a hung disk.
# Spool files, named by the sidecar's pid. The second holds its messages for the user.
LEAVING_FILE, LEFT_FILE = "leaving-{}", "left-{}"


def find_spool() -> str | LateSpool | None:
    """Returns the spool to write to, after joining this node to the run if that is needed.

    Returns a function instead if the spool is to be made only for a process that takes a step.
    """
    return _spool_of_wrapper() or _spool_of_job()


def _spool_of_wrapper() -> str | LateSpool | None:
    spool = os.environ.get(SPOOL_VARIABLE, "")
    if CONTEXT_VARIABLE not in os.environ:
        return spool or None
    fields = read_context_fields()
    if not fields or os.path.basename(getattr(sys, "argv", [""])[0]) == "telemetry":
        return None
    if fields[-1] == AT_FIRST_STEP:
        return _join_at_first_step
    if fields[-1] == IN_CONTAINER:
        return _join() or _without_recorder()
    usable = spool if call_with_timeout(lambda: os.path.isdir(spool), spool) else None
    return usable if usable and fields[-1] == current_location() else _join() or usable


def _spool_of_job() -> LateSpool | None:
    """Returns what makes the spool of a job that the task prolog has put the probe in."""
    root, at_start = os.environ.get(JOB_VARIABLE), dict(os.environ)
    if not root or not slurm_job(at_start) or at_start.get(OPT_OUT_VARIABLE) in OPTED_OUT:
        return None
    silence_warnings()
    starts = [time.time()]
    os.register_at_fork(after_in_child=lambda: starts.append(time.time()))

    def make(rank: dict[str, Any]) -> str:
        from .job_spool import open_job_spool, run_id_for

        # Some jobs delete Slurm's variables, to keep a framework from acting on them.
        run_id, is_alone = run_id_for(rank, {**at_start, **os.environ}), rank["world_size"] == 1
        return str(
            call_with_timeout(lambda: open_job_spool(root, run_id, is_alone, starts[-1]), root)
        )

    return make


def _join_at_first_step(_: dict[str, Any]) -> str:
    if spool := _join():
        return spool
    raise OSError(f"no recorder could be started on {os.uname().nodename}")


def _without_recorder() -> str | LateSpool | None:
    from .direct_recording import find_wrappers_spool, open_recording
    from .run_context import RunContext

    if (context := RunContext.from_environment()) is None:
        return None
    started = time.time()

    def make(_: dict[str, Any]) -> str:
        if os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0":
            warn(
                f"{os.uname().nodename} records steps and no counters, as no Python in its "
                "container can run the recorder. Use an image with Python 3.11 or later."
            )
        return str(call_with_timeout(lambda: open_recording(context, started), context.home))

    found = call_with_timeout(lambda: find_wrappers_spool(context), context.spool_root)
    return found or make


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
