"""Real PyTorch jobs on two hosts, with real collectors and servers watching."""

import time
from functools import partial

import pytest

from tests.testbed import parity, trial
from tests.testbed.scenarios import scenarios
from tests.testbed.watched import NODE_EXPORTER, Watched

SCENARIOS = scenarios("small")
SCRAPED = ("link-ddp", "rotating-slow-rank")
SERVERS = ("1s", "15s", "victoria")
extended = partial(pytest.param, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    "name", ["slow-rank", "disk", *map(extended, ["link-fsdp", "remote-data"])]
)
def test_verdict_and_step_time_are_right(name, cluster, disk):
    """`make testbed` also measures that relieving each bottleneck makes the step faster."""
    result = trial.run(cluster, SCENARIOS[name], disk / name)
    assert trial.faults(SCENARIOS[name], result, trial.diagnosis(result.home)) == []


def sent_by_node(found):
    return {node["name"]: node["transmit_bytes_per_second"] for node in found["nodes"]}


@pytest.fixture(scope="module")
def watched(cluster, disk):
    with Watched(cluster, disk, (*SERVERS, NODE_EXPORTER)) as watched:
        yield watched


@pytest.fixture(scope="module")
def scraped(watched, disk):
    results = {name: parity.run(watched, name, disk) for name in SCRAPED}
    return {n: (each, trial.diagnosis(each.home, run_id=n)) for n, each in results.items()}


@pytest.mark.parametrize("name", SCRAPED)
def test_recording_has_the_true_verdict_and_the_jobs_own_step_time(name, scraped):
    assert trial.faults(SCENARIOS[name], *scraped[name]) == []


@pytest.mark.parametrize("name", SCRAPED)
@pytest.mark.parametrize("server", SERVERS)
def test_server_alone_gives_the_recordings_verdict_and_shares(server, name, watched, scraped):
    _, recorded = scraped[name]
    found = watched.whole_diagnosis(server, name, recorded["steps"]["count"])
    assert parity.differences(recorded, found) == []
    assert found["stragglers"] == []


@pytest.mark.parametrize("name", SCRAPED)
def test_node_exporter_alone_measures_the_recordings_traffic(name, watched, scraped):
    """Its verdict depends on the machine's load, so test_node_exporter.py replays that."""
    result, recorded = scraped[name]
    found = watched.diagnosis(NODE_EXPORTER, *watched.while_stepping(result.home))
    assert sent_by_node(found) == pytest.approx(sent_by_node(recorded), rel=0.15)
    assert found["steps"]["count"] is None
    assert found["confidence"] != "high"


def test_node_exporter_finds_the_capped_link_once_told_its_rate(watched, scraped):
    flags = watched.while_stepping(scraped["link-ddp"][0].home)
    assert watched.diagnosis(NODE_EXPORTER, *flags, "--link-rate=70Mbit/s")["verdict"] == "network"


def test_killed_collector_and_prometheus_cost_the_job_nothing_and_lose_no_step(
    watched, scraped, disk
):
    folder, options = disk / "killed", {"run_id": "killed", "spool": watched.spool, "steps": 36}
    with trial.launched(watched.cluster, SCENARIOS["link-ddp"], folder, **options) as processes:
        trial.wait_for(lambda: len(list(folder.rglob("*.steps"))) == 2, processes, folder)
        for victim in ("host1", "1s"):
            time.sleep(2)
            watched.kill(victim)
            time.sleep(5)
            watched.start(victim)
        result = trial.finished(processes, folder)
    found = watched.whole_diagnosis("1s", "killed", 36)
    assert found["verdict"] == "network"
    assert found["coverage"] < 0.95
    assert found["confidence"] != "high"
    assert result.report[0]["losses"] == scraped["link-ddp"][0].report[0]["losses"][:36]


def test_losses_are_bit_identical_without_the_probe(cluster, scraped, disk):
    bare = trial.run(cluster, SCENARIOS["plain"], disk / "bare", wrapped=False)
    losses = bare.report[0]["losses"]
    assert len(set(losses)) > 4
    assert losses == scraped["link-ddp"][0].report[0]["losses"][: len(losses)]
