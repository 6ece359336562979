"""Puts recordings that are kept outside the testbed's folder into a home."""

import tempfile
from pathlib import Path

from collectors.storage.recording import run_folder
from tests.testbed import kept

# From `telemetry demo`, without its stacks and notes.
DEMO_NETWORK = Path(__file__).with_name("recordings"), "demo-network"
FOUR_SIMULATED_GPUS = Path(__file__).parents[1] / "accuracy/recorded", "gpu-2008"


def add(home, recording, run_id):
    """The folder's name overrules the id in the run's files."""
    home.joinpath("runs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as unpacked:
        [folder] = kept.unpack(recording[1], Path(unpacked), recording[0]).glob("**/runs/*/")
        folder.rename(run_folder(home, run_id))
