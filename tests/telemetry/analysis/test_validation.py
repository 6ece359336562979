"""What validation drops, and what it must leave alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from collectors import metrics
from collectors.metrics import DIRECTIONS
from telemetry.analysis import diagnose
from telemetry.analysis.evidence.validation import validate
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.run import Node, Rank
from telemetry.models.windows import without_probe
from telemetry.stores.recordings.store import Recordings
from tests.accuracy import recordings
from tests.telemetry.analysis.exported import (
    COMPUTING,
    EXCHANGING,
    GAUGES,
    RATES,
    SPEED,
    STARVED,
    STOCK,
    edited,
    exported,
    with_values,
)
from tests.telemetry.analysis.generated import EPOCH, capped, generated
from tests.testbed import kept

UTILIZATION = GAUGES["utilization"].series(gpu="GPU-1")
PROFILING = ("engine", "sm", "tensor", "dram")


def reasons(found):
    return [each.reason for each in found.dropped]


def received(found):
    return found.nodes[0].receive_bytes_per_second


@pytest.mark.parametrize("folder", [kept.FOLDER, kept.WATCHES, recordings.LOOPS])
def test_real_recordings_lose_nothing(folder, tmp_path):
    for home in recordings.unpack_all(tmp_path, folder):
        run = Recordings(home / "home" if folder is recordings.LOOPS else home).load("job")
        assert validate(run).remarks == (), home.name


@pytest.mark.parametrize("value", [2.0**31 - 16, 2.0**47, 2.0**63, 2.55, -0.01, np.nan])
@pytest.mark.parametrize("row", [0, 60, -1])
def test_impossible_utilization_on_one_gpu_is_dropped(value, row):
    found = diagnose(with_values(exported(STARVED, without=PROFILING), UTILIZATION, row, value))
    assert found.nodes[0].gpu_utilization == pytest.approx(0.2)
    (dropped,) = found.dropped
    assert (dropped.nodes, dropped.samples, dropped.text in found.missing) == (("n0",), 1, True)


def test_power_far_above_the_cards_limit_is_dropped():
    watts = GAUGES["watts"].series(gpu="GPU-0")
    assert reasons(diagnose(with_values(exported(COMPUTING), watts, 7, 3000))) == ["stray"]


@pytest.mark.parametrize("without", [(), ("speed",)])
@pytest.mark.parametrize("interval", [5, 60])
@pytest.mark.parametrize(
    ("rows", "value", "reason"),
    [
        (slice(1, None), lambda old: old + 1e12, "jump"),
        (slice(-1, None), lambda old: old + 1e12, "jump"),
        (slice(30, None), lambda old: old - 1e12, "jump"),
        (slice(-1, None), lambda old: old / 2, "jump"),
        (slice(0, 1), 0, "jump"),
        (slice(30, 33), 0, "stray"),
        (slice(30, 31), lambda old: old + 1e10, "stray"),
        (slice(30, None), 4 * (2**32 - 1), "impossible"),
        (slice(30, None), lambda old: old - old[0], None),  # A reset.
    ],
)
def test_counter_keeps_its_rate(rows, value, reason, interval, without):
    run = exported(STARVED, interval=interval, without=without)
    found = diagnose(with_values(run, RATES["received"], rows, value))
    assert received(found) == pytest.approx(2e7)
    assert (found.verdict, reasons(found)) == ("io", [reason] if reason else [])


def test_burst_that_the_link_can_carry_is_counted_and_announced():
    run = with_values(exported(STARVED), RATES["received"], slice(30, None), lambda v: v + 18e9)
    found = diagnose(run)
    assert (received(found), found.dropped) == (pytest.approx(2.5e7), ())
    assert "one interval holds 21% of the total" in found.missing[-1]


def test_one_checkpoint_on_an_idle_disk_is_left_alone():
    run = with_values(exported(COMPUTING), RATES["written"], slice(30, None), 60e9)
    assert validate(run).remarks == ()


def test_speed_that_the_traffic_keeps_exceeding_is_wrong_itself():
    found = diagnose(with_values(exported(COMPUTING), SPEED, slice(None), 1.25e6))
    assert (found.verdict, received(found)) == ("compute", pytest.approx(2e8))
    assert found.dropped[0].series == (SPEED.name,)


def only(run, names, start, end, nodes=(0, 1)):
    """Leaves some of the GPUs' series for a part of the hour."""

    def edit(series, trace):
        rows = (trace.times >= EPOCH + start) & (trace.times <= EPOCH + end)
        is_cut = series.name in [GAUGES[name].name for name in names]
        return Trace(trace.times[rows], trace.values[rows]) if is_cut else None

    return edited(run, edit, nodes)


@pytest.mark.parametrize(
    ("run", "names", "part"),
    [
        (exported(COMPUTING, 900, STARVED), PROFILING, (0, 900)),
        (exported(COMPUTING, 360, STARVED, without=STOCK), PROFILING, (0, 360)),
        (exported(STARVED, 3000, COMPUTING, interval=15), PROFILING, (3015, 3600)),
    ],
)
def test_series_from_an_untypical_part_are_dropped(run, names, part):
    found = diagnose(only(run, names, *part))
    assert (found.verdict, reasons(found)) == ("io", ["incomplete"])


def test_gpus_are_unknown_once_all_their_series_have_stopped():
    found = diagnose(only(exported(COMPUTING, 360, STARVED), GAUGES, 0, 360))
    assert (found.verdict, found.nodes[0].gpu_utilization) == ("inconclusive", None)


def test_series_that_stop_in_a_steady_job_stand_for_it_at_low_confidence():
    found = diagnose(only(exported(COMPUTING, without=STOCK), PROFILING, 0, 900, nodes=(1,)))
    assert (found.verdict, found.confidence, found.dropped) == ("compute", "low", ())
    assert "on n1: the samples stop after 1" in found.missing[-1]


@pytest.mark.parametrize(
    ("state", "without", "start", "verdict"),
    [
        (COMPUTING, (), 0, "compute"),
        (COMPUTING, STOCK, 700, "compute"),
        (COMPUTING, ("utilization",), 700, "compute"),
        (STARVED, (), 1800, "io"),
    ],
)
@pytest.mark.parametrize("gpus", [1, 2])
def test_profiling_zeros_on_a_working_gpu_are_dropped(state, without, start, verdict, gpus):
    def broken(node, gpu, second):
        return dict.fromkeys(PROFILING, 0.0) if gpu < gpus and second >= start else None

    found = diagnose(exported(state, without=without, changed=broken))
    assert (found.verdict, found.stall, reasons(found)) == (verdict, None, ["contradicted"])
    assert found.nodes[0].gpu_utilization == pytest.approx(state["utilization"])


def with_links(**links):
    """A node whose links each have a rate and a speed, or None for that."""
    run = exported(COMPUTING, nodes=1, without=("received", "sent", "speed"))
    (node,) = run.nodes
    times, traces = EPOCH + np.arange(0, 3601, 30.0), dict(node.counters.traces)
    for link, (rate, speed) in links.items():
        for way in DIRECTIONS:
            traces[metrics.LINK_BYTES.series(link=link, direction=way)] = Trace(times, times * rate)
        if speed:
            traces[metrics.LINK_SPEED.series(link=link)] = Trace(times, times * 0 + speed)
    return replace(run, nodes=(replace(node, counters=Counters(traces)),))


@pytest.mark.parametrize(
    ("links", "total"),
    [
        ({"data": (3e8, 2e9), "eth0": (1e8, 1e9), "eth1": (2e8, 1e9), "eno1": (5e6, 1e8)}, 3.05e8),
        ({"data": (2e8, None), "left": (1e8, None), "right": (1e8, None)}, 2e8),
        ({"data": (1e8, 1e9), "ens1f0": (1e8, 1e9), "ens1f1": (0, 1e9)}, 1e8),
        (
            {"tenant": (1.98e8, 2e9), "data": (2e8, 2e9), "eth0": (1e8, 1e9), "eth1": (1e8, 1e9)},
            2e8,
        ),
        ({"ens1f0": (1e8, 1e9), "ens1f1": (1e8, 1e9)}, 2e8),
        ({"rail0": (1e8, 1e9), "rail1": (1e8, 1e9), "rail2": (2e8, 1e9)}, 4e8),
    ],
)
def test_stacked_links_count_once_and_parallel_cards_each(links, total):
    assert received(diagnose(with_links(**links))) == pytest.approx(total, rel=1e-3)


def with_flows(**links):
    """A node whose links each have a speed, and what they receive and send, in Gbit/s."""
    run = exported(EXCHANGING, nodes=1, without=("received", "sent", "speed"))
    (node,) = run.nodes
    times, traces = EPOCH + np.arange(0, 3601, 30.0), dict(node.counters.traces)
    for link, (speed, *rates) in links.items():
        traces[metrics.LINK_SPEED.series(link=link)] = Trace(times, times * 0 + speed * 125e6)
        for way, rate in zip(("receive", "transmit"), rates, strict=True):
            series = metrics.LINK_BYTES.series(link=link, direction=way)
            traces[series] = Trace(times, (times - EPOCH) * rate * 125e6)
    return replace(run, nodes=(replace(node, counters=Counters(traces)),))


@pytest.mark.parametrize(
    "veth",
    ["eni4f1c2d3e5a6", "gke0a1b2c3d4e5", "azv1a2b3c4", "cali9d8e", "lxc12ab", "worker-0-5e6f7a"],
)
@pytest.mark.parametrize("sent", [9.5, 6])
def test_nodes_end_of_a_veth_is_no_link_at_its_limit(veth, sent):
    card = {"ens5": (100, 9.5, sent)}
    found, expected = (diagnose(with_flows(**card, **o)) for o in ({veth: (10, sent, 9.5)}, {}))
    assert (found.verdict, found.evidence) == (expected.verdict, expected.evidence)
    assert (received(found), reasons(found)) == (received(expected), ["duplicate"])


def test_traffic_between_two_pods_is_not_the_nodes():
    pods = {"eni4f1c2d3e5a6": (10, 9.5, 9.5), "eni9b8a7c6d5e4": (10, 9.5, 9.5)}
    found = diagnose(with_flows(ens5=(100, 0.1, 0.1), **pods))
    assert (found.verdict, received(found)) == ("inconclusive", pytest.approx(12.5e6))


def test_veth_that_alone_was_measured_keeps_its_bytes_and_loses_its_speed():
    found = diagnose(with_flows(eni4f1c2d3e5a6=(10, 9.5, 9.5)))
    assert (found.verdict, received(found)) == ("inconclusive", pytest.approx(9.5 * 125e6))
    assert diagnose(with_flows(ens5=(10, 9.5, 9.5))).verdict == "network"


@pytest.mark.parametrize("row", [0, 21, 79])
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("data", 5e4),
        ("data", -3.0),
        ("communication", np.nan),
        ("step", 4e6),
        ("steps", 65535),
        ("end", 1e3 * EPOCH),
        ("end", 0.0),
        ("payload_bytes", 2.0**63),
    ],
)
def test_impossible_value_in_a_step_changes_no_figure(column, value, row):
    run = capped()
    clean, windows = diagnose(run), run.windows.copy()
    windows.loc[row, column] = value
    found = diagnose(replace(run, windows=windows))
    assert [(each.series, each.samples) for each in found.dropped] == [((column,), 1)]
    assert (found.verdict, found.steps) == (clean.verdict, clean.steps)
    assert found.step_seconds.mean == pytest.approx(clean.step_seconds.mean, rel=1e-3)
    assert found.network.transmit_bytes_per_step == pytest.approx(100e6, rel=1e-3)


@pytest.mark.parametrize("steps", [1, 2, 3, 5])
def test_few_uneven_steps_with_no_counters_lose_nothing(steps):
    run = generated(steps=steps, compute=lambda step, rank: 0.1 + 9.0 * (step == 2 and rank == 0))
    assert validate(run).remarks == ()


def test_long_step_that_the_clock_confirms_is_kept():
    found = diagnose(capped(data=lambda step, rank: 500.0 * (step == 20 and rank == 1)))
    assert (found.dropped, found.wall_clock.pauses[0].step) == ((), 20)


@pytest.mark.parametrize("seconds", [0.05, 0.3, 1.4, 7.0])
def test_log_whose_clock_has_whole_seconds_loses_nothing(seconds):
    lengths = seconds * np.random.default_rng(0).lognormal(0, 0.3, 2000)
    known = {"step": np.arange(1, 2001), "steps": 1, "end": EPOCH + np.cumsum(lengths) // 1}
    windows = without_probe(pd.DataFrame(known | {"other": lengths}, dtype=float))
    run = replace(
        exported(COMPUTING), nodes=(Node("n0", Span(EPOCH, known["end"][-1]), Counters({})),)
    )
    run = replace(run, ranks=(Rank(0, "n0"),), windows=windows, has_phases=False)
    assert validate(run).remarks == ()


def test_clock_that_is_set_back_costs_no_phase_its_time():
    run = capped()
    ends = run.windows["end"] - 30.0 * (run.windows["step"] > 20)
    assert validate(replace(run, windows=run.windows.assign(end=ends))).remarks == ()
