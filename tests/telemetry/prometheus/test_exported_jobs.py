"""Jobs on nodes that have only dcgm-exporter and node_exporter.

The series are generated and the server is real. `sacct` is a stand-in that prints fixed lines, in
the real one's form; tests/testbed/test_jobs_by_sacct.py runs the real one.
"""

import json
import os
import time

import pytest

from tests.commands import diagnosed, telemetry
from tests.telemetry.prometheus.job_history import INTERVAL, LOADS, SlurmJob
from tests.telemetry.prometheus.scrapes import prometheus_with

START = int(time.time()) - 7200
SPAN = (START + 60, START + 1260)
UNLABELLED = ("plain", "split")  # No prolog tells dcgm-exporter of the jobs on these nodes.
JOBS = [
    SlurmJob("200", *SPAN, {"gpu1": (0, 1), "gpu2": (0, 1)}),
    SlurmJob("201_4", *SPAN, {"gpu1": (2,)}, "idle", "ben", "speech", "TIMEOUT", job_id="207"),
    SlurmJob("202", START + 60, START + 500, {"gpu3": (0,)}, "idle", state="REQUEUED"),
    SlurmJob("202", START + 800, START + 1400, {"gpu3": (1,)}),
    SlurmJob("203", *SPAN, {"plain": (0, 1, 2, 3)}, unused=(2, 3)),
    SlurmJob("204", *SPAN, {"split": (0,)}, "idle", state="CANCELLED by 1001"),
    SlurmJob("205", *SPAN, {"split": (1, 2, 3)}),
]


def exported():
    for node in {node for job in JOBS for node in job.gpus}:
        for when in range(START, START + 1500, INTERVAL):
            here = [job for job in JOBS if node in job.gpus and job.start < when <= job.end]
            host = {"instance": f"{node}.example.org:9100"}
            yield when, "node_uname_info", host, 1
            yield when, "node_cpu_seconds_total", host | {"cpu": "0", "mode": "user"}, when
            yield when, "node_cpu_seconds_total", host | {"cpu": "0", "mode": "idle"}, 3 * when
            for index in range(4):
                job = next((each for each in here if index in each.gpus[node]), None)
                busy, active, _ = LOADS[job.load if job and index not in job.unused else "idle"]
                gpu = {"Hostname": f"{node}.example.org", "gpu": index, "UUID": f"{node}-{index}"}
                gpu = {name: str(value) for name, value in gpu.items()}
                if job and node not in UNLABELLED:
                    gpu["hpc_job"] = job.job_id or job.run_id
                yield when, "DCGM_FI_DEV_GPU_UTIL", gpu, 100 * busy
                yield when, "DCGM_FI_PROF_SM_ACTIVE", gpu, active
                yield when, "DCGM_FI_DEV_FB_USED", gpu, 1000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with prometheus_with(tmp_path_factory.mktemp("exported"), exported()) as url:
        yield "--prometheus", url


def install_sacct(folder, monkeypatch, script):
    (folder / "sacct").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.fixture
def accounting(tmp_path, monkeypatch):
    def line(job):
        state = "COMPLETED" if job.state == "finished" else job.state
        resources = f"billing=8,cpu=8,gres/gpu={sum(map(len, job.gpus.values()))},mem=64G"
        ids = (job.run_id, job.job_id or job.run_id, job.owner, job.account)
        return "|".join(map(str, (*ids, state, job.start, job.end, ",".join(job.gpus), resources)))

    lines = [*map(line, JOBS), "206|206|ana||PENDING|Unknown|Unknown|None assigned|"]
    install_sacct(tmp_path, monkeypatch, "cat <<'END'\n" + "\n".join(lines) + "\nEND")


@pytest.fixture
def no_accounting(tmp_path, monkeypatch):
    install_sacct(tmp_path, monkeypatch, "echo 'Slurm accounting storage is disabled' >&2; exit 1")


@pytest.fixture(params=["accounting", "no_accounting"])
def either(request):
    request.getfixturevalue(request.param)


def test_jobs_on_one_node_get_the_gpus_that_have_their_label(server, either):
    working, idle = diagnosed("200", *server), diagnosed("207", *server)
    assert (working["verdict"], working["cause"]) == ("compute", "gpu")
    assert (working["allocation"]["gpus"], working["allocation"]["idle_gpus"]) == (4, 0)
    assert working["seconds"] == pytest.approx(1200, abs=INTERVAL)
    assert (idle["verdict"], idle["allocation"]["idle_gpus"]) == ("inconclusive", 1)
    assert idle["nodes"][0]["cpu_busy"] is None  # The node's CPUs are its neighbour's too.


def test_requeued_job_has_each_attempts_own_gpus(server, either):
    first, second = (diagnosed("202", "--attempt", number, *server) for number in (1, 2))
    assert (first["allocation"]["gpus"], first["allocation"]["idle_gpus"]) == (1, 1)
    assert (second["verdict"], second["attempts"]) == ("compute", 2)


def test_match_narrows_the_search_for_labels_too(server, no_accounting):
    assert (
        diagnosed("200", "--match", "Hostname=gpu2.example.org", *server)["allocation"]["gpus"] == 2
    )


def test_accounting_gives_the_user_and_the_account(server, accounting):
    found = diagnosed("201_4", *server)["allocation"]
    assert (found["owner"], found["account"], found["cores"]) == ("ben", "speech", 8)


def test_job_that_holds_its_whole_node_needs_no_label(server, accounting):
    found = diagnosed("203", *server)
    assert (found["verdict"], found["allocation"]["idle_gpus"]) == ("compute", 2)
    assert found["nodes"][0]["cpu_busy"] == pytest.approx(0.25)


def test_neighbours_work_is_not_the_jobs_where_no_label_tells_them_apart(server, accounting):
    found = diagnosed("204", *server)
    assert (found["verdict"], found["nodes"][0]["gpu_utilization"]) == ("inconclusive", None)
    assert any("hpc_job" in each for each in found["missing"])


def listed(server):
    answer = telemetry("runs", *server)
    assert answer.stderr == ""
    return {row[0]: row[-3:-1] for row in map(str.split, answer.stdout.splitlines()[1:])}


def test_runs_lists_the_jobs_that_accounting_knows(server, accounting):
    rows = listed(server)
    assert set(rows) == {job.run_id for job in JOBS}
    assert (rows["201_4"], rows["204"]) == (["killed", "ben"], ["killed", "ana"])


def test_runs_lists_the_labelled_jobs_where_there_is_no_accounting(server, no_accounting):
    assert listed(server) == {name: ["finished", "-"] for name in ("200", "202", "207")}


def test_report_adds_up_what_accounting_knows(server, accounting):
    found = json.loads(telemetry("report", "--json", *server).stdout)
    hours = {each["name"]: each["gpu_hours"] for each in found["groups"]}
    assert (found["jobs"], found["unread_jobs"]) == (len(JOBS), 0)
    assert (hours["ben"]["total"], hours["ben"]["lost"]) == pytest.approx((1 / 3, 1 / 3), rel=0.03)


def test_accounting_that_fails_is_told(server, tmp_path, monkeypatch):
    install_sacct(tmp_path, monkeypatch, "echo 'sacct: error: Connection refused' >&2; exit 1")
    answer = telemetry("diagnose", "203", *server)
    assert "sacct failed: sacct: error: Connection refused" in answer.stderr
    assert answer.returncode == 1
