"""Runs that are known by a log's step times, coarse captures, and what their owner states."""

from dataclasses import replace

import numpy as np
import pytest

from collectors import metrics
from collectors.metrics import DIRECTIONS
from telemetry.analysis import diagnose
from telemetry.models import changes
from telemetry.models.counters import Counters, Trace
from telemetry.models.given import Given
from tests.telemetry.analysis.generated import MB, capped, generated, gpu, link

GIGABIT = 1e9 / 8
# 100 MB of 32-bit gradients, of which a ring of four ranks moves 150 MB: 1.27 s at a gigabit.
JOB = {"parameters": 25_000_000, "nodes": 2, "gpus": 4, "gradient_bits": 32}


def logged(seconds, counters=None, data=0.0, **given):
    run = generated(counters, 1, 2 if counters else 1, device=None, gradient_bytes=0, data=data,
                    other=seconds - data)  # fmt: skip
    return replace(run, world_size=0, has_phases=False, given=Given(**given))


def capture(moved, user=0.1, kernel=0.0, drivers=0, sent=None, iowait=0.0, read=0):
    """For a step of one second on a node of 16 cores, as nmon sees it."""
    return {
        **{
            metrics.LINK_BYTES.series(link="eth0", direction=way): count
            for way, count in zip(DIRECTIONS, (moved, moved if sent is None else sent), strict=True)
        },
        metrics.CPU_SECONDS.series(mode="busy"): user + kernel,
        metrics.CPU_SECONDS.series(mode="iowait"): iowait,
        metrics.CPU_SECONDS.series(mode="idle"): 16 - user - kernel - iowait,
        metrics.DISK_BYTES.series(disk="sda", operation="read"): read,
        metrics.BUSIEST_CPU_SECONDS.series(mode="user"): user,
        metrics.BUSIEST_CPU_SECONDS.series(mode="kernel"): kernel,
        **({} if drivers is None else {metrics.GPU_DRIVERS.series(): drivers}),
    }


def said(found):
    return " ".join(found.evidence)


def test_step_times_alone_give_their_statistics_and_what_to_add():
    found = diagnose(logged(1.5))
    assert (found.verdict, found.step_seconds.median) == ("inconclusive", 1.5)
    assert all(word in " ".join(found.missing) for word in ("--link-rate", "--parameters", "nmon"))


@pytest.mark.parametrize(
    ("seconds", "verdict", "confidence"),
    [(1.4, "network", "medium"), (1.8, "network", "low"), (2.2, "inconclusive", "low")],
)
def test_stated_link_decides_only_when_compute_could_not_hide_it(seconds, verdict, confidence):
    found = diagnose(logged(seconds, link_bytes_per_second=GIGABIT, **JOB))
    assert (found.verdict, found.confidence, found.shares.compute) == (verdict, confidence, 0)
    assert "150 MB" in said(found)
    assert "Given, not measured" in said(found)


def test_assumed_gradient_width_is_said_and_lowers_the_confidence():
    found = diagnose(logged(1.4, link_bytes_per_second=GIGABIT, **JOB | {"gradient_bits": None}))
    assert (found.verdict, found.confidence) == ("network", "low")
    assert "Assumed: 32-bit gradients" in said(found)


@pytest.mark.parametrize("other", [{"nodes": 1}, {"strategy": "model"}, {"parameters": None}])
def test_stated_link_says_nothing_where_the_traffic_cannot_be_worked_out(other):
    found = diagnose(logged(1.4, link_bytes_per_second=GIGABIT, **JOB | other))
    assert found.verdict == "inconclusive"


def test_gradients_that_could_not_cross_the_stated_link_are_flagged_and_decide_nothing():
    found = diagnose(logged(0.7, link_bytes_per_second=GIGABIT, **JOB))
    assert found.verdict == "inconclusive"
    assert "150 MB a step cannot cross a link of 1 Gbit/s in 700 ms" in said(found)


@pytest.mark.parametrize("run", [logged(1, capture(200 * MB, drivers=1)), capped()])
def test_stated_link_slower_than_the_measured_traffic_is_flagged_and_ignored(run):
    found = diagnose(replace(run, given=Given(link_bytes_per_second=GIGABIT / 10)))
    assert found.evidence[0].startswith("The link cannot be 100 Mbit/s, as given: eth0")
    assert replace(found, evidence=found.evidence[1:]) == diagnose(run)


def test_fewer_stated_nodes_than_were_captured_are_flagged():
    assert "cannot be on 1 node" in said(diagnose(logged(1, capture(MB), nodes=1)))


def test_prediction_from_stated_facts_allows_for_compute_under_the_exchange():
    run = logged(1.4, link_bytes_per_second=GIGABIT, **JOB)
    (found,) = diagnose(run, [changes.scenario("network=100Gbit/s")]).what_if
    assert found.low < 1.4 - 1.27
    assert found.high > 3 * (1.4 - 1.27)


@pytest.mark.parametrize("rate", [None, 10 * GIGABIT])
@pytest.mark.parametrize("gpus", [{}, gpu(watts=None)])
@pytest.mark.parametrize("drivers", [1, None])
def test_mean_traffic_beside_gpus_that_may_be_at_work_decides_nothing(drivers, gpus, rate):
    counters = capture(110 * MB, drivers=drivers) | gpus
    assert diagnose(logged(1, counters, link_bytes_per_second=rate)).verdict == "inconclusive"


def test_traffic_that_fills_the_stated_link_outweighs_gpus_that_read_full():
    counters = capture(110 * MB, drivers=1) | gpu(watts=None)
    found = diagnose(logged(1, counters, link_bytes_per_second=GIGABIT))
    assert (found.verdict, found.cause, found.confidence) == ("network", "bandwidth", "medium")
    assert "GPUs read 100% busy, but" in said(found)


@pytest.mark.parametrize(
    ("counters", "verdict"),
    [
        (capture(10 * MB, user=0.25), "network"),
        (capture(10 * MB, user=0.45, kernel=0.55), "network"),  # MPI polls.
        (capture(10 * MB, user=0.95, kernel=0.05), "compute"),  # On one core of the sixteen.
        (capture(0.1 * MB, user=0.25), "inconclusive"),
        (capture(10 * MB, user=0.25, sent=0), "inconclusive"),
        (capture(10 * MB, user=0.25, iowait=0.7, read=50 * MB), "io"),
        (lambda node: capture(10 * MB, user=0.95 if node else 0.2), "compute"),  # A slow peer.
    ],
)
def test_capture_of_nodes_with_no_gpu_is_judged_by_the_busiest_core(counters, verdict):
    found = diagnose(logged(1, counters))
    assert (found.verdict, found.confidence) == (verdict, "low")


@pytest.mark.parametrize(
    ("sending", "step", "verdict"),
    [(0.9, 30, "network"), (0.5, 30, "inconclusive"), (0.9, 2, "inconclusive")],
)
def test_capture_that_resolves_a_step_shows_the_links_plateau(sending, step, verdict):
    run = logged(step, capture(0, drivers=1), **JOB)
    times = np.arange(*run.nodes[0].span, 1.0)
    steps, within = np.divmod((times - times[0]) / step, 1)
    trace = Trace(times, 158 * MB * (steps + np.minimum(within / sending, 1)))
    traffic = {metrics.LINK_BYTES.series(link="eth0", direction=way): trace for way in DIRECTIONS}
    nodes = (replace(n, counters=Counters(n.counters.traces | traffic)) for n in run.nodes)
    found = diagnose(replace(run, nodes=tuple(nodes)))
    assert (found.verdict, found.confidence) == (verdict, "low")
    assert "fits 32-bit gradients" in said(found)


def test_sharded_training_can_hide_its_traffic_under_both_passes():
    run = logged(2.4, link_bytes_per_second=GIGABIT, strategy="sharded", **JOB)
    assert "takes 1.91 s of its 2.4 s" in said(diagnose(run))
    assert diagnose(run).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("cpu", "kernel", "queued", "verdict"),
    [(1.0, 0.6, 0.0, "network"), (0.3, 0.0, 0.65, "compute")],
)
def test_polling_is_no_compute_and_queueing_for_a_core_is(cpu, kernel, queued, verdict):
    counters = link(10 * MB, 0.85 if kernel else None) | {
        metrics.JOB_CPU_LIMIT.series(): 1,
        metrics.JOB_CPU_SECONDS.series(): cpu,
        metrics.JOB_KERNEL_SECONDS.series(): kernel,
        metrics.JOB_TASK_SECONDS.series(rank="0", role="trainer", state="queued"): queued,
    }
    assert diagnose(logged(1, counters)).verdict == verdict


@pytest.mark.parametrize(("data", "verdict"), [(0.8, "io"), (0.3, "inconclusive")])
def test_printed_data_wait_gives_io_when_it_is_most_of_the_step(data, verdict):
    found = diagnose(logged(1, data=data))
    assert (found.verdict, found.cause) == (verdict, None)
    assert found.shares.io == pytest.approx(data)


def test_printed_data_wait_tells_preprocessing_from_compute():
    assert diagnose(logged(1, capture(MB, user=1.0), data=0.7)).verdict == "io"


def one_thread_of_16_cores(main, kernel=0.0):
    return {
        metrics.JOB_CPU_LIMIT.series(): 16,
        metrics.JOB_CPU_SECONDS.series(): main,
        metrics.JOB_MAIN_THREAD_SECONDS.series(): main,
        metrics.JOB_KERNEL_SECONDS.series(): kernel,
    }


def test_one_busy_thread_among_idle_cores_is_compute_though_a_link_is_busy_behind_it():
    found = diagnose(logged(1.0, one_thread_of_16_cores(0.98) | link(50 * MB, 0.6)))
    assert (found.verdict, found.cause) == ("compute", "cpu")
    assert "1.0 of 16 cores" in found.advice[0]


@pytest.mark.parametrize(("main", "kernel"), [(0.2, 0.01), (1.0, 0.55)], ids=["sleeps", "polls"])
def test_one_thread_that_waits_for_a_full_link_is_network(main, kernel):
    found = diagnose(logged(1.0, one_thread_of_16_cores(main, kernel) | link(50 * MB, 0.75)))
    assert found.verdict == "network"


def test_capture_without_steps_says_what_would_name_the_networks_cause():
    run = logged(1.0, capture(50 * MB))
    found = diagnose(replace(run, ranks=(), windows=run.windows[:0], is_wrapped=False))
    assert (found.verdict, found.cause) == ("network", None)
    assert "for bandwidth, for round trips" in found.missing[0]
    assert found.missing[1].startswith("Steps")


def test_short_logged_checkpoint_does_not_take_the_cause_of_a_long_disk_wait():
    run = logged(1.0, capture(0, iowait=0.85, read=50 * MB))
    windows = run.windows.assign(checkpoint=0.06, other=0.94)
    found = diagnose(replace(run, windows=windows))
    assert (found.verdict, found.cause) == ("io", "disk")
