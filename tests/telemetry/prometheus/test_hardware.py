"""Faults read from a real Prometheus: our collector's series, dcgm-exporter's and node_exporter's.

node_exporter is the real program, on a made-up sysfs. The other series are generated.
"""

import pytest

from telemetry.stores.prometheus.exporters import NODE_EXPORTER
from tests import servers
from tests.collectors.exporter.scrapes import get, parsed
from tests.collectors.sources.readings import write
from tests.commands import diagnosed
from tests.telemetry.prometheus import test_pods, test_unwrapped
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.prometheus.scrapes import prometheus_with
from tests.telemetry.prometheus.test_pods import START, WORKING

SECONDS = range(0, 900, 15)
WHEN = ("--start", f"{START:.0f}", "--end", f"{START + 880:.0f}")
JOBS = [
    SlurmJob("100", START + 60, START + 600, {"a": (0, 1), "b": (0, 1)}, state="failed"),
    SlurmJob("101", START + 60, START + 800, {"a": (2,)}, owner="ben"),
]


def over_time(name, labels, value_at):
    values = ((second, value_at(second)) for second in SECONDS)
    return [(START + second, name, labels, value) for second, value in values if value is not None]


def from_our_collector():
    """GPU 1 fails as job 100 ends, and GPU 2 had failed before the jobs. A port on a is slow."""
    yield from history(JOBS, START, START + 900)
    for index, failed_at in ((1, 595), (2, 30)):
        gpu = {"node": "a", "gpu": f"GPU-a-{index}"}
        yield from over_time(
            "telemetry_gpu_xid_timestamp_seconds",
            gpu | {"xid": "48"},
            lambda second, at=failed_at: START + at if second > at else None,
        )
        yield from over_time(
            "telemetry_gpu_errors_total",
            gpu | {"kind": "ecc_uncorrected"},
            lambda second, at=failed_at: second > at + 10,
        )
    for node, speed in (("a", 12.5e9), ("b", 50e9)):
        port = {"node": node, "port": "mlx5_0/1"}
        yield from over_time("telemetry_rdma_port_up", port, lambda _: 1)
        yield from over_time(
            "telemetry_rdma_port_speed_bytes_per_second", port, lambda _, own=speed: own
        )


def dcgm(host, index, name, value_at, **labels):
    labels |= {"gpu": str(index), "UUID": f"GPU-{host}{index}", "instance": "10.1.1.1:9400"}
    return over_time(f"DCGM_FI_DEV_{name}", labels | {"Hostname": host}, value_at)


def from_dcgm_exporter():
    for host in ("held", "changed", "appeared"):
        yield from test_unwrapped.gpus(host, **WORKING)
    yield from dcgm("held", 0, "XID_ERRORS", lambda _: 79)
    yield from dcgm("held", 0, "PCIE_REPLAY_COUNTER", lambda _: 10**6)
    yield from dcgm("held", 1, "UNCORRECTABLE_REMAPPED_ROWS", lambda _: 2)
    yield from dcgm("held", 1, "ECC_DBE_VOL_TOTAL", lambda second: (second > 400) * 2.0**63)
    yield from dcgm("changed", 0, "XID_ERRORS", lambda second: 0 if second < 400 else 74)
    yield from dcgm("changed", 1, "PCIE_REPLAY_COUNTER", lambda second: second)
    yield from dcgm("changed", 2, "ROW_REMAP_FAILURE", lambda _: 1)
    yield from dcgm("appeared", 1, "XID_ERRORS", lambda s: 95 if s > 400 else None, err_code="95")
    for index, lanes in enumerate((4, 16, 1)):  # The third is idle.
        yield from dcgm("appeared", index, "PCIE_LINK_WIDTH", lambda _, own=lanes: own)


def of_a_pod():
    yield from test_pods.pod("wmt-0", "ib1", gpus=1, dcgm=WORKING)
    labels = {"namespace": "team", "pod": "wmt-0", "gpu": "0", "UUID": "GPU-wmt-0"}
    yield from over_time("DCGM_FI_DEV_XID_ERRORS", labels, lambda second: 119 * (second > 400))


def from_node_exporter(folder):
    """On ib1, port 0 goes down for good and port 1 is slow. Port 2 has no cable on either node."""
    address = f"127.0.0.1:{servers.free_port()}"
    program = servers.program("prometheus-node-exporter", "node_exporter")
    flags = ["--collector.disable-defaults", "--collector.infiniband", f"--path.sysfs={folder}"]
    down, fine = ("1: DOWN", "10 Gb/sec (4X SDR)"), ("4: ACTIVE", "400 Gb/sec (4X NDR)")
    slow = ("4: ACTIVE", "100 Gb/sec (1X NDR)")

    def scrape(*ports):
        for number, (state, rate) in enumerate(ports):
            device = folder / f"class/infiniband/mlx5_{number}"
            write(device, dict.fromkeys(("board_id", "fw_ver", "hca_type"), "x"))
            files = {"state": state, "phys_state": "5: LinkUp", "rate": rate}
            counters = ("link_downed", "symbol_error", "port_rcv_errors")
            write(device / "ports/1", files | {f"counters/{name}": 0 for name in counters})
        served = parsed(get(f"http://{address}/metrics").text)
        return [sample for sample in served if sample[0].startswith("node_infiniband")]

    command = [program, *flags, f"--web.listen-address={address}"]
    with servers.serving(command, folder, lambda: servers.answers(f"http://{address}")):
        healthy, before = scrape(fine, fine, down), scrape(fine, slow, down)
        after = scrape(down, slow, down)
    for second in SECONDS:
        for node, served in (("ib0", healthy), ("ib1", before if second < 400 else after)):
            own = [*served, ("node_uname_info", {"nodename": node}, 1)]
            for name, labels, value in own:
                yield START + second, name, labels | {"instance": f"{node}:9100"}, value


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    exported = from_node_exporter(tmp_path_factory.mktemp("sysfs"))
    return [*from_our_collector(), *from_dcgm_exporter(), *of_a_pod(), *exported]


@pytest.fixture(scope="module")
def faults(tmp_path_factory, samples):
    with prometheus_with(tmp_path_factory.mktemp("hardware"), samples) as url:

        def diagnose(*words):
            found = diagnosed(*words, "--prometheus", url)["hardware_faults"]
            return {(each["node"], each["part"], each["kind"], each["explains"]) for each in found}

        yield diagnose


def test_job_on_a_shared_node_has_its_own_gpus_faults_and_none_from_before_it(faults):
    assert faults("100") == {
        ("a", "GPU 1", "xid", "failure"),
        ("a", "GPU 1", "ecc", "failure"),
        ("a", "RDMA port mlx5_0/1", "port-slow", None),
    }
    assert faults("101") == set()


def test_dcgm_exporters_xid_counts_when_it_changes_or_appears_and_not_while_it_is_held(faults):
    assert faults("--nodes", "held,changed,appeared", *WHEN) == {
        ("changed", "GPU 0", "xid", None),
        ("changed", "GPU 1", "pcie-replays", None),
        ("changed", "GPU 2", "row-remapping", None),
        ("appeared", "GPU 1", "xid", None),
        ("appeared", "GPU 0", "pcie-link", None),
    }


def test_node_exporter_shows_ports_that_are_down_or_slow(faults):
    assert faults("--nodes", "ib0,ib1", *WHEN) == {
        ("ib1", "RDMA port mlx5_0/1", "port-down", None),
        ("ib1", "RDMA port mlx5_1/1", "port-slow", None),
    }


def test_node_exporter_serves_every_port_metric_that_is_read(samples):
    wanted = {each.exporter_name for each in NODE_EXPORTER if each.device_label == "port"}
    assert set() < wanted <= {name for _, name, _, _ in samples}


def test_pod_has_the_faults_of_its_gpu(faults):
    assert faults("--namespace", "team", "--pod", "wmt-0", *WHEN) == {
        ("wmt-0", "GPU 0", "xid", None)
    }
