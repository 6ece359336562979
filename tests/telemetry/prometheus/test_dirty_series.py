"""Faulty series of node_exporter and dcgm-exporter, all in one real server."""

import gzip
import json
import math
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from telemetry import cli
from tests.telemetry.prometheus.scrapes import prometheus_with

CASES = Path(__file__).parents[2] / "cases"
START, END = 1798498200, 1798501800
WORKING = {"DEV_GPU_UTIL": 99, "PROF_GR_ENGINE_ACTIVE": 0.98, "DEV_POWER_USAGE": 620}


def case(path):
    text = gzip.decompress(path.read_bytes()).decode()
    for family in text_string_to_metric_families(text):
        # This parser takes times for milliseconds.
        yield from ((s.timestamp * 1000, s.name, s.labels, s.value) for s in family.samples)


def host(name, gpu, links=None, others=(), interval=30):
    """An hour of one node. A value is a number, or a function of the second.

    `links` gives each link's total bytes, and `others` are further series of node_exporter's.
    """
    series = [
        ("node_uname_info", {"nodename": name}, 1),
        *others,
        *((f"DCGM_FI_{field}", {"gpu": "0", "Hostname": name}, v) for field, v in gpu.items()),
    ]
    for link, total in (links or {"eth0": lambda second: 2e7 * second}).items():
        for way in ("receive", "transmit"):
            series.append((f"node_network_{way}_bytes_total", {"device": link}, total))
    for second in range(0, END - START + 1, interval):
        for metric, labels, value in series:
            own = value(second) if callable(value) else value
            yield START + second, metric, labels | {"instance": f"{name}:9100"}, own


def once(usual, odd, at=1800):
    return lambda second: odd if second == at else usual(second) if callable(usual) else usual


def steady(rate):
    return lambda second: 1e12 + rate * second


# Two cards and a bond under the site's own names, which no measurement could tell apart.
ACTIVE_BACKUP = {"uplink": steady(1e8), "left": steady(1e8), "right": lambda second: second}


def with_veths(name, veths, has_indexes=False):
    """A node whose two pods exchange 9.5 Gbit/s, and whose card has little to do."""
    others = [("node_network_speed_bytes", {"device": veth}, 1.25e9) for veth in veths]
    for index, link in enumerate(("ens5", *veths), 2) if has_indexes else ():
        others.append(("node_network_iface_id", {"device": link}, index))
        others.append(("node_network_iface_link", {"device": link}, 2))
    links = {"ens5": steady(2e7)} | dict.fromkeys(veths, steady(9.5 * 125e6))
    return host(name, {"DEV_GPU_UTIL": 100}, links, others)


VARIATIONS = [
    *with_veths("eks", ("eni4f1c2d3e5a6", "eni9b8a7c6d5e4")),
    *with_veths("gke", ("gke0a1b2c3d4e5", "gke9b8a7c6d5e4")),
    *with_veths("aks", ("azv1a2b3c4", "azv9b8a7c6")),
    *with_veths("container", ("eth0",), has_indexes=True),
    *with_veths("antrea", ("worker-0-5e6f7a", "worker-1-0c1d2e"), has_indexes=True),
    *host("smeared", {"DEV_GPU_UTIL": once(20, 250)}, interval=2),
    *host("nan", {"DEV_GPU_UTIL": once(20, math.nan)}),
    *host("mig", {"DEV_GPU_UTIL": 0, "PROF_GR_ENGINE_ACTIVE": once(0.9, 2.0**47)}),
    *host("dip", WORKING, {"eth0": once(steady(2e7), 0)}),
    *host("clock", WORKING, others=[("node_time_seconds", {}, once(lambda s: START + s, 4e9))]),
    *host("bonded", WORKING, ACTIVE_BACKUP, [("node_bonding_slaves", {"master": "uplink"}, 2)]),
    *host(
        "borrowed",
        WORKING,
        ACTIVE_BACKUP,
        [("node_network_address_assign_type", {"device": "uplink"}, 2)],
    ),
    *host(
        "filtered",
        WORKING,
        {"uplink": steady(1e8)},
        [("node_bonding_slaves", {"master": "uplink"}, 2)],
    ),
    *host("stock", WORKING | {"PROF_PIPE_TENSOR_ACTIVE": 0.4, "PROF_DRAM_ACTIVE": 0.45}),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    samples = [sample for path in CASES.glob("prom-*.om.gz") for sample in case(path)]
    with prometheus_with(tmp_path_factory.mktemp("server"), samples + VARIATIONS) as url:
        yield url


@pytest.fixture
def printed(url, capsys):
    def run(command, nodes, *words):
        span = ("--prometheus", url, "--nodes", nodes, "--start", str(START), "--end", str(END))
        assert cli.main([*command.split(), *span, *words]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def ask(printed):
    return lambda nodes: json.loads(printed("diagnose", nodes, "--json"))


def of_nodes(found, key):
    return [node[key] for node in found["nodes"]]


def dropped(found):
    return {each["reason"]: set(each["series"]) for each in found["dropped"]}


def test_profiling_series_that_stop_do_not_speak_for_the_rest(ask):
    found = ask("vanish-[1-2]")
    assert (found["verdict"], found["cause"]) == ("io", "disk")
    assert of_nodes(found, "gpu_utilization") == pytest.approx([0.28] * 2, abs=0.01)
    lost = {"telemetry_gpu_sm_activity_ratio", "telemetry_gpu_engine_activity_ratio"}
    assert dropped(found) == {"incomplete": lost}
    assert "GPU SM activity" in found["missing"][-1]
    assert [each["verdict"] for each in found["segments"]] == ["compute", "io"]
    assert found["segments"][0]["end_seconds"] == pytest.approx(330, abs=31)


def test_zeros_after_an_xid_are_contradicted(ask):
    found = ask("xidmid-[1-2]")
    assert (found["verdict"], found["cause"], found["stall"]) == ("compute", "gpu", None)
    assert of_nodes(found, "gpu_utilization") == [1.0, 1.0]
    assert list(dropped(found)) == ["contradicted"]
    assert "while utilization read 100% at 620 W" in found["dropped"][0]["text"]


def test_hang_midway_is_a_stall(ask, printed):
    found = ask("hanghalf-[1-2]")
    assert (found["verdict"], found["dropped"]) == ("inconclusive", [])
    assert found["stall"]["seconds"] == pytest.approx(0.42 * 3600, rel=0.03)
    text = printed("diagnose", "hanghalf-[1-2]")
    assert "STALLED for 25 min" in text
    assert "its limit was compute (gpu)" in " ".join(text.split())


def test_stray_utilization_is_dropped_in_text_and_json(ask, printed):
    found = ask("spike-[1-2]")
    assert (found["verdict"], found["cause"]) == ("io", "disk")
    assert of_nodes(found, "gpu_utilization") == pytest.approx([0.2] * 2)
    assert dropped(found) == {"impossible": {"telemetry_gpu_utilization_ratio"}}
    assert found["dropped"][0]["text"] in " ".join(printed("diagnose", "spike-[1-2]").split())


def test_details_are_of_the_checked_run(printed):
    assert "Utilization was 20%" in " ".join(
        printed("diagnose", "spike-[1-2]", "--details").split()
    )
    summary = json.loads(printed("diagnose", "hanghalf-[1-2]", "--json"))["summary"]
    assert summary["gpus"]["are_fully_used"] is False


def test_blank_utilization_is_unknown(ask):
    found = ask("migblank-[1-2]")
    assert of_nodes(found, "gpu_utilization") == [None, None]
    assert of_nodes(found, "gpus") == [2, 2]
    assert list(dropped(found)) == ["impossible"]


def test_counter_jump_is_no_traffic(ask):
    found = ask("netjump-[1-2]")
    assert (found["verdict"], list(dropped(found))) == ("inconclusive", ["jump"])
    assert of_nodes(found, "receive_bytes_per_second") == pytest.approx([2e7] * 2)


def test_bond_with_an_unusual_name_counts_once(ask):
    found = ask("bondnamed-[1-2]")
    assert of_nodes(found, "receive_bytes_per_second") == pytest.approx([2e8] * 2)
    assert (found["verdict"], list(dropped(found))) == ("compute", ["duplicate"])


def test_traffic_on_efa_is_said_to_be_unknown(ask):
    found = ask("efa-[1-2]")
    assert (found["verdict"], found["stall"]) == ("inconclusive", None)
    assert "RDMA port rdmap0s6/1 on efa-1, efa-2: the traffic is unknown" in found["missing"][-1]


def test_archive_keeps_the_faults_and_is_checked_alike(ask, printed, capsys):
    printed("archive kept", "netjump-[1-2]")
    assert cli.main(["diagnose", "kept", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["dropped"] == ask("netjump-[1-2]")["dropped"]


@pytest.mark.parametrize(
    ("node", "utilization", "reasons"),
    [("smeared", 0.2, ["impossible"]), ("nan", 0.2, []), ("mig", 0.9, ["impossible"])],
)
def test_one_bad_sample_leaves_no_trace_in_the_mean(ask, node, utilization, reasons):
    found = ask(node)
    assert of_nodes(found, "gpu_utilization") == [pytest.approx(utilization)]
    assert list(dropped(found)) == reasons


@pytest.mark.parametrize(
    ("node", "rate"),
    [("dip", 2e7), ("clock", 2e7), ("bonded", 1e8), ("borrowed", 1e8), ("filtered", 1e8)],
)
def test_traffic_is_right_despite_a_bad_sample_or_a_bond(ask, node, rate):
    assert of_nodes(ask(node), "receive_bytes_per_second") == [pytest.approx(rate, rel=0.01)]


@pytest.mark.parametrize("node", ["eks", "gke", "aks", "antrea"])
def test_pods_veth_is_no_link_at_its_limit(ask, node):
    found = ask(node)
    assert found["verdict"] == "inconclusive"
    assert of_nodes(found, "receive_bytes_per_second") == [pytest.approx(2e7, rel=0.01)]


def test_node_that_is_a_container_keeps_its_own_end_of_a_veth(ask):
    assert of_nodes(ask("container"), "receive_bytes_per_second")[0] > 9.5 * 125e6


def test_default_series_of_dcgm_exporter_show_compute(ask):
    found = ask("stock")
    assert (found["verdict"], found["cause"], found["confidence"]) == ("compute", "gpu", "medium")
