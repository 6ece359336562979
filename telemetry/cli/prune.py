"""`telemetry prune`."""

import argparse
import time
from pathlib import Path

from collectors.storage.recording import default_home, run_folder
from telemetry.errors import TelemetryError
from telemetry.stores.cache.fingerprint import fingerprint_of
from telemetry.stores.pruning import delete, last_change, reason_to_keep, run_folders
from telemetry.stores.run_ids import run_id_in
from telemetry.text import report
from telemetry.text.units import counted, duration, size

USUAL_AGE_SECONDS = 30 * 86_400


def main(options: argparse.Namespace) -> int:
    home, rows, total = default_home(), [], 0
    folders = run_folders(home)
    if options.run_ids:
        folders = list(
            dict.fromkeys(f for each in options.run_ids for f in _named(home, folders, each))
        )
    age = options.older_than or (0 if options.run_ids else USUAL_AGE_SECONDS)
    for fingerprint in map(fingerprint_of, folders):
        name, changed = run_id_in(fingerprint.folder), last_change(fingerprint)
        if age and time.time() - changed < age:
            continue
        if reason := reason_to_keep(fingerprint):
            print(report.printable(f"Keeping {name}: {reason}."))
            continue
        if options.delete:
            delete(home, fingerprint.folder)
        total += fingerprint.size_bytes
        rows.append((name, report.when(changed), size(fingerprint.size_bytes)))
    if not rows:
        older = f" older than {counted(age // 86_400, 'day') if age >= 86_400 else duration(age)}"
        print(f"Nothing{older * bool(age)} to delete in {home}.")
        return 0
    print(report.table([("RUN", "LAST WRITTEN", "SIZE"), *rows]))
    amount = f"{counted(len(rows), 'run')}, {size(total)}"
    print(f"Deleted {amount}." if options.delete else f"Add --delete to delete {amount}.")
    return 0


def _named(home: Path, folders: list[Path], run_id: str) -> list[Path]:
    """Returns the folder of the run with this id, or else those of `RUN_ID/1` and so on."""
    if run_folder(home, run_id) in folders:
        return [run_folder(home, run_id)]
    ids = {folder: run_id_in(folder) for folder in folders}
    if found := [f for f, its in ids.items() if run_id in (its, its.rpartition("/")[0])]:
        return found
    raise TelemetryError(
        f"there is no run {run_id!r} in {home}, so nothing was deleted. An experiment cannot be "
        "taken out of a sweep that was wrapped as one."
    )
