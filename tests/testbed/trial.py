"""Runs one scenario on the cluster as a user would, and checks what telemetry says of it."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from collectors.recording import STEP_FILES
from telemetry.stores.files import RECORD, StepFile
from tests.testbed.cluster import STORE

HERE = Path(__file__).parent
PROGRAMS = Path(sys.executable).parent
RELIEF_GAIN = 1.5  # Well beyond the noise between identical runs.
CLOCK_ERROR = 0.02


@dataclass(frozen=True)
class Trial:
    home: Path
    report: dict  # Rank 0's own.
    stderr: str


def environment(folder):
    return {
        **os.environ,
        "TELEMETRY_HOME": str(folder / "home"),
        "TELEMETRY_SPOOL": str(folder / "spool"),
        "GLOO_SOCKET_IFNAME": "eth0",
        "OMP_NUM_THREADS": "1",
    }


def set_caps(cluster, folder, scenario=None):
    for host in cluster.hosts:
        cluster.cap_link(host, scenario and scenario.link_megabits)
        cluster.cap_disk(host, folder, scenario and scenario.disk_bytes_per_second)


@contextmanager
def launched(cluster, scenario, folder, wrapped=True, **changes):
    """Starts the job with torchrun on each host, and yields those processes."""
    job = {"folder": str(folder), **scenario.job, **changes}
    if job.get("disk_bytes"):
        with open(folder / "data.bin", "wb") as file:
            file.write(os.urandom(job["disk_bytes"]))
            os.fsync(file.fileno())
    wrapper = [PROGRAMS / "telemetry", "run", "--run-id", "job", "--"] if wrapped else []
    set_caps(cluster, folder, scenario)
    processes = []
    with open(folder / "stderr", "ab") as log:
        store = job.get("store_bytes") and cluster.start(STORE, [sys.executable, HERE / "store.py"])
        for number, host in enumerate(cluster.hosts):
            torchrun = [PROGRAMS / "torchrun", f"--nnodes={len(cluster.hosts)}"]
            torchrun += [f"--node-rank={number}", "--master-addr=host0"]
            command = [*wrapper, *torchrun, HERE / "train.py", json.dumps(job)]
            processes.append(cluster.start(host, command, env=environment(folder), stderr=log))
    try:
        yield processes
    finally:
        for process in filter(None, [store, *processes]):
            process.terminate()
            process.wait(60)
        set_caps(cluster, folder)


def wait_for(condition, processes, folder, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        failed = any(process.poll() for process in processes)
        assert not failed, (folder / "stderr").read_text()
        assert time.monotonic() < deadline, (folder / "stderr").read_text()
        time.sleep(0.1)


def finished(processes, folder):
    wait_for(lambda: all(process.poll() == 0 for process in processes), processes, folder)
    report = json.loads((folder / "report0.json").read_text())
    return Trial(folder / "home", report, (folder / "stderr").read_text())


def run(cluster, scenario, folder, wrapped=True, relieve=False):
    """With `relieve`, it goes on with its bottleneck lifted. Those steps are cut afterwards."""
    changes = {"relieved_steps": 8, "relief": scenario.relief} if relieve else {}
    with launched(cluster, scenario, folder, wrapped, **changes) as processes:
        if relieve:
            wait_for(lambda: len(list(folder.glob("paused*"))) == len(processes), processes, folder)
            if scenario.relief is None:
                set_caps(cluster, folder)
            (folder / "resume").touch()
        trial = finished(processes, folder)
    for path in trial.home.rglob(STEP_FILES):
        kept = len(trial.report["bound"]["ends"])
        os.truncate(path, StepFile.open(path).offset + kept * RECORD.itemsize)
    return trial


def diagnosis(home, *options):
    command = [PROGRAMS / "telemetry", "diagnose", "job", "--json", *options]
    answer = subprocess.run(
        command, env={**os.environ, "TELEMETRY_HOME": str(home)}, capture_output=True, text=True
    )
    assert answer.returncode == 0, answer.stderr
    return json.loads(answer.stdout)


def mean_step_seconds(part, skipped=1):
    ends = part["ends"][skipped - 1 :]
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def clock_error(trial, found):
    own = mean_step_seconds(trial.report["bound"], 1 + found["outside_steps"]["warmup_steps"])
    return abs(found["step_seconds"]["mean"] / own - 1)


def relief_gain(trial):
    return mean_step_seconds(trial.report["bound"]) / mean_step_seconds(trial.report["relieved"])


def wrong_answers(scenario, found):
    said = (found["verdict"], found["cause"], tuple(each["rank"] for each in found["stragglers"]))
    truth = (scenario.verdict, scenario.cause, scenario.stragglers)
    return [] if said == truth else [f"said {said}, not {truth}"]


def faults(scenario, trial, found):
    problems = wrong_answers(scenario, found)
    if found["steps"]["count"] != len(trial.report["bound"]["ends"]):
        problems.append(f"counted {found['steps']['count']} steps")
    if clock_error(trial, found) > CLOCK_ERROR:
        problems.append(f"step time is off by {clock_error(trial, found):.1%}")
    if "relieved" in trial.report and relief_gain(trial) < RELIEF_GAIN:
        problems.append(f"relief gained only {relief_gain(trial):.2f}x")
    if "telemetry: " in trial.stderr:
        problems.append(f"warned: {trial.stderr}")
    return problems
