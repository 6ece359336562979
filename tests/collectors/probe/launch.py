"""Starts Python jobs under the probe and reads back what they recorded."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from collectors.probe.identity import LAUNCHERS
from collectors.wrapper.command import probed_environment
from telemetry.stores.recordings.step_files import StepFile
from telemetry.stores.recordings.store import Recordings
from tests.telemetry.stores.folders import write_node

JOBS = Path(__file__).with_name("jobs")


def run_python(spool, *arguments, python=sys.executable, probed=True, **variables):
    """Runs in the spool's parent folder. `variables` are added to the job's environment."""
    spool.mkdir(exist_ok=True)
    inherited = probed_environment(spool) if probed else os.environ
    launchers = {"TORCHELASTIC_RESTART_COUNT", *(name for pair in LAUNCHERS for name in pair)}
    environment = {name: value for name, value in inherited.items() if name not in launchers}
    return subprocess.run(
        [*(python if isinstance(python, list) else [python]), *map(str, arguments)],
        env={**environment, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **variables},
        cwd=spool.parent,
        capture_output=True,
        text=True,
    )


def run_source(spool, source, **options):
    script = spool.with_name("job.py")
    script.write_text(textwrap.dedent(source))
    job = run_python(spool, script, **options)
    assert job.returncode == 0, job.stderr
    return job


def step_files(spool):
    return sorted(map(StepFile.open, spool.glob("*.steps")), key=lambda file: file.rank)


@dataclass(frozen=True)
class Process:
    """One rank of one job."""

    answer: object  # What the job's function returned.
    stderr: str
    header: dict | None
    steps: pd.DataFrame | None

    @property
    def count(self):
        return 0 if self.steps is None else int(self.steps["steps"].sum())

    @property
    def steady(self):
        """Without the first step, which holds the start-up."""
        return self.steps.iloc[1:]


class Jobs:
    """Runs the jobs of one module in jobs/. Indexing by a job's name gives its ranks."""

    def __init__(self, folder, module, *names, **options):
        self._folder = folder
        host = run_python(folder / "spool", JOBS / "host.py", module, *names, **options)
        assert host.returncode == 0, host.stderr
        self.files = {file.header["pid"]: file for file in step_files(folder / "spool")}

    @property
    def pids(self):
        return {json.loads(path.read_text())["pid"] for path in self._folder.glob("*.json")}

    def __getitem__(self, name):
        ranks = [self._process(path) for path in sorted(self._folder.glob(f"{name}.*.stderr"))]
        assert ranks, f"{name} did not run"
        return ranks

    def alone(self, name):
        (process,) = self[name]
        return process

    def recorded(self, name):
        """A store in which what this job's ranks left is the run `job`."""
        home = self._folder / f"{name}.home"
        if not home.exists():
            node = write_node(home=home)
            for process in self[name]:
                steps = self.files[process.header["pid"]].path
                for path in steps.parent.glob(f"{steps.stem}.*"):
                    shutil.copy(path, node)
        return Recordings(home)

    def _process(self, path):
        stderr = path.read_text()
        assert path.with_suffix(".json").exists(), stderr
        report = json.loads(path.with_suffix(".json").read_text())
        file = self.files.get(report["pid"])
        return Process(report["answer"], stderr, file and file.header, file and file.windows())
