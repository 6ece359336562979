"""Hundreds of long node names in a real VictoriaMetrics, which refuses a query over 16 KiB."""

import time

import pytest

from telemetry.errors import TelemetryError
from telemetry.settings import Settings
from telemetry.stores.prometheus.access import connect
from telemetry.stores.prometheus.promql import one_of, over_time
from tests.telemetry.prometheus.gateways import form_of, forwarded, gateway
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.prometheus.scrapes import victoria_with

START = int(time.time()) - 3600
PREFIX = "gke-research-training-us-central1-a3-highgpu-8g-pool-5f3c9a7e"
NAMES = [f"{PREFIX}-{number:03}.c.lab.internal" for number in range(200)]


def exported():
    for number, name in enumerate(NAMES):
        target = {"instance": f"{name}:9100"}
        for seconds in range(0, 300, 60):
            when, gpu = START + seconds, {"gpu": "0", "Hostname": name}
            yield when, "node_uname_info", target | {"nodename": name}, 1
            for way in ("receive", "transmit"):
                link = target | {"device": "eth0"}
                yield when, f"node_network_{way}_bytes_total", link, (1e6 + 1e4 * number) * seconds
            yield when, "DCGM_FI_DEV_GPU_UTIL", gpu, 100
            yield when, "DCGM_FI_PROF_SM_ACTIVE", gpu, 0.8


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    job = SlurmJob("7", START + 615, START + 735, dict.fromkeys(NAMES, (0,)))
    samples = [*exported(), *history([job], START + 600, START + 765, gpus_per_node=1)]
    with victoria_with(tmp_path_factory.mktemp("server"), samples) as url:
        yield url


@pytest.mark.parametrize("count", [24, pytest.param(200, marks=pytest.mark.extended)])
def test_each_named_node_gets_its_own_series(typed, url, count):
    nodes = f"{PREFIX}-[000-{count - 1:03}].c.lab.internal"
    span = ("--start", START, "--end", START + 240)
    found = typed("diagnose", "--json", "--prometheus", url, "--nodes", nodes, *span)
    assert (found["verdict"], [node["gpus"] for node in found["nodes"]]) == ("compute", [1] * count)
    assert [node["receive_bytes_per_second"] for node in found["nodes"]] == pytest.approx(
        [1e6 + 1e4 * number for number in range(count)], rel=0.1
    )


def test_job_on_all_of_them_is_read_by_its_id(typed, url):
    found = typed("diagnose", "7", "--json", "--prometheus", url)
    assert (found["verdict"], [node["gpus"] for node in found["nodes"]]) == ("compute", [1] * 200)


def test_proxy_that_limits_the_size_of_a_request_gets_smaller_ones(url):
    def answer(_, path, body):
        return (413, "") if len(body) > 5000 else forwarded(url + path, form_of(body))

    query = over_time("last", "node_uname_info", 300, ("nodename",), one_of("nodename", NAMES))
    with gateway(answer) as front:
        found = connect(Settings({"prometheus.url": front}, {})).at({"": query}, START + 250)[""]
    assert sorted(series.labels["nodename"] for series in found) == NAMES


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (f'up{{job="{"x" * 17_000}"}}', "too long query"),
        (f'unheard_of(up{{job="{"x" * 9_000}"}})', "unheard_of"),
    ],
    ids=["too long", "unknown function"],
)
def test_reason_comes_through_after_a_long_query_with_no_wrong_hint(url, query, reason):
    with pytest.raises(TelemetryError, match=reason) as refusal:
        connect(Settings({"prometheus.url": url}, {})).at({"long": query}, None)
    assert "--start" not in str(refusal.value)
    assert len(str(refusal.value)) < 500
