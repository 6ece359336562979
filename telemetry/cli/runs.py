"""`telemetry runs`."""

import argparse
import sys
import time

from collectors.recording import default_home
from telemetry import report
from telemetry.stores.recordings import Recordings
from telemetry.units import duration

HEADINGS = ("RUN", "STARTED", "LENGTH", "NODES", "STEPS", "ATTEMPTS", "STATE")


def main(_: argparse.Namespace) -> int:
    problems: list[str] = []
    rows = [
        (
            run.run_id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
            duration(run.seconds),
            f"{run.nodes:,}",
            f"{run.steps:,}",
            str(run.attempts),
            run.state,
        )
        for run in Recordings(default_home()).summaries(problems)
    ]
    for problem in problems:
        print(f"telemetry: {problem}", file=sys.stderr)
    if rows:
        print(report.table([HEADINGS, *rows]))
    else:
        print(f"No runs in {default_home()} yet. Record one with `telemetry run -- COMMAND`.")
    return 0
