"""Puts the kept recordings of real jobs, and a log, into one home, each under a name of its own."""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from collectors.storage.recording import RUN_FILE, json_line, run_folder
from telemetry import cli
from tests.telemetry.summary.curves import overfit, power_law
from tests.testbed import kept


def add(home, name, run_id=None):
    run_id = run_id or name
    home.joinpath("runs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as unpacked:
        [folder] = kept.unpack(name, Path(unpacked)).glob("runs/*/")
        for path in folder.glob(f"*/{RUN_FILE}"):
            path.write_bytes(json_line(json.loads(path.read_bytes()) | {"run_id": run_id}))
        return folder.rename(run_folder(home, run_id))


def add_traces(home, run_id, traces):
    with tempfile.TemporaryDirectory() as folder:
        for rank, trace in enumerate(traces):
            Path(folder, f"{rank}.json").write_text(json.dumps(trace))
        with mock.patch.dict(os.environ, TELEMETRY_HOME=str(home)):
            assert cli.main(["import", run_id, folder]) == 0


def add_log(home, run_id):
    """Imports a table of steps from a run that overfits."""
    rows = ["step,step_time,loss,val_loss,lr"]
    for step in range(10, 1001, 10):
        done = step / 1000
        rows.append(f"{step},0.5,{power_law(done)},{overfit(done)},{1e-3 * (1 - done)}")
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        print(*rows, sep="\n", file=file, flush=True)
        with mock.patch.dict(os.environ, TELEMETRY_HOME=str(home)):
            assert cli.main(["import", run_id, file.name]) == 0
