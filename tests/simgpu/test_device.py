"""The simulated GPU itself, under the CUDA build of PyTorch."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.simgpu import machine

HERE = Path(__file__).parent
PRODUCT_SECONDS = 0.02  # 2 GFLOP at 0.1 TFLOP/s.
COPY_SECONDS = 0.25  # 50 MB at 200 MB/s.
LARGE_BYTES = 20e6
BUS_BYTES_PER_SECOND = 200e6
RDMA_BYTES_PER_SECOND = 100e6

READ_NVML = """
import json, pynvml as nvml
nvml.nvmlInit()
def read(gpu):
    pcie, nvlink = nvml.nvmlDeviceGetFieldValues(gpu, [(198, 0), (138, 0xFFFFFFFF)])
    return {
        "uuid": nvml.nvmlDeviceGetUUID(gpu),
        "pcie_receive_bytes": pcie.value.uiVal,
        "nvlink_transmit_bytes": None if nvlink.nvmlReturn else 1024 * nvlink.value.ullVal,
        "generation": nvml.nvmlDeviceGetCurrPcieLinkGeneration(gpu),
        "width": nvml.nvmlDeviceGetCurrPcieLinkWidth(gpu),
    }
gpus = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
print(json.dumps([read(gpu) for gpu in gpus]))
"""


def output_of(node, *command):
    environment = os.environ | node.wrapper_environment()
    return subprocess.check_output(command, env=environment, text=True)


def read_nvml(node):
    return json.loads(output_of(node, sys.executable, "-c", READ_NVML))


@contextmanager
def started(node, script, *arguments, **options):
    command = [*node.job_prefix(), machine.PYTHON, HERE / script, *map(str, arguments)]
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module", autouse=True)
def built():
    if reason := machine.why_not():
        pytest.skip(reason)
    machine.build()


@pytest.fixture(scope="module")
def one_gpu(tmp_path_factory):
    node = machine.Node(tmp_path_factory.mktemp("one"), 0, tflops=0.1, pcie_bytes_per_second=200e6)
    with started(node, "one_gpu.py", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == "change\n"
        node.set(tflops=0.2)
        seen = json.loads(job.communicate("\n", timeout=60)[0])
    return seen | {"nvml": read_nvml(node)[0]}


def run_four_gpus(folder, **options):
    options |= {"gpus": 2, "bus_bytes_per_second": BUS_BYTES_PER_SECOND}
    nodes = [machine.Node(folder, number, **options) for number in range(2)]
    with ExitStack() as stack:
        jobs = [stack.enter_context(started(n, "four_gpus.py", folder, n.number)) for n in nodes]
        assert [job.wait(120) for job in jobs] == [0, 0]
    return nodes, [json.loads((folder / str(rank)).read_text()) for rank in range(4)]


@pytest.fixture(scope="module")
def on_tcp(tmp_path_factory):
    return run_four_gpus(tmp_path_factory.mktemp("tcp"))


@pytest.fixture(scope="module")
def on_rdma(tmp_path_factory):
    return run_four_gpus(
        tmp_path_factory.mktemp("rdma"),
        bus="nvlink",
        rdma_bytes_per_second=RDMA_BYTES_PER_SECOND,
        rdma_rated_bytes_per_second=2 * RDMA_BYTES_PER_SECOND,
    )


@pytest.fixture(params=["on_tcp", "on_rdma"])
def ranks(request):
    return request.getfixturevalue(request.param)[1]


def test_products_take_their_operations_over_the_speed(one_gpu):
    expected = {"mm": PRODUCT_SECONDS, "linear": PRODUCT_SECONDS, "bmm": 3 * PRODUCT_SECONDS}
    assert one_gpu["products"] == pytest.approx(expected, rel=0.01)


def test_graph_replay_obeys_a_change_of_speed(one_gpu):
    assert one_gpu["replays"] == pytest.approx([4 * PRODUCT_SECONDS, 2 * PRODUCT_SECONDS], rel=0.01)


def test_only_a_timing_event_stops_overlap_in_a_single_hardware_queue(one_gpu):
    expected = {"plain": 2 * PRODUCT_SECONDS, "timing": 4 * PRODUCT_SECONDS}
    assert one_gpu["overlap"] == pytest.approx(expected, rel=0.01)


def test_host_blocks_when_the_launch_queue_is_full(one_gpu):
    assert one_gpu["launches"]["few"] < 0.1 + PRODUCT_SECONDS
    assert one_gpu["launches"]["many"] > 15 * PRODUCT_SECONDS


def test_only_a_pageable_copy_blocks_the_host(one_gpu):
    copies = one_gpu["copies"]
    assert copies["values"] == [1, 2, 3]
    assert copies["is_pinned"] == [False, True]
    assert copies["pinned_host"] < COPY_SECONDS / 2 < COPY_SECONDS <= copies["pageable_host"]
    assert copies["pinned_device"] == pytest.approx(COPY_SECONDS, rel=0.01)


def test_nvml_counts_copies_on_a_link_that_fits_their_rate(one_gpu):
    nvml = one_gpu["nvml"]
    assert nvml["pcie_receive_bytes"] == pytest.approx(3 * 50e6, rel=0.01)
    assert (nvml["generation"], nvml["width"]) == (1, 1)


def test_timing_events_and_synchronizations_are_counted(one_gpu):
    assert one_gpu["counts"] == [1, 1]


def test_query_of_an_event_ruins_a_global_capture(one_gpu):
    assert one_gpu["query_in_capture"]["relaxed"] is None
    assert "capture" in one_gpu["query_in_capture"]["global"]


def test_small_reductions_are_computed(ranks):
    everywhere = {"sum": 10, "avg": 2.5, "max": 4, "min": 1, "product": 24, "premul": 5}
    for rank, seen in enumerate(ranks):
        own = {"scattered": 6 + 40 * rank, "rooted": 10 if rank == 2 else rank + 1}
        assert seen["reductions"] == everywhere | own


def test_small_exchanges_move_their_values(ranks):
    for rank, seen in enumerate(ranks):
        assert seen["exchanges"] == {
            "gathered": [0, 1, 2, 3],
            "broadcast": 3,
            "uneven": [sender for sender in range(4) for _ in range(rank)],
            "passed": (rank - 1) % 4,
        }


def test_group_split_off_within_a_node_runs_at_the_rate_of_the_bus(ranks):
    assert [seen["local_sum"] for seen in ranks] == [1, 1, 5, 5]
    fastest = min(seen["local_seconds"] for seen in ranks)
    assert fastest == pytest.approx(LARGE_BYTES / BUS_BYTES_PER_SECOND, rel=0.05)


def test_each_gpu_has_its_own_uuid_and_bus_counters(on_rdma):
    nodes, ranks = on_rdma
    gpus = [gpu for node in nodes for gpu in read_nvml(node)]
    assert [gpu["uuid"] for gpu in gpus] == [seen["uuid"] for seen in ranks]
    assert len({gpu["uuid"] for gpu in gpus}) == 4
    # The ring of all four leaves each node through its second GPU.
    local, ring = 2 * LARGE_BYTES, 2 * 1.5 * LARGE_BYTES
    sent = [gpu["nvlink_transmit_bytes"] for gpu in gpus]
    assert sent == pytest.approx([local + ring, local] * 2, rel=0.01)


def test_ring_across_nodes_runs_at_the_rate_of_the_rdma_port(on_rdma):
    fastest = min(seen["world_seconds"] for seen in on_rdma[1])
    assert fastest == pytest.approx(1.5 * LARGE_BYTES / RDMA_BYTES_PER_SECOND, rel=0.05)


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace needs root")
def test_rdma_port_appears_in_sysfs_with_its_traffic(on_rdma):
    node = on_rdma[0][0]
    port = Path("/sys/class/infiniband", machine.RDMA_PORT)
    counters = [port / "counters" / name for name in machine.RDMA_COUNTERS[:3]]
    files = [port / "rate", "/sys/class/net/lo/ifindex", *counters]
    rate, loopback, *counts = output_of(node, *node.wrapper_prefix(), "cat", *files).splitlines()
    assert (rate, loopback) == ("1.6 Gb/sec (4X)", "1")
    ring = 2 * 1.5 * LARGE_BYTES
    assert list(map(int, counts)) == pytest.approx([ring / 4, ring / 4, ring / 8], rel=0.01)
