"""GPUs and RDMA, on generated traces only."""

import pytest

from collectors import metrics
from telemetry.analysis import diagnose
from tests.accuracy.withheld import counters_alone
from tests.telemetry.analysis.generated import MB, generated, gpu, link


def on_gpus(counters, **options):
    return generated(counters, device="cuda", **options)


def answer(run):
    found = diagnose(run)
    return found.verdict, found.cause


def test_gpu_at_work_is_compute_bound():
    assert answer(on_gpus(gpu() | link(100 * MB), compute=0.5, transfer=0.01)) == ("compute", "gpu")


def test_gpu_spinning_at_100_percent_in_a_collective_is_network_bound():
    run = on_gpus(gpu(watts=150) | link(100 * MB, 0.8), compute=0.2, transfer=0.8)
    assert answer(run) == answer(counters_alone(run)) == ("network", "bandwidth")
    assert any("100% busy but draw 21%" in sentence for sentence in diagnose(run).evidence)


def test_collectives_that_the_probe_missed_are_not_taken_for_compute():
    run = on_gpus(gpu(watts=230) | link(100 * MB, 0.8), compute=1.0, collectives=0, payload_bytes=0)
    assert (diagnose(run).verdict, diagnose(run).confidence) == ("network", "medium")


def test_utilization_alone_never_makes_a_run_compute_bound():
    counters = gpu(watts=None) | link(100 * MB)
    run = on_gpus(counters, compute=1.0, collectives=0, payload_bytes=0)
    assert diagnose(run).verdict == diagnose(counters_alone(run)).verdict == "inconclusive"


def test_activity_that_reads_zero_on_a_working_gpu_is_not_believed():
    run = counters_alone(on_gpus(gpu(sm=0.0) | link(100 * MB), compute=1.0))
    assert answer(run) == ("compute", "gpu")


def test_gpu_that_waits_for_python_is_host_bound():
    run = on_gpus(gpu(0.2, 120), ranks=1, nodes=1, compute=0.5, starved=0.5)
    assert answer(run) == ("compute", "host")


def test_hot_gpu_is_throttled():
    run = on_gpus(gpu(clock=0.6, thermal=1), ranks=1, nodes=1, compute=0.5)
    assert answer(run) == ("compute", "throttled")


def test_quiet_tcp_says_nothing_against_a_full_rdma_port():
    port = link(10_000 * MB, 0.8, "mlx5_0/1", rated=12_500 * MB, tcp=False)
    run = on_gpus(
        gpu(watts=150) | link(1000) | port, compute=0.2, transfer=0.8, gradient_bytes=1e10
    )
    found = diagnose(run)
    assert (found.cause, found.confidence, found.network.link) == ("bandwidth", "high", "mlx5_0/1")


def test_idle_rdma_port_beside_a_full_ethernet_link_is_pointed_out():
    port = link(0, name="mlx5_0/1", rated=12_500 * MB, tcp=False)
    run = on_gpus(gpu(watts=150) | link(100 * MB, 0.8) | port, compute=0.2, transfer=0.8)
    assert "NCCL_IB_HCA=mlx5_0" in diagnose(run).advice[0]


@pytest.mark.parametrize(
    ("bus", "transfer", "expected"),
    [("pcie", 0.5, ("network", "intra-node")), ("nvlink", 0.02, ("compute", "gpu"))],
)
def test_one_node_is_bound_by_pcie_and_not_by_nvlink(bus, transfer, expected):
    moved = {metrics.GPU_BUS_BYTES.series(gpu="a", bus=bus, direction="transmit"): 4e9}
    run = on_gpus(gpu() | moved, nodes=1, compute=0.2, transfer=transfer, gradient_bytes=4e9)
    assert answer(run) == expected


def test_counters_that_refresh_once_a_second_give_no_ceiling_and_no_compute_verdict():
    counters = gpu(watts=150) | link(100 * MB, tcp=False, active=1.0)
    found = diagnose(on_gpus(counters, compute=0.2, transfer=0.8))
    assert (found.verdict, found.cause, found.confidence) == ("network", None, "medium")
    assert found.network.sustained_bytes_per_second is None


INFINIBAND = {"name": "mlx5_0/1", "rated": 12_500 * MB, "tcp": False}


def test_many_ranks_and_buckets_on_a_full_link_are_bound_by_bandwidth():
    counters = gpu(watts=150) | link(9400 * MB, 0.8, **INFINIBAND)
    run = on_gpus(
        counters,
        ranks=64,
        nodes=8,
        steps=12,
        compute=0.2,
        transfer=0.8,
        collectives=40,
        gradient_bytes=5e9,
    )
    assert answer(run) == ("network", "bandwidth")


def test_pipeline_over_nvlink_is_not_network_bound():
    moved = {metrics.GPU_BUS_BYTES.series(gpu="a", bus="nvlink", direction="transmit"): 4e8}
    run = on_gpus(gpu() | moved, ranks=8, nodes=1, compute=0.3, transfer=0.7, gradient_bytes=4e8)
    assert diagnose(run).verdict != "network"


def test_busy_gpus_that_do_little_work_give_no_confident_compute_verdict():
    run = on_gpus(gpu(sm=0.08) | link(0), compute=1.0, collectives=0, payload_bytes=0)
    assert diagnose(run).confidence == "low"


def test_side_traffic_on_tcp_blames_no_node_and_no_loss_where_rdma_is_used():
    def counters(node):
        tcp = {
            metrics.TCP_BUSY_SECONDS: 0.3 * (node == 0),
            metrics.TCP_RETRANSMITS: 1,
            metrics.TCP_SEGMENTS: 20,
        }
        side = {metric.series(path="remote"): value for metric, value in tcp.items()}
        return gpu(watts=150) | link(9400 * MB, 0.8, **INFINIBAND) | side

    found = diagnose(
        on_gpus(counters, ranks=4, nodes=4, compute=0.2, transfer=0.8, gradient_bytes=6e9)
    )
    assert found.cause == "bandwidth"
    assert "leave that node out" not in " ".join(found.advice)


def test_marked_job_is_judged_by_the_gpus_in_use_and_with_less_confidence():
    idle = {metrics.GPU_UTILIZATION.series(gpu=name): 0.0 for name in "bcdefgh"}
    found = diagnose(
        generated(gpu() | idle | link(0), 1, 1, device=None, compute=0.5, compute_cpu=0)
    )
    assert (found.cause, found.confidence) == ("gpu", "medium")


def test_busy_gpu_beside_a_prefetcher_is_not_io_bound_by_counters():
    disk = {
        metrics.CPU_SECONDS.series(mode="iowait"): 1.0,
        metrics.DISK_BYTES.series(disk="sda", operation="read"): 100 * MB,
    }
    run = on_gpus(gpu(watts=290) | disk, ranks=1, nodes=1, compute=1.0)
    assert diagnose(counters_alone(run)).verdict != "io"
