"""Puts the kept recordings of real jobs into one home, each under a name of its own."""

import json
import tempfile
from pathlib import Path

from collectors.recording import RUN_FILE, json_line, run_folder
from tests.testbed import kept


def add(home, name, run_id=None):
    run_id = run_id or name
    home.joinpath("runs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as unpacked:
        [folder] = kept.unpack(name, Path(unpacked)).glob("runs/*/")
        for path in folder.glob(f"*/{RUN_FILE}"):
            path.write_bytes(json_line(json.loads(path.read_bytes()) | {"run_id": run_id}))
        return folder.rename(run_folder(home, run_id))
