"""`telemetry demo`."""

import argparse
import os
import shlex
import subprocess
import sys

from collectors.process import start_python
from collectors.sources.sampler import State
from collectors.storage.recording import default_home
from telemetry import demo
from telemetry.analysis import diagnose
from telemetry.cli import doctor
from telemetry.errors import TelemetryError
from telemetry.stores.recordings.store import Recordings
from telemetry.text import report
from telemetry.text.report import text_width


def main(_: argparse.Namespace) -> int:
    for state, subject, detail in doctor.folders():
        if state == State.FAILED:
            raise TelemetryError(f"cannot write the {subject}: {detail}")
    print(demo.INTRODUCTION, flush=True)
    results = []
    for number, example in enumerate(demo.EXAMPLES, 1):
        print(f"\n[{number}/{len(demo.EXAMPLES)}] {example.description}\n", flush=True)
        with demo.job_with_relay(example) as command:
            run = ("run", "--run-id", example.run_id, "--", *command)
            wrapper = start_python("telemetry", *run, stderr=subprocess.PIPE)
            said = wrapper.communicate()[1].decode(errors="replace")
        if wrapper.returncode or "telemetry: " in said:
            raise TelemetryError(f"the job {example.run_id} was not recorded:\n{said}")
        diagnosis = diagnose(Recordings(default_home()).load(example.run_id))
        print(report.render(diagnosis, text_width()), flush=True)
        results.append((f"  {example.run_id}", report.headline(diagnosis)))
    print(f"\nRecorded in {default_home()}:\n{report.table(results)}")
    print("See one again with `telemetry diagnose RUN_ID`, or all with `telemetry runs`.")
    print(f"To explore them in a browser, start the dashboard:\n  {_own_command()} dashboard")
    return 0


def _own_command() -> str:
    """Returns how this program was started, since `make demo` puts nothing on the user's PATH."""
    path = sys.argv[0]
    if os.path.basename(path) != "telemetry":
        return f"{shlex.quote(sys.executable)} -m telemetry"
    return shlex.quote(path)
