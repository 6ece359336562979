"""`compare` on real PyTorch runs, and the recipe for a gate as the manual gives it."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.commands import TELEMETRY, telemetry

MANUAL = Path(__file__).parents[3] / "docs/compare.md"
SECRET = "hunter2hunter2"
MARKED_LOOP = """
import telemetry, time
for _ in range(20):
    with telemetry.phase("data"):
        time.sleep(0.001)
    with telemetry.phase("compute"):
        time.sleep(0.03)
    telemetry.step()
"""
RUNS = {
    "accumulated": ("--accumulate=4",),
    "larger": ("--batch-size", 64, "--hf-token", SECRET),
    "evaluating": ("--evaluate-ms", 400),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The options that run a command beside the recordings of all RUNS."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copy(Path(__file__).with_name("train.py"), folder)
    variables = {"TELEMETRY_HOME": f"{folder}/home", "TELEMETRY_SPOOL": str(folder)}
    options = {"cwd": folder, "env": os.environ | variables}

    def record(name, *arguments, **more):
        own = options | {"env": options["env"] | more}
        answer = telemetry(
            "run", "--run-id", name, "--", sys.executable, "train.py", *arguments, **own
        )
        assert answer.returncode == 0, answer.stderr

    with ThreadPoolExecutor() as pool:
        larger = {"NCCL_ALGO": "Tree", "NCCL_API_KEY": SECRET, "MY_PASSWORD": SECRET}
        jobs = [
            pool.submit(record, name, *words, **(larger if name == "larger" else {}))
            for name, words in {"plain": (), **RUNS}.items()
        ]
    for job in jobs:
        job.result()
    return options


def compared(project, *words):
    answer = telemetry("compare", *words, "--json", **project)
    assert answer.returncode == 0, answer.stderr
    return json.loads(answer.stdout)


@pytest.mark.parametrize(("name", "samples"), [("accumulated", 32), ("larger", 64)])
def test_longer_step_that_holds_more_samples_is_faster(project, name, samples):
    found = compared(project, "plain", name)
    assert found["speed"]["unit"] == "samples"
    steps = [found[run]["step_seconds"]["mean"] for run in "ab"]
    assert found["speed"]["speedup"] == pytest.approx(samples / 8 * steps[0] / steps[1], rel=0.05)
    assert found["step_change_seconds"] > 0
    assert "× faster than plain" in telemetry("compare", "plain", name, **project).stdout


def test_cutting_evaluation_is_a_gain_with_its_name(project):
    speed = compared(project, "evaluating", "plain")["speed"]
    assert (speed["exceeds_noise"], speed["cause"]) == (True, "evaluation")
    assert speed["change_seconds"]["evaluation"] == pytest.approx(-0.1, rel=0.2)


def test_what_differs_is_shown_and_no_secret_is(project):
    answer = telemetry("compare", "plain", "larger", "--json", **project).stdout
    changes = {each["name"]: (each["a"], each["b"]) for each in json.loads(answer)["settings"]}
    assert changes == {
        "samples in a step": ("8", "64"),
        "--batch-size": (None, "64"),
        "--hf-token": (None, "***"),
        "NCCL_ALGO": (None, "Tree"),
    }
    notes = "".join(path.read_text() for path in project["cwd"].rglob("*.notes"))
    assert '"torch"' in notes
    assert SECRET not in answer + notes


@pytest.mark.skipif(not shutil.which("git"), reason="this needs git")
def test_recipe_fails_a_slower_commit_and_writes_why(tmp_path):
    (tmp_path / "train.py").write_text(MARKED_LOOP)
    path = f"{TELEMETRY.parent}:{os.environ['PATH']}"
    project = {"cwd": tmp_path, "env": os.environ | {"PATH": path}}
    recipe = re.search(r"## A gate in CI.*?```sh\n(.*?)```", MANUAL.read_text(), re.S)[1]
    commits = """
        git init -q -b main && git config user.name t && git config user.email t@example.org
        git add train.py && git commit -qm base && git update-ref refs/remotes/origin/main HEAD
        sed -i 's/0.001/0.06/' train.py && git commit -qam slower
    """
    subprocess.run(["sh", "-ec", commits], check=True, **project)
    answer = subprocess.run(["sh", "-ec", recipe], capture_output=True, text=True, **project)
    assert answer.returncode == 3, answer.stderr
    written = (project["cwd"] / "speed.md").read_text()
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True, **project)[:12]
    assert written.startswith("**FAILED: the same work takes")
    assert re.search(rf"\| commit \| \w{{12}} \| {head} \|", written)
    assert "I/O accounts for it" in written
