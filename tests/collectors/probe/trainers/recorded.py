"""Runs a script of this folder under the real `telemetry run`."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings

HERE = Path(__file__).parent
QUIET = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


@dataclass(frozen=True)
class Recorded:
    """A script trains one model for each case, so that the slow imports are paid for once."""

    store: Recordings
    answers: dict  # By case, in order: what the framework itself says.

    def run(self, case):
        number = list(self.answers).index(case) + 1
        return self.store.load(f"job/{number}" if len(self.answers) > 1 else "job")

    def diagnosis(self, case):
        return diagnose(self.run(case))

    def steps(self, case):
        return int(self.run(case).windows["step"].max())

    def steps_with(self, case, phase, seconds=0.0):
        """The steps after the first in which rank 0 spent more than this in a phase."""
        windows = self.run(case).windows.query("rank == 0").iloc[1:]
        return list(windows["step"][windows[phase] > seconds])

    def curves(self, case):
        return {curve.name: curve for curve in self.run(case).curves}


def answers_of(folder, *command, **variables):
    folder.mkdir(exist_ok=True)
    job = subprocess.run(
        [sys.executable, *map(str, command)],
        env={**os.environ, **QUIET, **variables},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert job.returncode == 0, job.stderr
    assert "telemetry: " not in job.stderr, job.stderr
    return json.loads((folder / "answers.json").read_text())


def record(folder, *command, **variables):
    wrapper = ("-m", "telemetry", "run", "--run-id", "job", "--", sys.executable)
    folders = {"TELEMETRY_HOME": str(folder / "home"), "TELEMETRY_SPOOL": str(folder / "spool")}
    answers = answers_of(folder, *wrapper, *command, **folders, **variables)
    store = Recordings(folder / "home")
    assert max(store.summary("job").experiments, 1) == len(answers)
    return Recorded(store, answers)


def sizes_on_disk(checkpoint):
    return tuple((path, os.path.getsize(path)) for path, _ in checkpoint.files)
