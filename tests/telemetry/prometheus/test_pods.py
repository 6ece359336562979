"""Series in the shapes that cAdvisor, dcgm-exporter and kube-state-metrics document."""

import json

import pytest

from telemetry import cli
from tests.commands import diagnosed
from tests.telemetry.prometheus import test_unwrapped
from tests.telemetry.prometheus.scrapes import prometheus_with, victoria_with
from tests.telemetry.prometheus.test_unwrapped import GIGABIT, NOW, SPINNING

START = NOW - 1800  # When the nodes' series begin, for 900 s.
IN_A_POD = {"namespace": "monitoring", "pod": "exporter-x", "container": "exporter"}


def series(life, gauges=(), rates=()):
    for second in range(0, life[1], 30):
        when = START + life[0] + second
        yield from ((when, name, labels, value) for name, labels, value in gauges)
        yield from ((when, name, labels, rate * second) for name, labels, rate in rates)


def pod(name, host="spare", life=(0, 900), cores=0.4, limit=4, traffic=1e3, **more):
    own = {"namespace": more.get("namespace", "team"), "pod": name}
    group = f"/kubepods/pod-{name}"
    train = own | {"container": "train", "id": f"{group}/{life[0]}"}
    pause = own | {"container": "POD", "id": f"{group}/pause"}
    rates = [
        ("container_cpu_usage_seconds_total", labels | {"cpu": "total"}, used)
        for labels, used in (
            (train, cores),
            (pause, 1e-5),
            (own | {"container": "proxy", "id": f"{group}/proxy"}, cores / 10),
            (own | {"id": group}, cores * 1.1),
        )
    ]
    rates.append(("container_cpu_cfs_throttled_periods_total", train, more.get("throttled", 0)))
    for device in ("/dev/sda", "/dev/dm-0"):
        rates.append(
            ("container_fs_reads_bytes_total", train | {"device": device}, more.get("read", 0))
        )
    links = {"eth0": traffic, "tunl0": 0} | ({more["veth"]: traffic} if "veth" in more else {})
    rates += [
        (f"container_network_{way}_bytes_total", labels | {"interface": link}, moved)
        for link, moved in links.items()
        for way in ("receive", "transmit")
        for labels in (pause, train)
    ]
    rates += [(n, labels | {"job": "second-scraper"}, rate) for n, labels, rate in rates]
    renamed = IN_A_POD | {f"exported_{key}": value for key, value in own.items()}
    of_train = renamed | {"exported_container": "train"}
    info = renamed | {"node": host, "host_network": more.get("host_network", "false")}
    gauges = [("kube_pod_info", info, 1)]
    gauges += [
        ("kube_pod_container_resource_limits", of_train | {"resource": resource}, amount)
        for resource, amount in (("cpu", limit), ("nvidia_com_gpu", more.get("gpus")))
        if amount
    ]
    gauges += [
        (f"DCGM_FI_{metric}", of_train | {"gpu": "0", "UUID": f"GPU-{name}"}, value)
        for metric, value in more.get("dcgm", {}).items()
    ]
    return series(life, gauges, rates)


def served_by_our_collector(*loads):
    """For pods on one node. The node's own card carries far more than they do."""
    link = {"node": "gpu1", "link": "ens5", "direction": "receive"}
    yield from series((0, 900), rates=[("telemetry_link_bytes_total", link, 1e9)])
    clocks = [("telemetry_sample_timestamp_seconds", {"node": "gpu1"}, 1)]
    for load in loads:
        run = {
            "node": "gpu1",
            "owner": "root",
            "run_id": "probed",
            "started": f"{START + load:.3f}",
        }
        clocks.append(("telemetry_run_sample_timestamp_seconds", run, 1))
        rates = [
            ("telemetry_job_link_bytes_total", link | run | {"link": "eth0"}, load * 1e6),
            ("telemetry_job_cpu_seconds_total", run, load),
            ("telemetry_job_throttled_seconds_total", run, 0),
        ]
        yield from series((0, 900), [("telemetry_job_cpu_limit_cores", run, 4)], rates)
    yield from ((when, name, labels, when) for when, name, labels, _ in series((0, 900), clocks))


WORKING = {"DEV_GPU_UTIL": 100, "PROF_SM_ACTIVE": 0.8}
node = test_unwrapped.node
HISTORY = [
    *served_by_our_collector(1, 2),
    *pod("full-0", "a", traffic=0.85 * GIGABIT),
    *pod("full-1", "b", life=(120, 780), traffic=0.85 * GIGABIT),
    *pod("full-launcher", cores=0.001),
    *pod("full-0", namespace="other", cores=3.9),
    *pod("shared-0", "a", traffic=0.85 * GIGABIT, host_network="true"),
    *pod("shared-1", "a", traffic=0.85 * GIGABIT, host_network="true"),
    *pod("eks-0", "a", traffic=0.85 * GIGABIT, veth="eni4f1c2d3e5a6"),
    *pod("eks-1", "a", traffic=0.85 * GIGABIT, veth="eni4f1c2d3e5a6"),
    *node("a", traffic=0.9 * GIGABIT),
    *node("b", traffic=0.9 * GIGABIT),
    *pod("local-0", "quiet", traffic=0.9 * GIGABIT),
    *pod("local-1", "quiet", traffic=0.9 * GIGABIT),
    *node("quiet"),
    *pod("rdma-0", "fabric", gpus=1, dcgm=SPINNING),
    *node("fabric", infiniband=80 * GIGABIT),
    *pod("working-0", gpus=1, dcgm=WORKING),
    *pod("whole-0", "whole", gpus=3),
    *pod("blind-0", "whole", gpus=1, cores=3.9),
    *test_unwrapped.gpus("whole", **WORKING),
    *pod("throttled-0", cores=1.98, limit=2, throttled=9),
    *pod("unlimited-0", "big", cores=7.8, limit=None),
    *series((0, 900), [("kube_node_status_allocatable", {"node": "big", "resource": "cpu"}, 8)]),
    *pod("reader-0", "disk", read=5e7),
    *node("disk", read=5e7),
    *series(
        (0, 900), rates=[("node_pressure_io_waiting_seconds_total", {"instance": "disk:9100"}, 0.8)]
    ),
    *pod("again-0", life=(0, 300), cores=3.9),
    *pod("again-0", life=(420, 360), cores=1.0),
    *pod("again-0", life=(840, 60), cores=2.0),  # It crashed as it started.
]


@pytest.fixture(
    scope="module",
    params=[prometheus_with, pytest.param(victoria_with, marks=pytest.mark.extended)],
)
def url(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server"), HISTORY) as url:
        yield url


@pytest.fixture
def ask(url, capsys):
    def ask(pattern, *words, namespace="team"):
        flags = ("--prometheus", url, "--namespace", namespace, "--pod", pattern, *words)
        try:
            status = cli.main(["diagnose", "--json", *flags])
        except SystemExit as usage:
            status = usage.code
        out, err = capsys.readouterr()
        return (status, err) if status else json.loads(out)

    return ask


@pytest.mark.parametrize(
    ("pattern", "verdict", "cause", "missing"),
    [
        ("rdma-0", "network", "bandwidth", ""),
        ("local-?", "inconclusive", None, "--link-rate"),  # It never reaches the node's card.
        ("working-.*", "compute", "gpu", ""),
        ("whole-[0-3]", "compute", "gpu", ""),
        ("blind-0", "inconclusive", None, "The GPUs of blind-0"),
        ("throttled-0", "compute", "throttled", ""),
        ("unlimited-0", "compute", "cpu", ""),
        ("reader-0", "io", "disk", ""),
    ],
)
def test_verdict_goes_as_far_as_the_pods_series_do(ask, pattern, verdict, cause, missing):
    found = ask(pattern)
    assert (found["verdict"], found["cause"]) == (verdict, cause)
    assert found["confidence"] != "high"
    assert missing in " ".join(found["missing"])


def test_pause_containers_sidecars_launchers_and_second_scrapers_are_left_out(ask):
    found = ask("full-*")
    assert (found["verdict"], found["cause"], found["coverage"]) == ("network", "bandwidth", 1)
    assert [each["name"] for each in found["nodes"]] == ["full-0", "full-1"]
    for each in found["nodes"]:
        assert each["receive_bytes_per_second"] == pytest.approx(0.85 * GIGABIT, rel=0.02)
        assert each["cpu_busy"] == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize("pods", ["shared-0, shared-1", "eks-*"])
def test_pods_on_the_hosts_network_count_its_traffic_once(ask, pods):
    found = ask(pods)
    received = sum(each["receive_bytes_per_second"] for each in found["nodes"])
    assert (found["verdict"], received) == ("network", pytest.approx(0.85 * GIGABIT, rel=0.02))
    assert "host's network" in " ".join(found["missing"])


def test_newest_start_that_lasted_is_judged_and_end_chooses_an_earlier_one(ask):
    newest, earlier = ask("again-0"), ask("again-0", "--end", f"{START + 400:.0f}")
    busy = [each["nodes"][0]["cpu_busy"] for each in (newest, earlier)]
    assert busy == pytest.approx([0.25, 0.975], rel=0.02)
    assert "Earlier starts of again-0" in " ".join(newest["missing"])


def test_pattern_stays_text_and_an_unknown_one_lists_the_pods(ask):
    status, message = ask("f.ll-0")
    assert (status, "That namespace had again-0" in message) == (1, True)
    assert "check --namespace" in ask("*", namespace="nobody")[1]
    assert ask('x"} or up{a="')[0] == ask("full-0", namespace='team",a="')[0] == 2
    assert ask("full-0", "--nodes", "a")[0] == 2


def test_probed_pods_on_one_node_add_up_and_keep_their_own_links(url):
    (summary,) = diagnosed("probed", "--prometheus", url)["nodes"]
    assert summary["receive_bytes_per_second"] == pytest.approx(3e6, rel=0.02)
    assert summary["cpu_busy"] == pytest.approx(3 / 8, rel=0.02)
