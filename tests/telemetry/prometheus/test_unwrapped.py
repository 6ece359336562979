"""node_exporter's and dcgm-exporter's series, generated, in real servers."""

import time

import pytest

from tests.commands import diagnosed, telemetry
from tests.telemetry.prometheus.scrapes import prometheus_with, victoria_with

NOW = time.time()
GIGABIT = 125e6


def node(
    name, instance=None, busy=0.1, iowait=0.0, read=0.0, traffic=1e3, sent=None, infiniband=0.0
):
    """Rates for each second, on four cores."""
    rates = [
        ("node_cpu_seconds_total", {"cpu": str(cpu), "mode": mode}, share)
        for cpu in range(4)
        for mode, share in (("user", busy), ("iowait", iowait), ("idle", 1 - busy - iowait))
    ]
    rates += [("node_disk_read_bytes_total", {"device": d}, read) for d in ("sda", "sda1", "dm-0")]
    for device in ("eth0", "bond0", "eth0.100", "veth12", "lo"):
        rates.append(("node_network_receive_bytes_total", {"device": device}, traffic))
        rates.append(("node_network_transmit_bytes_total", {"device": device}, sent or traffic))
    port = {"device": "mlx5_0", "port": "1"}
    for way in ("received", "transmitted"):
        rates.append((f"node_infiniband_port_data_{way}_bytes_total", port, infiniband))
    gauges = [
        ("node_uname_info", {"nodename": name}, 1),
        ("node_network_speed_bytes", {"device": "eth0"}, GIGABIT),
        ("node_network_speed_bytes", {"device": "lo"}, -125000),
        ("node_infiniband_rate_bytes_per_second", port, 100 * GIGABIT),
        ("up", {}, 1),
    ]
    return series({"instance": instance or f"{name}:9100"}, gauges, rates)


def gpus(host, label="Hostname", **values):
    gauges = [
        (f"DCGM_FI_{name}", {"gpu": str(index), "UUID": f"GPU-{host}{index}"}, value * (index < 2))
        for name, value in values.items()
        for index in range(3)  # The job leaves the third idle.
    ]
    return series({label: host, "instance": "10.1.1.1:9400"}, gauges)


def series(target, gauges, rates=()):
    for second in range(0, 900, 15):
        when = NOW - 1800 + second
        yield from ((when, name, labels | target, value) for name, labels, value in gauges)
        yield from ((when, name, labels | target, rate * second) for name, labels, rate in rates)


SPINNING = {"DEV_GPU_UTIL": 100, "DEV_POWER_USAGE": 120, "DEV_ENFORCED_POWER_LIMIT": 700}
HISTORY = [
    *node("full", traffic=0.85 * GIGABIT),
    *node("full", instance="10.0.0.9:9100", traffic=0.85 * GIGABIT),  # Scraped twice.
    *node("full2.example.org", instance="10.0.0.2:9100", traffic=0.85 * GIGABIT),
    *node("capped", traffic=0.08 * GIGABIT),
    *node("reader", traffic=0.9 * GIGABIT, sent=1e5),
    *node("disk", iowait=0.25, read=5e7),
    *node("busy", busy=0.97),
    *node("fabric", infiniband=80 * GIGABIT),
    *gpus("fabric", **SPINNING),
    *node("working", traffic=1e7),
    *gpus("working", "hostname", DEV_GPU_UTIL=100, PROF_SM_ACTIVE=0.8),
    *gpus("usual", DEV_GPU_UTIL=100, DEV_POWER_USAGE=300),
    *gpus("mig", PROF_GR_ENGINE_ACTIVE=0.9, SITES_OWN_NAME=0.8),
]


@pytest.fixture(scope="module", params=[prometheus_with, victoria_with])
def ask(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server"), HISTORY) as url:
        times = ("--start", f"{NOW - 1790:.0f}", "--end", f"{NOW - 930:.0f}")
        yield lambda nodes, *words: ("--prometheus", url, "--nodes", nodes, *times, *words)


@pytest.mark.parametrize(
    ("nodes", "verdict", "cause"),
    [
        ("FULL.example.org,full2", "network", "bandwidth"),
        ("fabric", "network", "bandwidth"),
        ("reader", "io", "remote-storage"),
        ("disk", "io", "disk"),
        ("working", "compute", "gpu"),
        ("capped", "inconclusive", None),
        ("busy", "inconclusive", None),
        ("usual", "inconclusive", None),
    ],
)
def test_verdict_goes_as_far_as_the_counters_do(ask, nodes, verdict, cause):
    found = diagnosed(*ask(nodes))
    assert (found["verdict"], found["cause"], found["steps"]["count"]) == (verdict, cause, None)
    assert found["confidence"] != "high"
    assert "telemetry run" in found["missing"][0]


def test_bonds_vlans_and_a_second_scraper_count_once(ask):
    (summary,) = diagnosed(*ask("full"))["nodes"]
    assert summary["receive_bytes_per_second"] == pytest.approx(0.85 * GIGABIT, rel=0.02)
    assert summary["cpu_busy"] == pytest.approx(0.1, rel=0.02)


def test_it_says_what_would_sharpen_the_verdict_and_that_does(ask):
    assert "--link-rate" in " ".join(diagnosed(*ask("capped"))["missing"])
    assert diagnosed(*ask("capped", "--link-rate", "100 Mbps"))["verdict"] == "network"
    assert "DCGM_FI_PROF_SM_ACTIVE" in " ".join(diagnosed(*ask("usual"))["missing"])


def test_mig_and_a_sites_own_metric_names(ask, tmp_path, monkeypatch):
    names = '[prometheus.names]\nDCGM_FI_PROF_SM_ACTIVE = "DCGM_FI_SITES_OWN_NAME"'
    (tmp_path / "settings.toml").write_text(names)
    monkeypatch.setenv("TELEMETRY_CONFIG", str(tmp_path / "settings.toml"))
    assert diagnosed(*ask("mig"))["verdict"] == "compute"


def test_node_with_no_data_is_reported(ask):
    found = diagnosed(*ask("full,absent"))
    assert found["coverage"] == pytest.approx(0.5, abs=0.03)
    assert "0% of the time on absent" in " ".join(found["missing"])


def test_host_name_is_no_pattern_and_an_unknown_one_lists_the_targets(ask):
    answer = telemetry("diagnose", *ask("f.ll"))
    assert (answer.returncode, "It was scraping" in answer.stderr) == (1, True)


def test_thirty_days_stay_under_the_limit_on_points(ask):
    found = diagnosed(*ask("full")[:4], "--start", "-30d")
    assert found["coverage"] < 0.01
