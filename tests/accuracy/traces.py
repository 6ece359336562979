"""Scores the trace reader and the live path on real traces: `make accuracy-traces ARGS=FOLDER`.

The folder holds gzipped traces, one job to a subfolder, and an expected.json that gives each
file's `steady_ms`. Subfolders named workers0 and workers4 are one job, before and after.
"""

import gzip
import json
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

from telemetry.analysis import diagnose
from telemetry.cli import main as telemetry
from telemetry.models.changes import scenario
from telemetry.stores.imports.store import Imports
from telemetry.text.report import outcome
from telemetry.text.units import duration
from telemetry.traces.reader import read_trace
from tests.accuracy.live_view import as_recorded

FIGURES = {
    "step": "seconds",
    "compute": "compute",
    "exposed_nccl": "exposed",
    "copy": "copy",
    "idle": "idle",
    "idle_loader": "idle_in_loader",
}
TOLERANCE = 0.03


def largest_error(path, expected):
    """Returns the largest difference in any figure, as a share of the step."""
    with gzip.open(path) as file:
        trace = read_trace(file, path.name)
    errors = (abs(1e3 * trace.mean(ours) - expected[key]) for key, ours in FIGURES.items())
    return max(errors) / expected["step"]


def imported(paths):
    with tempfile.TemporaryDirectory() as home, patch.dict("os.environ", TELEMETRY_HOME=home):
        with redirect_stdout(None):
            assert telemetry(["import", "job", *map(str, paths)]) == 0
        return Imports(Path(home)).load("job")


def describe(found):
    shares = "/".join(f"{found.shares.of(key):.0%}" for key in ("compute", "network", "io"))
    return f"{found.verdict}{f' ({found.cause})' if found.cause else ''} {shares}"


def main(folder):
    expected = json.loads((folder / "expected.json").read_text())
    runs, misses = {}, []
    print("| job | largest error | from the traces | live path |\n|---|---|---|---|")
    for job, files in groupby(sorted(expected), key=lambda name: Path(name).parent):
        files = list(files)
        paths = [folder / name for name in files]
        error = max(largest_error(folder / name, expected[name]["steady_ms"]) for name in files)
        runs[job] = imported(paths)
        traced, live = diagnose(runs[job]), diagnose(as_recorded(paths))
        print(f"| {job} | {error:.1%} | {describe(traced)} | {describe(live)} |")
        misses += [f"{job}: breakdown"] * (error > TOLERANCE)
        misses += [f"{job}: verdict"] * (traced.verdict != live.verdict)
    for job in (job for job in runs if job.name == "workers0"):
        (found,) = diagnose(runs[job], [scenario("workers=4")]).what_if
        truth = diagnose(runs[job.with_name("workers4")]).step_seconds.mean
        print(f"{job}: {outcome(found)}; with workers it took {duration(truth)}")
        misses += [f"{job}: prediction"] * (not found.low <= truth <= found.high)
    print("MISSED: " + ", ".join(misses) if misses else "All met.")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
