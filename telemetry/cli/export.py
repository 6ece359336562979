"""`telemetry export`."""

import argparse
import importlib
import sys
from pathlib import Path
from types import ModuleType

from telemetry import tables
from telemetry.cli.selection import chosen_single_run, stores
from telemetry.errors import TelemetryError
from telemetry.exports import to_csv
from telemetry.exports.tracked import Tracked
from telemetry.models.run import Run
from telemetry.text.report import printable


def main(options: argparse.Namespace) -> int:
    if options.table and options.to != "csv":
        options.usage_error("--table goes with --to csv")
    if options.to == "tensorboard" and not options.output:
        options.usage_error("give TensorBoard's folder with --output")
    if options.to in ("mlflow", "wandb") and options.output:
        options.usage_error(f"{options.to.upper()}_ variables choose where that goes, not --output")
    if options.to == "csv":
        _write_csv(chosen_single_run(options, stores(options)), options.table, options.output)
        return 0
    tracker = _tracker(options.to)
    run = Tracked.of(chosen_single_run(options, stores(options)))
    try:
        place = tracker.write(run, Path(options.output)) if options.output else tracker.write(run)
    except Exception as error:  # Each library has errors of its own, for its server and its login.
        raise TelemetryError(printable(f"{options.to} did not take the run: {error}")) from None
    print(printable(f"Exported {run.run_id} to {place}."), file=sys.stderr)
    return 0


def _tracker(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"telemetry.exports.to_{name}")
    except ImportError as error:
        raise TelemetryError(
            f"cannot load {name}: {error}. Install this tool again from its clone, as '.[{name}]'."
        ) from None


def _write_csv(run: Run, name: str | None, output: str | None) -> None:
    table = tables.counters_table(run) if name == "counters" else tables.steps_table(run)
    if table.empty:
        hint = "" if name == "counters" else " Try --table counters."
        raise TelemetryError(f"{printable(run.run_id)} has no {name or 'steps'}.{hint}")
    if output in (None, "-"):
        to_csv.write(table, sys.stdout)
        return
    # With the byte order mark, Excel reads it as UTF-8.
    with open(str(output), "w", encoding="utf-8-sig", errors="replace", newline="") as file:
        to_csv.write(table, file)
