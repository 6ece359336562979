"""`telemetry archive`."""

import argparse

from collectors.storage.recording import default_home
from telemetry.cli.selection import chosen_run, prometheus
from telemetry.stores.archives.store import Archives
from telemetry.text import report


def main(options: argparse.Namespace) -> int:
    if options.run_id is None:
        options.usage_error("give the run's id; with --nodes, give an id to save it under")
    run, summary = chosen_run(options, [prometheus(options)])
    path, is_new = Archives(default_home()).save(run, summary)
    said = "is saved in" if is_new else "was already saved, with no less in it, in"
    print(report.printable(f"{run.run_id} {said} {path}"))
    if summary.state == "running":
        print("It is still running. Archive it again when it has ended.")
    if run.attempts > 1:
        print(f"That is attempt {run.attempt} of {run.attempts}. Save others with --attempt N.")
    return 0
