"""GPUs and RDMA, on generated traces only."""

from dataclasses import replace

import pytest

from collectors import metrics
from telemetry.analysis import diagnose
from telemetry.models.changes import scenario
from telemetry.models.run import CollectiveTraffic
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


NDR = {"name": "mlx5_0/1", "rated": 50_000 * MB, "tcp": False}


def flow(kind, carries, leaves_node=True):
    return CollectiveTraffic(kind, "0-1", 2, leaves_node, carries, 10, 100 * MB)


def counted(run, *flows):
    return replace(run, collectives=flows)


def sending(sent, gradients=0.0, untimed=0.0, blocking=0.0, local_wait=0.0):
    """The columns of a probe that counts bytes. Three of the arguments are shares of `sent`."""
    return {
        "payload_bytes": sent,
        "sent_bytes": sent,
        "sent_gradient_bytes": gradients * sent,
        "untimed_bytes": untimed * sent,
        "blocking_bytes": blocking * sent,
        "local_wait": local_wait,
    }


def predicted(run, change):
    return diagnose(run, [scenario(change)]).what_if[0]


def test_idle_interface_of_unknown_speed_is_not_advised_in_place_of_rdma():
    counters = gpu(watts=150) | link(0) | link(40_000 * MB, **NDR)
    found = diagnose(on_gpus(counters, compute=0.2, transfer=0.8, gradient_bytes=4e10))
    assert found.cause == "bandwidth"
    assert "eth0" not in " ".join(found.advice)


def test_short_bursts_on_rdma_give_no_ceiling_to_blame_a_pipeline_bubble_on():
    port = link(1000 * MB, 1.0, **NDR)  # Busy for 2% of the time, yet it shows a plateau.
    run = on_gpus(gpu() | port, compute=0.5, transfer=0.5, **sending(1000 * MB))
    found = diagnose(counted(run, flow("send", "activations")))
    assert found.verdict == "compute"
    assert found.network.wire_seconds_per_step == pytest.approx(0.02)
    assert "tops out" not in " ".join(found.evidence)
    assert diagnose(counters_alone(run)).verdict != "network"


def test_rdma_port_is_slower_than_rated_only_by_the_time_that_it_waited():
    waits = {metrics.LINK_TRANSMIT_WAIT_SECONDS.series(link="mlx5_0/1"): 0.78}
    ticks = {metrics.LINK_TRANSMIT_WAIT.series(link="mlx5_0/1"): 1000}
    held_up, ticking = (
        on_gpus(gpu() | link(1000 * MB, 0.8, **NDR) | seen, compute=0.2, transfer=0.8)
        for seen in (waits, ticks)
    )
    assert answer(held_up) == ("network", "bandwidth")
    assert diagnose(held_up).network.wire_seconds_per_step == pytest.approx(0.8)
    assert diagnose(ticking).verdict != "network"


@pytest.mark.parametrize("traffic", [sending(100 * MB), {"payload_bytes": 0}])
def test_gpu_that_idles_under_a_cpu_optimizer_is_not_waiting_for_the_network(traffic):
    counters = gpu(utilization=0.25, watts=280, sm=0.22) | link(100 * MB, 0.7)
    found = diagnose(on_gpus(counters, compute=0.25, optimizer=0.75, **traffic))
    assert (found.verdict, found.cause) == ("compute", "host")
    assert "optimizer takes 750 ms" in found.evidence[0]


def test_gpu_with_no_figures_is_unknown_and_not_idle():
    timed = on_gpus(link(100 * MB, 0.5), compute=1.0, **sending(100 * MB))
    untimed = on_gpus(link(100 * MB, 0.9), compute=1.0, collectives=0, payload_bytes=0)
    assert answer(timed) == ("compute", "gpu")
    assert diagnose(untimed).verdict == "inconclusive"


def test_slow_bus_is_named_in_a_job_of_several_nodes():
    counters = gpu() | link(100 * MB, 0.05)
    traffic = sending(100 * MB, local_wait=0.7)
    run = on_gpus(counters, ranks=4, compute=0.25, transfer=0.75, **traffic)
    run = counted(run, flow("all-gather", "parameters", leaves_node=False))
    assert answer(run) == ("network", "intra-node")
    assert "all-gather of parameters" in " ".join(diagnose(run).evidence)


def named(run):
    return replace(run, ranks=tuple(replace(rank, gpu="a") for rank in run.ranks))


def pcie(name, received, sent=0.0):
    return {
        metrics.GPU_BUS_BYTES.series(gpu=name, bus="pcie", direction="receive"): received,
        metrics.GPU_BUS_BYTES.series(gpu=name, bus="pcie", direction="transmit"): sent,
        metrics.GPU_BUS_SPEED.series(gpu=name, bus="pcie"): 16e9,
    }


def test_traffic_of_a_neighbours_gpu_changes_nothing():
    counters = gpu(watts=300) | pcie("a", 0) | pcie("b", 8e9, 8e9)
    run = named(on_gpus(counters, nodes=1, compute=1.0, collectives=0, payload_bytes=0))
    assert diagnose(run).shares.compute == pytest.approx(1)


@pytest.mark.parametrize(
    ("utilization", "expected"), [(0.3, ("io", "host-to-device")), (1.0, ("compute", "gpu"))]
)
def test_copies_from_the_host_are_named_unless_kernels_hide_them(utilization, expected):
    run = on_gpus(gpu(utilization) | pcie("a", 8e9), ranks=1, nodes=1, compute=1.0)
    assert answer(named(run)) == expected


@pytest.mark.parametrize(("utilization", "verdict"), [(0.2, "io"), (1.0, "compute")])
def test_time_between_steps_counts_as_loading_only_if_the_gpu_idles(utilization, verdict):
    phases = {"compute": 0.2, "other": 0.8, "other_cpu": 0.8, "batches": 0}
    found = diagnose(on_gpus(gpu(utilization), ranks=1, nodes=1, **phases))
    assert found.verdict == verdict
    assert found.cause != "host"
    if verdict == "io":
        assert (found.cause, found.confidence) == ("preprocessing", "medium")
        assert found.evidence[0].startswith("Between steps: 800 ms")


@pytest.mark.parametrize(
    ("wire", "blocking", "waited"), [(0.7, 1.0, 0.7), (0.5, 0.0, 0.0), (0.9, 0.0, 0.7)]
)
def test_wait_inside_a_graph_follows_from_its_bytes_and_the_link(wire, blocking, waited):
    traffic = sending(100 * MB, gradients=1, untimed=1, blocking=blocking)
    found = diagnose(on_gpus(gpu() | link(100 * MB, wire), compute=1.0, **traffic))
    assert found.exposed_shares.network == pytest.approx(waited, abs=0.01)
    assert found.confidence != "high"


def test_job_that_sends_no_gradients_gains_nothing_from_sending_fewer():
    traffic = sending(100 * MB, blocking=1)
    run = on_gpus(gpu() | link(100 * MB, 0.8), compute=0.2, transfer=0.8, **traffic)
    for change in ("gradients=0.5x", "accumulate=4"):
        assert predicted(run, change).speedup == pytest.approx(1, abs=0.01)
    assert "send no gradients" in predicted(run, "nodes=4").note
    assert "no_sync" not in " ".join(diagnose(run).advice)


def test_last_bucket_stays_exposed_on_a_faster_link():
    traffic = sending(100 * MB, gradients=1, blocking=0.5)
    run = on_gpus(gpu() | link(100 * MB, 0.8), compute=0.6, transfer=0.45, **traffic)
    assert predicted(run, "network=2x").step_seconds == pytest.approx(0.6 + 0.5 * 0.4, rel=0.02)


def test_faster_gpu_gains_nothing_while_it_waits_for_the_host():
    run = on_gpus(gpu(0.2, 120), ranks=1, nodes=1, compute=0.5, starved=0.5)
    assert predicted(run, "compute=2x").speedup == pytest.approx(1)


def test_latency_grows_with_the_depth_of_a_tree():
    trips = {metrics.TCP_ROUND_TRIP.series(path="remote"): 0.004}
    run = on_gpus(gpu() | link(MB) | trips, compute=0.2, transfer=0.8, collectives=100)
    assert predicted(run, "nodes=16").step_seconds == pytest.approx(0.2 + 4 * 0.8, rel=0.02)


def test_offloaded_optimizer_is_not_taken_for_its_copies():
    counters = gpu(0.25) | pcie("a", 2e9, 2e9)
    run = named(on_gpus(counters, ranks=1, nodes=1, compute=0.25, optimizer=0.75))
    assert answer(run) == ("compute", "host")


def test_long_optimizer_gets_no_cause_where_the_gpu_gives_no_figures():
    found = diagnose(on_gpus(link(0), ranks=1, nodes=1, compute=0.25, optimizer=0.75))
    assert (found.verdict, found.cause, found.confidence) == ("compute", None, "medium")


def test_wait_on_the_bus_inside_a_graph_is_that_of_the_steps_before_its_capture():
    def eagerly(seconds):
        return lambda step, _=None: seconds * (step <= 3)

    traffic = sending(MB, gradients=1) | {"payload_bytes": 12e9, "local_wait": eagerly(0.75)}
    traffic["untimed_bytes"] = lambda step, _: 12e9 * (step > 3)
    phases = {"compute": lambda step, _: 1 - 0.75 * (step <= 3), "transfer": eagerly(0.75)}
    found = diagnose(on_gpus(gpu() | link(MB), ranks=4, **phases, **traffic))
    assert (found.verdict, found.cause, found.confidence) == ("network", "intra-node", "medium")
    assert found.shares.network == pytest.approx(0.75, abs=0.02)


def test_gradients_between_nodes_do_not_promise_a_gain_on_the_bus():
    traffic = sending(100 * MB, gradients=1, local_wait=0.7)
    run = on_gpus(gpu() | link(100 * MB, 0.05), ranks=4, compute=0.25, transfer=0.75, **traffic)
    run = counted(run, flow("all-reduce", "activations", False), flow("all-reduce", "gradients"))
    for change in ("gradients=0.5x", "accumulate=4"):
        assert predicted(run, change).speedup < 1.05


def test_bubble_beside_tensor_parallelism_on_one_node_is_not_the_bus():
    moved = {metrics.GPU_BUS_BYTES.series(gpu="a", bus="nvlink", direction="transmit"): 12e9}
    traffic = sending(12e9, local_wait=0.05)
    run = on_gpus(gpu() | moved, ranks=8, nodes=1, compute=0.35, transfer=0.65, **traffic)
    run = counted(run, flow("all-reduce", "activations", False), flow("send", "activations", False))
    assert diagnose(run).shares.network < 0.1


@pytest.mark.parametrize("gradients", [1.0, 0.3])
def test_congested_fabric_is_not_confidently_taken_for_a_pipeline(gradients):
    traffic = sending(5000 * MB, gradients)
    run = on_gpus(gpu() | link(5000 * MB, **NDR), ranks=4, compute=0.3, transfer=0.7, **traffic)
    assert diagnose(run).confidence == "low"


def test_three_steps_say_as_much_as_none():
    run = on_gpus(gpu(watts=150) | link(100 * MB, 8), steps=3, compute=2, transfer=8)
    found = diagnose(run)
    assert (found.verdict, found.cause) == answer(counters_alone(run)) == ("network", "bandwidth")
    assert found.missing[0].startswith("More steps")
