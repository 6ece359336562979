"""`telemetry runs`."""

import argparse
import sys
import time
from collections import defaultdict

from telemetry import report
from telemetry.cli.selection import stores
from telemetry.errors import TelemetryError
from telemetry.stores.choice import fullest, own_name
from telemetry.units import duration

HEADINGS = ("RUN", "STARTED", "LENGTH", "NODES", "STEPS", "ATTEMPTS", "STATE", "OWNER", "FROM")


def main(options: argparse.Namespace) -> int:
    among, problems, status = stores(options), list[str](), 0
    copies = defaultdict(list)
    for store in among:
        try:
            for run in store.summaries(problems):
                copies[run.run_id, run.owner or own_name()].append((store, run))
        except TelemetryError as error:
            problems.append(str(error))
            status = 1
    rows = [
        (
            run.run_id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
            duration(run.seconds),
            f"{run.nodes:,}",
            f"{run.steps:,}",
            str(run.attempts),
            run.state,
            run.owner or "-",
            store.kind,
        )
        for store, run in sorted(map(fullest, copies.values()), key=lambda p: -p[1].started)
        if run.started + run.seconds >= (options.start or 0)
    ]
    for problem in problems:
        print(f"telemetry: {problem}", file=sys.stderr)
    if rows:
        shown = None if any(row[-1] != "recording" for row in rows) else -2
        print(report.table([row[:shown] for row in (HEADINGS, *rows)]))
    elif not status:
        place = " or ".join(dict.fromkeys(store.place for store in among))
        print(f"No runs in {place} yet. Record one with `telemetry run -- COMMAND`.")
    return status
