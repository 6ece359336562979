"""Jobs on GPUs, found by their ids. The series are generated, and the server is real."""

import time

import pytest

from collectors import metrics
from telemetry.stores.prometheus.job_share import own_traces_beside_steps
from tests.commands import diagnosed, telemetry
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.prometheus.scrapes import prometheus_with

START = int(time.time()) - 7200
SPAN = (START + 60, START + 1860)
JOBS = [
    SlurmJob("100", *SPAN, {"a": (0, 1), "b": (0, 1)}, rdma_rate=1e9),
    SlurmJob("106", *SPAN, {"a": ()}, "idle", rdma_rate=11e9),
    SlurmJob("101", *SPAN, {"a": (2,)}, "starved", owner="ben", account="speech"),
    SlurmJob("102", *SPAN, {"a": (3,)}, "idle", owner="ben"),
    SlurmJob("103", *SPAN, {"a": ()}, "starved"),
    SlurmJob("104", *SPAN, {"c": (0, 1, 2, 3)}, unused=(1, 2, 3)),
    SlurmJob("105_3", *SPAN, {"d": (0,)}, job_id="108"),
    SlurmJob("110", START + 60, START + 600, {"e": (0,)}, "starved", state="killed"),
    SlurmJob("110", START + 900, START + 1800, {"e": (1,)}),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    samples = history(JOBS, START, START + 2100)
    with prometheus_with(tmp_path_factory.mktemp("jobs"), samples) as url:
        yield "--prometheus", url


def verdict(found):
    return found["verdict"], found["cause"]


def test_jobs_on_one_node_are_each_judged_by_their_own_gpus(server):
    working, starved = diagnosed("100", *server), diagnosed("101", *server)
    assert verdict(working) == ("compute", "gpu")
    assert verdict(starved) == ("io", "preprocessing")
    assert [node["gpus"] for node in working["nodes"]] == [2, 2]
    assert starved["nodes"][0]["gpu_utilization"] == pytest.approx(0.2, abs=0.01)
    assert starved["allocation"] == {
        "scheduler": "slurm",
        "owner": "ben",
        "account": "speech",
        "gpus": 1,
        "idle_gpus": 0,
        "cores": 8,
        "gpu_hours": 0.5,
        "shared_nodes": ["a"],
        "runs": [],
    }


def test_neighbours_full_link_is_not_taken_for_the_jobs(server):
    found = diagnosed("101", *server)
    assert found["shares"]["network"] == 0
    assert any("The job's own traffic on a" in each for each in found["missing"])


def test_run_with_steps_loses_only_the_rdma_ports_of_a_shared_node():
    port, interface = (
        metrics.LINK_BYTES.series(link=n, direction="receive") for n in ("a/1", "eth")
    )
    of_node = dict.fromkeys((port, interface, metrics.CPU_SECONDS.series(mode="busy")))
    assert of_node.keys() - own_traces_beside_steps(["a"], "a", of_node, {}).keys() == {port}
    assert own_traces_beside_steps(["a"], "b", of_node, {}) == of_node


def test_job_that_has_no_gpu_gets_none_of_its_nodes(server):
    assert diagnosed("103", *server)["nodes"][0]["gpu_utilization"] is None


def test_idle_allocation_leads_the_answer(server):
    found = diagnosed("102", *server)
    assert found["verdict"] == "inconclusive"
    assert found["evidence"][0] == "The job holds 1 GPU, and has used none in 30 min."


def test_gpus_that_are_held_and_not_used_are_the_first_tip(server):
    found = diagnosed("104", *server)
    assert (verdict(found), found["allocation"]["idle_gpus"]) == (("compute", "gpu"), 3)
    assert found["advice"][0] == "Start a rank for each GPU, or ask for only 1."


@pytest.mark.parametrize("typed", ["105_3", "108"])
def test_task_of_an_array_is_found_by_either_id(server, typed):
    assert diagnosed(typed, *server)["run_id"] == "105_3"


def test_requeued_job_has_an_attempt_for_each_start(server):
    assert verdict(diagnosed("110", *server)) == ("compute", "gpu")
    assert verdict(diagnosed("110", "--attempt", 1, *server)) == ("io", "preprocessing")


def test_runs_lists_each_job_once(server):
    rows = {row[0]: row for row in map(str.split, telemetry("runs", *server).stdout.splitlines())}
    assert set(rows) == {"RUN", *(job.run_id for job in JOBS)}
    assert rows["101"][-5:] == ["-", "1", "finished", "ben", "slurm"]


def test_archived_job_keeps_its_diagnosis(server):
    assert telemetry("archive", "101", *server).returncode == 0
    assert diagnosed("101") == diagnosed("101", *server)
