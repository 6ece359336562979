"""Real servers that hold what collectors would have served during real, recorded runs."""

import json
import re
import time

import pytest

from collectors.metrics import METRICS
from collectors.storage.recording import default_home
from telemetry.analysis import diagnose
from telemetry.analysis.evidence.validation import validate
from telemetry.models import changes
from telemetry.settings import Settings
from telemetry.stores.prometheus import Prometheus
from telemetry.stores.recordings.store import Recordings
from tests.commands import diagnosed, telemetry
from tests.telemetry.prometheus.scrapes import prometheus_with, scrapes, victoria_with
from tests.telemetry.stores.folders import write_run
from tests.testbed import kept
from tests.testbed.scenarios import scenarios
from tests.testbed.watched import share_gap

NAMES = (*scenarios("small"), "pipeline", "rare-rounds")
ODD_ID = 'a"} or up{b=~".*\\ é|(x)'
HOUR_AGO = time.time() - 3600


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    names = (*NAMES, "restart", "hang")
    return {name: kept.unpack(name, tmp_path_factory.mktemp(name)) for name in names}


def scraped(home, run_id, interval=2, start=HOUR_AGO):
    return list(scrapes(home, run_id, start, interval, lambda node: f"{node}.{run_id}"))


def relabelled(samples, **more):
    return [(when, name, labels | more, value) for when, name, labels, value in samples]


# By metric, how many seconds before the middle of the run one scrape of it is far too high.
STRAYS = {
    "telemetry_steps_total": 0,
    "telemetry_step_phase_seconds_total": 2,
    "telemetry_link_bytes_total": 3,
    "telemetry_sample_timestamp_seconds": -2,
}


def troubled(home):
    """The run on a capped link, as each kind of trouble leaves it."""
    middle = HOUR_AGO + Recordings(home).load("job").nodes[0].span.seconds - 5

    def is_second(labels):
        return labels["node"].startswith("host1")

    twice = scraped(home, "twice")
    yield from relabelled(twice, job="a")
    yield from ((when + 0.7, *rest) for when, *rest in relabelled(twice, job="b") if when < middle)
    for when, name, labels, value in scraped(home, "renamed"):
        clashing = {
            f"exported_{key}": labels.pop(key) for key in ("node", "run_id") if key in labels
        }
        yield when, name, labels | clashing | {"node": "theirs", "run_id": "theirs"}, value
    yield from (s for s in scraped(home, "gap", 1) if not middle - 7 < s[0] < middle)
    yield from (s for s in scraped(home, "died", 1) if not (is_second(s[2]) and s[0] > middle + 1))
    yield from (s for s in scraped(home, "down") if not is_second(s[2]))
    yield from ((when + 300, *rest) for when, *rest in scraped(home, "skewed"))
    yield from scraped(home, ODD_ID)
    at_reset = {}
    for when, name, labels, value in scraped(home, "reset", 1):
        if when > middle and "run_id" not in labels and METRICS[name].is_counter:
            value -= at_reset.setdefault((name, str(labels)), value)
        yield when, name, labels, value
    for when, name, labels, value in scraped(home, "strays", 1):
        is_odd = name in STRAYS and is_second(labels) and 0 <= when - middle + STRAYS[name] < 1
        yield when, name, labels, 1e3 * value + 1e3 if is_odd else value


@pytest.fixture(scope="module")
def history(homes):
    samples = [s for n in NAMES for i in (1, 15) for s in scraped(homes[n], f"{n}/{i}", i)]
    samples += troubled(homes["link-ddp"])
    samples += scraped(homes["restart"], "restart") + scraped(homes["hang"], "hang")
    owned = (("ana", "disk", "shared"), ("bo", "link-ddp", "shared"), ("ana", "disk", "ana's"))
    for owner, name, run_id in owned:
        own = scrapes(homes[name], run_id, HOUR_AGO, 2, f"{{}}.{owner}.{run_id}".format)
        samples += [(t, n, k | {"owner": owner} if "owner" in k else k, v) for t, n, k, v in own]
    return samples + scraped(homes["plain"], "newest", start=HOUR_AGO + 600)


@pytest.fixture(scope="module", params=[prometheus_with, victoria_with])
def url(request, history, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server"), history) as url:
        yield url


def loaded(url, run_id, attempt=None):
    return Prometheus(Settings({"prometheus.url": url}, {}), None).load(run_id, attempt)


def recorded(homes, name, what_if=()):
    return diagnose(Recordings(homes[name]).load("job"), what_if)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("interval", [1, 15])
def test_server_gives_the_recordings_verdict_and_shares(url, homes, name, interval):
    run = loaded(url, f"{name}/{interval}")
    expected, found = recorded(homes, name), diagnose(run)
    assert (found.verdict, found.cause, found.steps) == (
        expected.verdict,
        expected.cause,
        expected.steps,
    )
    assert validate(run).remarks == ()
    assert share_gap(found.to_json(), expected.to_json()) <= 0.05
    assert [s.rank for s in found.stragglers] == [s.rank for s in expected.stragglers]
    assert found.step_seconds.mean == pytest.approx(expected.step_seconds.mean, rel=0.05)
    assert found.step_seconds.median == pytest.approx(expected.step_seconds.median, rel=0.05)


@pytest.mark.parametrize("run_id", ["twice", "renamed", "reset", "strays", "skewed", ODD_ID])
def test_trouble_that_loses_nothing_changes_nothing(url, homes, run_id):
    expected, found = recorded(homes, "link-ddp"), diagnose(loaded(url, run_id))
    assert (found.cause, found.confidence, found.steps) == ("bandwidth", "high", expected.steps)
    assert found.network.transmit_bytes_per_step == pytest.approx(4.3e6, rel=0.2)
    assert [node.name.split(".")[0] for node in found.nodes] == ["host0", "host1"]


@pytest.mark.parametrize(
    ("run_id", "said"),
    [("gap", "they cover only"), ("died", "last heard from"), ("down", "1 of 2 ranks")],
)
def test_lost_scrapes_are_reported_and_lower_the_confidence(url, run_id, said):
    found = diagnose(loaded(url, run_id))
    assert found.verdict == "network"
    assert found.confidence != "high"
    assert said in " ".join(found.missing)


def test_restart_is_an_attempt_of_its_own(url):
    first, second = (diagnose(loaded(url, "restart", n)).steps.count for n in (1, None))
    assert (first <= 3, second) == (True, 16)


def test_stall_comes_through(url):
    stall = diagnose(loaded(url, "hang")).stall
    assert (stall.rank, stall.phase) == (1, "data")


def test_what_if_and_compare_work_as_on_a_recording(url, homes):
    (expected,) = recorded(homes, "link-ddp", [changes.scenario("network=2x")]).what_if
    (found,) = diagnosed("link-ddp/1", "--prometheus", url, "--what-if=network=2x")["what_if"]
    assert found["step_seconds"] == pytest.approx(expected.step_seconds, rel=0.1)
    compared = telemetry("compare", "link-ddp/1", "plain/1", "--json", "--prometheus", url)
    assert json.loads(compared.stdout)["resource"] == "network"


def test_two_owners_runs_under_one_id_never_mix(url):
    answer = telemetry("diagnose", "shared", "--prometheus", url)
    assert (answer.returncode, "by ana, bo. Choose with --owner" in answer.stderr) == (1, True)
    assert diagnosed("shared", "--owner=ana", "--prometheus", url)["verdict"] == "io"


def test_runs_lists_them_newest_first_and_latest_is_the_first(url):
    lines = telemetry("runs", "--prometheus", url).stdout.splitlines()
    assert re.fullmatch(r"newest .* 2 +24 +1 +finished +\w+ +prometheus", lines[1])
    assert sum(line.startswith("shared ") for line in lines) == 2
    assert diagnosed("latest", "--prometheus", url)["run_id"] == "newest"
    assert "Did you mean newest" in telemetry("diagnose", "newst", "--prometheus", url).stderr


def test_archive_gives_the_same_diagnosis_with_no_server(url, monkeypatch):
    from_server = diagnosed("gap", "--prometheus", url)
    monkeypatch.setenv("TELEMETRY_PROMETHEUS_URL", url)
    assert "is saved in" in telemetry("archive", "gap").stdout
    assert "already saved" in telemetry("archive", "gap").stdout
    monkeypatch.delenv("TELEMETRY_PROMETHEUS_URL")
    assert diagnosed("latest") == from_server
    (path,) = default_home().rglob("*.gz")
    path.write_bytes(path.read_bytes()[:-200])
    assert "is damaged" in telemetry("diagnose", "gap").stderr


def test_configured_server_completes_a_recording_of_one_node(url, homes, monkeypatch):
    folder = next(kept.unpack("link-ddp", default_home()).glob("runs/job/host1*"))
    folder.rename(default_home() / "elsewhere")
    (default_home() / "runs/job").rename(default_home() / "runs/twice")
    (facts,) = default_home().glob("runs/twice/*/run.json")
    facts.write_text(json.dumps(json.loads(facts.read_text()) | {"started": HOUR_AGO}) + "\n")
    assert diagnosed("twice")["ranks"] == 1
    monkeypatch.setenv("TELEMETRY_PROMETHEUS_URL", url)
    assert diagnosed("twice")["ranks"] == 2


def test_own_recording_outranks_another_users_newer_run_of_that_name(url, monkeypatch):
    write_run("ana's")
    monkeypatch.setenv("TELEMETRY_PROMETHEUS_URL", url)
    assert diagnosed("ana's")["verdict"] == "compute"
    assert "the user ana" in telemetry("diagnose", "ana's", "--prometheus", url).stderr


def test_archive_keeps_the_attempts_number(url):
    telemetry("archive", "restart", "--prometheus", url)
    assert diagnosed("restart", "--attempt=2")["steps"]["count"] == 16
    assert "was not archived" in telemetry("diagnose", "restart", "--attempt=1").stderr
