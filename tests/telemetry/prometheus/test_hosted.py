"""Hosted and replicated stores: real servers, behind the stand-ins in gateways.py."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from benchmarks import large_run
from telemetry.settings import Settings
from telemetry.stores.prometheus import Prometheus, wrapped
from telemetry.stores.prometheus.access import connect
from telemetry.stores.prometheus.client import Grid
from telemetry.stores.recordings.store import Recordings
from tests import servers
from tests.telemetry.prometheus import job_history
from tests.telemetry.prometheus.gateways import (
    form_of,
    forwarded,
    gateway,
    google_frontend,
    thanos_frontend,
)
from tests.telemetry.prometheus.scrapes import prometheus_with, scrapes

START = int(time.time()) // 3600 * 3600 - 7200
TIMES = ("--start", START + 300, "--end", START + 1500)
# For each scraper: its interval, when in that it scrapes, and when it stops.
SCRAPERS = {
    "pair": [(30, 0, 1800), (30, 6, 1800)],
    "slow-pair": [(60, 0, 1800), (60, 6, 1800)],
    "three": [(60, 0, 1800), (60, 4, 1800), (60, 9, 1800)],
    "one-stops": [(30, 0, 1800), (30, 6, 900)],
    "faster-stops": [(60, 0, 1800), (5, 2, 1000)],
}


def exported(name, seconds, **labels):
    """What node_exporter and dcgm-exporter serve of a node that computes."""
    labels |= {"instance": f"{name}:9100"}
    yield "node_uname_info", labels | {"nodename": name}, 1
    yield "node_time_seconds", labels, START + seconds
    for way in ("receive", "transmit"):
        yield f"node_network_{way}_bytes_total", labels | {"device": "eth0"}, 2e7 * seconds
    for metric, value in (("DEV_GPU_UTIL", 100), ("PROF_SM_ACTIVE", 0.8)):
        yield f"DCGM_FI_{metric}", labels | {"gpu": "0", "Hostname": name}, value


def replicated():
    for name, scrapers in SCRAPERS.items():
        for replica, (interval, first, last) in enumerate(scrapers):
            for seconds in range(first, last, interval):
                for sample in exported(name, seconds, replica=str(replica)):
                    yield START + seconds, *sample
    for replica, first in enumerate((0, 6)):
        for seconds in [*range(first, 600, 30), *range(first + 900, 1800, 30)]:
            for sample in exported("both-down", seconds, replica=str(replica)):
                yield START + seconds, *sample
        job = job_history.SlurmJob("7", START + 300, START + 1500, {"collected": (0,)})
        for when, name, labels, value in job_history.history([job], START + first, START + 1800, 1):
            if (when - START) % 30 == first:
                yield when, name, labels | {"replica": str(replica)}, value


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    large_run.write_run(folder, "long", nodes=1, seconds=3000, step_seconds=10)
    return folder


@pytest.fixture(scope="module")
def url(home, tmp_path_factory):
    samples = [*replicated(), *scrapes(home, "long", START, 120)]
    with prometheus_with(tmp_path_factory.mktemp("server"), samples) as url:
        yield url


@pytest.fixture
def diagnosed(typed):
    return lambda url, name="pair", *words: typed(
        "diagnose", "--json", "--prometheus", url, "--nodes", name, *TIMES, *words
    )


@pytest.mark.parametrize("name", SCRAPERS)
def test_scrapers_at_uneven_times_leave_no_gap(diagnosed, url, name):
    found = diagnosed(url, name)
    assert (found["verdict"], found["coverage"], found["dropped"]) == ("compute", 1, [])
    assert "cover only" not in " ".join(found["missing"])
    assert found["nodes"][0]["receive_bytes_per_second"] == pytest.approx(2e7, rel=0.02)


def test_two_replicas_of_a_collector_leave_no_gap(typed, url):
    found = typed("diagnose", "7", "--json", "--prometheus", url)
    assert (found["verdict"], found["coverage"]) == ("compute", 1)
    assert "cover only" not in " ".join(found["missing"])


def test_gap_in_both_replicas_is_still_found(diagnosed, url):
    assert diagnosed(url, "both-down")["coverage"] == pytest.approx(0.73, abs=0.02)


@pytest.mark.parametrize("points", [3, 4])  # Each is as long as one of a run of many days.
def test_thanos_step_alignment_loses_no_step(url, home, monkeypatch, points):
    monkeypatch.setattr(wrapped, "MAX_POINTS", points)
    with thanos_frontend(url) as front:
        run = Prometheus(Settings({"prometheus.url": front}, {}), None).load("long")
    assert run.windows["step"].max() == Recordings(home).load("long").windows["step"].max()
    assert "other times" not in " ".join(run.warnings)


def test_server_that_moves_the_times_is_reported(url):
    with thanos_frontend(url) as front:
        client = connect(Settings({"prometheus.url": front}, {}))
        client.over({"up": "node_uname_info"}, Grid(START + 310, 100, 3))
    assert client.warnings == {"its answers are for other times than were asked for."}


def test_google_gives_the_same_answer_after_one_refusal(diagnosed, url):
    refused = []
    with google_frontend(url, refused) as front:
        assert diagnosed(front) == diagnosed(url)
    assert len(refused) == 1


def test_bad_query_keeps_its_reason_and_leaves_later_ones_strict(url):
    forms = []

    def answer(_, path, body):
        forms.append(form_of(body))
        return forwarded(url + path, forms[-1])

    with gateway(answer) as front:
        client = connect(Settings({"prometheus.url": front}, {}))
        with pytest.raises(Exception, match=r"400: .*missing closing"):
            client.at({"bad": 'up{job=~"("}'}, None)
        client.now()
    assert forms[-1]["partial_response"] == "false"


@pytest.mark.parametrize(
    ("status", "body", "headers", "said"),
    [
        (
            403,
            {"message": "Missing Authentication Token"},
            {"x-amzn-RequestId": "1"},
            r"403: Missing Authentication Token\. Amazon's .* SigV4\. Run aws-sigv4-proxy",
        ),
        (403, {"error": {"code": 403, "message": "Denied."}}, {}, r"403: Denied\. Check the cred"),
        (422, {"error": "word " * 500 + "the reason"}, {}, r"word \.\.\. .*word the reason\.$"),
        (422, {"error": "would load too many samples"}, {}, "Ask for less"),
    ],
)
def test_refusal_gives_the_reason_and_only_a_hint_that_fits(typed, status, body, headers, said):
    front = gateway(lambda *_: (status, json.dumps(body), headers))
    with front as url, pytest.raises(RuntimeError, match=said):
        typed("runs", "--prometheus", url)


@pytest.mark.parametrize(
    "failure",
    [(429, ""), (503, ""), (429, "", {"Retry-After": "soon"}), None],
    ids=["429", "503", "unreadable wait", "dropped connection"],
)
def test_one_failed_request_changes_nothing(diagnosed, url, failure):
    numbers = count()

    def answer(_, path, body):
        return failure if next(numbers) == 12 else forwarded(url + path, form_of(body))

    with gateway(answer) as front:
        assert diagnosed(front) == diagnosed(url)
    assert next(numbers) > 13


@pytest.fixture
def waits(monkeypatch):
    """What urllib3 would have slept, in seconds."""
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


def test_retry_after_is_waited_for(url, typed, waits):
    busy = iter([(429, "slow down", {"Retry-After": "20"})])
    with gateway(
        lambda _, path, body: next(busy, None) or forwarded(url + path, form_of(body))
    ) as u:
        assert "long" in typed("runs", "--prometheus", u)
    assert waits == [20]


def test_retry_after_beyond_the_timeout_fails_at_once(typed, waits):
    front = gateway(lambda *_: (429, "slow down", {"Retry-After": "3600"}))
    with front as url, pytest.raises(RuntimeError, match=r"429: .* Retry-After is 3600.*--timeout"):
        typed("runs", "--prometheus", url)
    assert waits == []


def test_server_that_stays_down_is_given_up_on_in_seconds(typed, waits):
    front = gateway(lambda *_: (503, "no healthy upstream"))
    with front as url, pytest.raises(RuntimeError, match="503: no healthy upstream"):
        typed("runs", "--prometheus", url)
    assert 3.5 <= sum(waits) <= 4.25


def test_closed_port_is_not_retried(typed, waits):
    with pytest.raises(RuntimeError, match="Connection refused"):
        typed("runs", "--prometheus", f"127.0.0.1:{servers.free_port()}")
    assert waits == []


def test_threads_share_a_client_that_is_still_learning_the_server(url):
    with google_frontend(url, []) as front, ThreadPoolExecutor(8) as pool:
        client = connect(Settings({"prometheus.url": front}, {}))
        answers = pool.map(lambda n: client.at({"n": f"vector({n})"}, None)["n"], range(24))
        assert [answer.values[0] for (answer,) in answers] == list(range(24))
