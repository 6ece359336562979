"""`telemetry run`. It imports no analysis: the verdict comes from a child process, afterwards."""

import argparse
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from collectors.launchers import naming, peers
from collectors.launchers.commands import LaunchCommand
from collectors.probe.faults import log_error, suppress, warn
from collectors.process import start_python
from collectors.storage.recording import is_run_id
from collectors.storage.spool import RunSpool
from collectors.wrapper import propagation
from collectors.wrapper.job import exit_like
from collectors.wrapper.output_capture import OWN_OUTPUT, OutputCapture
from collectors.wrapper.session import how_to_diagnose, record, report_start_failure
from telemetry.cli.run_hosts import launch_facts
from telemetry.cli.run_profile import request_profile, warn_if_no_trace
from telemetry.cli.run_stalls import stall_watcher

VERDICT_SECONDS = 30  # A large run is better diagnosed when its nodes have been given back.
STDERR = 2
LOG_READER = "telemetry.importers.live"
PREEMPTED = (-signal.SIGTERM, 128 + signal.SIGTERM)


def main(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        options.usage_error("give the job's command after --")
    if os.path.basename(command[0]) == "sbatch":
        warn("sbatch only submits the job. Put `telemetry run --` before the script's srun line.")
    line, outer = LaunchCommand.read(command, os.environ), propagation.outer_context()
    if outer and options.run_id not in (None, outer.run_id):
        outer = None
    given = outer.run_id if outer else options.run_id or _inner_run_id(command)
    run_id, home = (
        given or naming.run_id_for(line, socket.gethostname()),
        propagation.home_for(outer),
    )
    log = options.log or (OWN_OUTPUT if options.pattern else None)
    capture = OutputCapture(log, LOG_READER, options.pattern) if log else None
    watch = None if options.on_stall is None else stall_watcher(options, run_id, home)
    if options.profile:
        request_profile(options.profile)
    try:
        outcome = record(run_id, command, home, outer, capture, watch, **launch_facts(line))
    except OSError as error:
        return report_start_failure(command, error)
    if outcome.spool:
        try:
            if options.profile:
                warn_if_no_trace(outcome.spool, options.profile)
            _report_result(run_id, outcome.spool, home, outcome.status)
        except (OSError, KeyError) as error:  # Something has removed the spool's files.
            log_error(error)
            warn(how_to_diagnose(run_id))
    return exit_like(outcome.status)


def _inner_run_id(command: Sequence[str]) -> str | None:
    """Returns the id given to a `telemetry run` inside the command, so that both record one run."""
    line = "\0".join(word for word in command if word != "--verbose")
    found = re.search(r"[\0/]telemetry\0run\0--run-id[=\0]([^\0]+)", line)
    return found[1] if found and is_run_id(found[1]) else None


def _report_result(run_id: str, spool: RunSpool, home: Path, status: int) -> None:
    """Prints the verdict, or else how to get it.

    A launcher merges its tasks' output, so under one only the first task's node prints it.
    """
    jobs, own = spool.jobs(), spool.recording_folder(home)
    tasks = [job["task"] for job in jobs if "task" in job and "guest" not in job]
    if tasks and min(tasks) > 0:
        if peers.has_other_nodes(own):
            return
    else:
        # A failed task must end at once, or its launcher would not stop the others.
        if not (tasks and status) and status not in PREEMPTED:
            peers.wait_for_other_nodes(own)
        if _print_verdict(run_id, status):
            return
    warn(how_to_diagnose(run_id))


def _print_verdict(run_id: str, status: int) -> bool:
    """Runs `telemetry diagnose` in a child process. Returns whether it printed a verdict."""
    if status in PREEMPTED:
        return False  # Preempted: whoever sent that wants the node back now.
    if find_spec("pandas") is None:
        return False  # `fleet deploy` puts only the node's side here.
    with suppress(OSError):
        os.write(STDERR, b"\n")
        child = start_python("telemetry", "diagnose", "--prometheus=", "--", run_id, stdout=STDERR)
        deadline = time.monotonic() + VERDICT_SECONDS
        while time.monotonic() < deadline and not signal.sigpending() & {
            signal.SIGINT,
            signal.SIGTERM,
        }:
            with suppress(subprocess.TimeoutExpired):
                return child.wait(0.1) == 0
        child.kill()
    return False
