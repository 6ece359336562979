"""`telemetry run`. It imports no analysis: the verdict comes from a child process, afterwards."""

import argparse
import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from importlib.util import find_spec

from collectors.job import end_like
from collectors.probe.faults import warn
from collectors.recording import default_home
from collectors.wrapper import record, start_python

VERDICT_SECONDS = 30  # A large run is better diagnosed when its nodes have been given back.
STDERR = 2
CANNOT_EXECUTE, NOT_FOUND = 126, 127  # As a shell has them.


def main(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        options.usage_error("give the job's command after --")
    run_id = options.run_id or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    try:
        outcome = record(run_id, command, default_home())
    except OSError as error:
        hint = " Put `env` before NAME=VALUE." if "=" in command[0] else ""
        warn(f"cannot run {command[0]!r}: {error.strerror}.{hint}")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE
    if outcome.recorded and not _print_verdict(run_id, outcome.status):
        words = ["--", run_id] if run_id.startswith("-") else [run_id]
        warn(f"for the verdict, run: telemetry diagnose {shlex.join(words)}")
    return end_like(outcome.status)


def _print_verdict(run_id: str, status: int) -> bool:
    if status in (-signal.SIGTERM, 128 + signal.SIGTERM):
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
