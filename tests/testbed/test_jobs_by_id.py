"""Two users' unwrapped jobs on one node, under real Slurm and with a real Prometheus.

Slurm is told of two GPUs that do not exist, so the jobs that run here ask for none.
"""

import json
import os
import shlex
import sys

import pytest

from tests.commands import eventually
from tests.testbed import slurm, sshd
from tests.testbed.operated_site import NODE, operated_site

SECONDS = 14
COMPUTES = f"""
import time
end = time.time() + {SECONDS}
while time.time() < end:
    sum(range(10_000))
"""
READS = f"""
import mmap, os, sys, time
file, block = os.open(sys.argv[1], os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 1 << 20)
end = time.time() + {SECONDS}
while time.time() < end:
    os.preadv(file, [block], 0)
"""
TAKES_STEPS = """
import telemetry, time
for _ in range(40):
    with telemetry.phase("data"):
        time.sleep(0.15)
    telemetry.step()
"""


def python(code, *arguments):
    return shlex.join([sys.executable, "-c", code, *map(str, arguments)])


@pytest.fixture(scope="module")
def site(cluster):
    if reason := slurm.why_not():
        pytest.skip(reason)
    with operated_site(cluster, gpus=2) as site:
        yield site


@pytest.fixture(scope="module")
def jobs(site, cluster, disk):
    disk.chmod(0o755)
    (data := disk / "data").write_bytes(os.urandom(1 << 20))
    data.chmod(0o644)
    os.sync()
    cluster.cap_disk(NODE, disk, 8e6)
    ids = {
        "computes": site.submit(python(COMPUTES), "--account=vision", "--cpus-per-task=2"),
        "reads": site.submit(python(READS, data), "--account=speech", user=sshd.OTHER_USER),
        "idle": site.submit(f"sleep {SECONDS}; exit 3", "--gres=gpu:2", "--array=7"),
    }
    ids["idle"] += "_7"
    eventually(lambda: [site.states().get(ids["reads"])] == ["running"])
    ids["while running"] = site.diagnosis(ids["reads"])
    site.run("sleep", str(SECONDS - 4))  # Asking meanwhile would take the jobs' core.
    eventually(lambda: len(s := site.states()) == 3 and "running" not in s.values(), 60)
    cluster.cap_disk(NODE, disk, None)
    return ids


def test_each_job_on_a_shared_node_gets_its_own_verdict(site, jobs):
    computes, reads = site.diagnosis(jobs["computes"]), site.diagnosis(jobs["reads"])
    assert (computes["verdict"], computes["cause"]) == ("compute", "cpu")
    assert (reads["verdict"], reads["cause"]) == ("io", "disk")
    assert computes["shares"]["io"] == 0


def test_each_job_has_its_user_account_and_resources(site, jobs):
    keys = ("owner", "account", "cores", "gpus", "shared_nodes")
    found = [site.diagnosis(jobs[name])["allocation"] for name in ("computes", "reads", "idle")]
    assert [tuple(map(each.get, keys)) for each in found] == [
        (sshd.USER, "vision", 2, 0, [NODE]),
        (sshd.OTHER_USER, "speech", 1, 0, [NODE]),
        (sshd.USER, None, 1, 2, [NODE]),
    ]


def test_report_has_a_line_for_each_user_and_each_job(site, jobs):
    def lines(by):
        answer = site.telemetry("report", "--start", "-1h", "--by", by, "--json")
        assert answer.returncode == 0, answer.stderr
        return json.loads(answer.stdout)["groups"]

    by_user = {each["name"]: each["core_hours"] for each in lines("user")}
    assert set(by_user) == {sshd.USER, sshd.OTHER_USER}
    assert [each["cause"] for each in by_user[sshd.OTHER_USER]["causes"]] == ["disk"]
    by_job = {each["run_id"]: (each["owner"], each["verdict"]) for each in lines("job")}
    assert by_job[jobs["computes"]] == (sshd.USER, "compute")
    assert by_job[jobs["reads"]] == (sshd.OTHER_USER, "io")


def test_job_can_be_diagnosed_while_it_runs(jobs):
    assert jobs["while running"]["allocation"]["owner"] == sshd.OTHER_USER


def test_runs_lists_how_each_job_ended(site, jobs):
    states = site.states()
    assert [states[jobs[name]] for name in ("reads", "idle")] == ["finished", "failed"]


def test_wrapped_job_is_found_by_its_id_and_judged_by_its_steps(site, jobs):
    job = site.submit(f"telemetry run --run-id wmt -- {python(TAKES_STEPS)}")
    eventually(lambda: site.states().get(job) == "finished", 60)
    found = site.diagnosis(job)
    assert (found["verdict"], found["steps"]["count"]) == ("io", 40)
    assert found["allocation"]["runs"] == ["wmt"]
