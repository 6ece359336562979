"""Runs one scenario on the cluster as a user would, and checks what telemetry says of it."""

import json
import os
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from collectors.storage.recording import COUNTER_FILES, JOB_FILES, STEP_FILES, json_line
from telemetry.stores.recordings.step_files import RECORD, StepFile
from tests.commands import TELEMETRY, diagnosed
from tests.testbed import troubles
from tests.testbed.cluster import STORE
from tests.testbed.scenarios import ANY

HERE = Path(__file__).parent
RELIEF_GAIN = 1.25  # Beyond the noise. A link that compute had hidden soon limits the gain.
CLOCK_ERROR = 0.02
HANG_SECONDS = 25


@dataclass(frozen=True)
class Trial:
    home: Path
    report: list  # Rank 0's own, for each stage.
    stderr: str


def set_caps(cluster, folder, scenario=None):
    cluster.cap_sending(STORE, scenario and scenario.store_megabits)
    for host in cluster.hosts:
        cluster.cap_link(host, scenario and scenario.link_megabits)
        cluster.cap_disk(host, folder, scenario and scenario.disk_bytes_per_second)


def _command(scenario, job, number, size):
    script = HERE / ("train_numpy.py" if job.get("sync") == "numpy" else "train.py")
    if scenario.torchrun:
        launcher = [TELEMETRY.with_name("torchrun"), f"--nnodes={size}", f"--node-rank={number}"]
        launcher += ["--master-addr=host0", f"--max-restarts={int('crash_at_step' in job)}"]
    else:
        launcher = ["env", f"RANK={number}", f"WORLD_SIZE={size}", "MASTER_PORT=29500"]
        launcher += [f"MASTER_ADDR={'host0' if size > 1 else '127.0.0.1'}", sys.executable]
    return [*launcher, script, json.dumps(job)]


def write_data(job, folder):
    if job.get("disk_bytes"):
        with open(folder / "data.bin", "wb") as file:
            file.write(os.urandom(job["disk_bytes"]))
            os.fsync(file.fileno())


@contextmanager
def launched(cluster, scenario, folder, wrapped=True, run_id="job", spool=None, **changes):
    """Starts the job on each host, and yields those processes."""
    job = {"folder": str(folder), **scenario.job, **changes}
    folder.mkdir(exist_ok=True)
    write_data(job, folder)
    wrapper = [TELEMETRY, "run", "--run-id", run_id, "--"] if wrapped else []
    environment = {
        **os.environ,
        "TELEMETRY_HOME": str(folder / "home"),
        "TELEMETRY_SPOOL": str(spool or folder / "spool"),
        "GLOO_SOCKET_IFNAME": "eth0",
        "OMP_NUM_THREADS": "1",
    }
    set_caps(cluster, folder, scenario)
    with ExitStack() as stack, open(folder / "stderr", "ab") as log:
        stack.callback(set_caps, cluster, folder)
        if job.get("store_bytes"):
            stack.enter_context(troubles.store(cluster))
        if scenario.trouble:
            stack.enter_context(scenario.trouble(cluster))
        processes = []
        for number, host in enumerate(cluster.hosts):
            command = [*wrapper, *_command(scenario, job, number, len(cluster.hosts))]
            processes.append(cluster.start(host, command, env=environment, stderr=log))
            stack.callback(processes[-1].wait, 60)
        for process in processes:
            stack.callback(process.terminate)
        yield processes


def wait_for(condition, processes, folder, seconds=280):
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


def run(cluster, scenario, folder, later=(), **options):
    """Runs a scenario to its end, and returns the `Trial`.

    `later` holds stages that follow, as (changes to the job, a scenario with the caps for it).
    They are cut from the recording, so the product never sees them.
    """
    stages = [changes for changes, _ in later]
    with launched(cluster, scenario, folder, later=stages, **options) as processes:
        if "hang_at_step" in scenario.job:
            wait_for(lambda: any(map(Path.read_bytes, folder.rglob("*.pause"))), processes, folder)
            time.sleep(HANG_SECONDS)
            return Trial(folder / "home", [], "")
        for number, (_, caps) in enumerate(later, 1):
            wait_for_pause(number, len(processes), processes, folder)
            set_caps(cluster, folder, caps)
            (folder / f"resume{number}").touch()
        trial = finished(processes, folder)
    for node in trial.home.glob("runs/*/*/") if later else ():
        cut(node, lambda records: records["steps"].cumsum() <= len(trial.report[0]["ends"]))
    return trial


def wait_for_pause(number, ranks, processes, folder):
    wait_for(lambda: len(list(folder.glob(f"paused{number}-*"))) == ranks, processes, folder)


def cut(node, are_kept, end=None):
    """Ends a node's recording with the records that `are_kept` picks, and at `end` if given."""
    ends = []
    for file in map(StepFile.open, node.glob(STEP_FILES)):
        records = file.records(slice(None))
        kept = records[are_kept(records)]
        os.truncate(file.path, file.offset + len(kept) * RECORD.itemsize)
        ends += kept["end"].tolist()
    end = end or max(ends)
    for path in node.glob(COUNTER_FILES):
        lines = map(json.loads, path.read_bytes().splitlines())
        path.write_bytes(
            b"".join(json_line(x) for x in lines if isinstance(x, dict) or x[0] <= end)
        )
    for path in node.glob(JOB_FILES):
        lines = map(json.loads, path.read_bytes().splitlines())
        path.write_bytes(
            b"".join(json_line(x | {"ended": end} if "ended" in x else x) for x in lines)
        )


def relief(scenario):
    return [({"steps": 8, **(scenario.relief or {})}, scenario if scenario.relief else None)]


def diagnosis(home, *options, run_id="job"):
    return diagnosed(run_id, *options, env={**os.environ, "TELEMETRY_HOME": str(home)})


def mean_step_seconds(stage, skipped=1):
    ends = stage["ends"][skipped - 1 :]
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def clock_error(trial, found):
    own = mean_step_seconds(trial.report[0], 1 + found["outside_steps"]["warmup_steps"])
    return abs(found["step_seconds"]["mean"] / own - 1)


def relief_gain(trial):
    return mean_step_seconds(trial.report[0]) / mean_step_seconds(trial.report[1])


def wrong_answers(scenario, found):
    said = {
        "verdict": found["verdict"],
        "cause": found["cause"],
        "stragglers": tuple(each["rank"] for each in found["stragglers"]),
        "segments": tuple(each["verdict"] for each in found["segments"]),
    }
    wrong = [
        f"said {name} {answer}, not {getattr(scenario, name)}"
        for name, answer in said.items()
        if getattr(scenario, name) not in (answer, ANY)
    ]
    text = " ".join(found["evidence"] + found["advice"])
    return wrong + [f"did not say {words!r}" for words in scenario.says if words not in text]


def faults(scenario, trial, found):
    problems = wrong_answers(scenario, found)
    if trial.report and found["steps"]["count"] != len(trial.report[0]["ends"]):
        problems.append(f"counted {found['steps']['count']} steps")
    if trial.report and clock_error(trial, found) > CLOCK_ERROR:
        problems.append(f"step time is off by {clock_error(trial, found):.1%}")
    if len(trial.report) > 1 and relief_gain(trial) < RELIEF_GAIN:
        problems.append(f"relief gained only {relief_gain(trial):.2f}x")
    if "telemetry: " in trial.stderr:
        problems.append(f"warned: {trial.stderr}")
    return problems
