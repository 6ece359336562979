"""`telemetry watch` on one real job, whose bottleneck is changed under it. Nobody here is root."""

import re
import shlex
import subprocess

import pytest

from collectors.metrics import LINK_BYTES
from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from tests.testbed import sshd, trial
from tests.testbed.cluster import STORE
from tests.testbed.scenarios import MEGABYTE, Scenario
from tests.testbed.under_way import ROUND_STEPS, under_way

BOUNDS = {
    "plain": Scenario("plain", "compute", "cpu"),
    "link": Scenario("link", "network", "bandwidth", link_megabits=60),
    "disk": Scenario("disk", "io", "disk", disk_bytes_per_second=1.7 * MEGABYTE),
}
SECONDS = {"plain": "5.5s", "link": "7s", "disk": "7s"}  # Steps must span five.
PATTERN = r"step (?P<step>\d+) loss (?P<loss>\S+)"
HEADINGS = {"host1": "On one node", STORE: "On several nodes"}
HOME = ".local/share/telemetry"


def recipe(heading, **stand_ins):
    """The manual's command, for this testbed."""
    manual = (sshd.REPOSITORY / "docs/watch.md").read_text()
    line = re.search(rf"## {heading}\n.*?```sh\n(.*?)\n", manual, re.S)[1]
    for word, instead in {"gpu[01-16]": "host[0-1]", **stand_ins}.items():
        line = line.replace(word, str(instead))
    return shlex.split(line, comments=True)


def start(logins, place, words, run_id):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return logins.start(place, [*words, "--run-id", run_id], **pipes)


def result(logins, place, watch, run_id):
    said = watch.communicate(timeout=60)[0]
    assert watch.returncode == 0, said
    return said, Recordings(logins.home(place) / HOME).load(run_id)


@pytest.fixture(scope="module")
def logins(cluster):
    if reason := sshd.why_not():
        pytest.skip(reason)
    with sshd.Logins(cluster) as logins:
        yield logins


@pytest.fixture(scope="module")
def job(logins, disk):
    with under_way(logins, disk / "job", batch=1280, disk_bytes=MEGABYTE, workers=1) as job:
        yield job


@pytest.fixture(scope="module")
def watched(logins, job):
    """By scenario and by where the command ran: what it printed, and its recording."""
    found = {}
    for name in BOUNDS:
        trial.set_caps(logins.cluster, job.folder, BOUNDS[name])
        job.wait_for(3)  # The loader has two batches in hand.
        length = {"60s": SECONDS[name]}
        commands = {place: recipe(heading, **length) for place, heading in HEADINGS.items()}
        if name == "link":
            logged = recipe("Step times", **length, **{"train.log": job.log})
            commands["host1"] = [*logged, "--pattern", PATTERN]
        watches = {place: start(logins, place, words, name) for place, words in commands.items()}
        for place, watch in watches.items():
            found[name, place] = result(logins, place, watch, name)
    return found


@pytest.mark.parametrize("place", ["host1", STORE])
@pytest.mark.parametrize("name", BOUNDS)
def test_class_is_right(name, place, watched):
    said, run = watched[name, place]
    found, truth = diagnose(run), BOUNDS[name]
    assert (found.verdict, found.cause) == (truth.verdict, truth.cause), said
    assert f"-BOUND ({truth.cause})" in said
    assert found.confidence != "high"
    assert [node.name for node in found.nodes] == (
        ["host0", "host1"] if place == STORE else [place]
    )
    assert ("1 of 2 ranks, so a slow peer" in said) == (place != STORE)


@pytest.mark.parametrize("place", ["host1", STORE])
def test_bytes_sent_are_kept_from_the_fast_sampler(place, watched):
    """Steps are inferred from these. That varies with timing, so test_rhythm.py replays it."""
    for node in watched["disk", place][1].nodes:
        [sent] = node.counters.select(LINK_BYTES, link="eth0", direction="transmit")
        [received] = node.counters.select(LINK_BYTES, link="eth0", direction="receive")
        assert len(sent.times) > 2 * len(received.times)


def test_steps_come_from_the_log_if_there_is_one(watched, job):
    said, run = watched["link", "host1"]
    found = diagnose(run)
    assert not found.steps_inferred, said
    assert job.steps()[found.steps.last - 1][0] == pytest.approx(run.clock.span.end, abs=3)
    assert found.step_seconds.mean == pytest.approx(job.step_seconds(run.clock.span), rel=0.1)
    assert f"add --log {job.folder}/host1.log" in watched["plain", "host1"][0]


def test_loader_workers_are_told_from_their_trainer(watched):
    series = watched["disk", "host1"][1].nodes[0].counters.traces
    labels = [dict(each.labels) for each in series if "role" in dict(each.labels)]
    assert {(each["rank"], each["role"]) for each in labels} == {("1", "trainer"), ("1", "loader")}


def test_losses_are_bit_identical_to_those_before_the_watch(watched, job):
    losses = [loss for _, loss in job.steps()]
    assert len(set(losses[:ROUND_STEPS])) == ROUND_STEPS
    assert len(losses) > 10 * ROUND_STEPS
    assert losses[ROUND_STEPS:] == losses[:-ROUND_STEPS]
