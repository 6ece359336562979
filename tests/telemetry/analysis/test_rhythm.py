"""Generated traffic, sampled as a watch samples it."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from collectors import metrics
from telemetry.analysis import diagnose
from telemetry.analysis.evidence.inferred_steps import infer_steps
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.run import WINDOW_COLUMNS, Node, Run, Watch
from tests.telemetry.analysis.generated import EPOCH, MB

SENT = metrics.LINK_BYTES.series(link="eth0", direction="transmit")


def node(step, seconds=60, own=1.0, writes=None, sample=0.02, refresh=None, jitter=0.05, name="a"):
    """`step` gives a step's bursts by its number: (silence before, seconds, megabytes) for each."""
    chance, knots, written, number = np.random.default_rng(0), [(-3.0, 0.0)], [(-3.0, 0.0)], 0
    while knots[-1][0] < seconds:
        number += 1
        if writes and writes(number):
            written += [(knots[-1][0], written[-1][1]), (knots[-1][0] + 0.1, written[-1][1] + 1e8)]
        for silence, length, megabytes in step(number):
            start = knots[-1][0] + silence * chance.uniform(1 - jitter, 1 + jitter)
            moved = megabytes * MB * chance.uniform(0.99, 1.01)
            knots += [(start, knots[-1][1]), (start + length, knots[-1][1] + moved)]
    times = np.arange(0, seconds, sample)
    seen = times // refresh * refresh if refresh else times
    sent = np.interp(seen, *zip(*knots, strict=True))
    busy = np.append(0, np.cumsum(np.diff(sent) > 0) * sample)
    values = {
        SENT: sent,
        metrics.LINK_BYTES.series(link="eth0", direction="receive"): sent,
        metrics.TCP_BYTES.series(path="remote", direction="transmit"): own * sent,
        metrics.TCP_BUSY_SECONDS.series(path="remote"): busy,
        metrics.JOB_DISK_BYTES.series(operation="write"): np.interp(
            times, *zip(*written, strict=True)
        ),
    }
    traces = {series: Trace(EPOCH + times, each) for series, each in values.items()}
    return Node(name, Span(EPOCH, EPOCH + seconds), Counters(traces))


def inferred(*nodes):
    rhythm = infer_steps(nodes)
    return rhythm and rhythm.step_seconds


def every(*bursts):
    return lambda _: bursts


def pausing(each, pause, *bursts):
    (silence, *first), *rest = bursts
    return lambda number: [(silence + pause * (number % each == 0), *first), *rest]


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        pytest.param(every((0.3, 0.002, 50)), 0.302, id="short burst on a fast link"),
        pytest.param(every((0.15, 0.85, 10)), 1.0, id="slow link"),
        pytest.param(every((1, 7, 100)), 8.0, id="long steps"),
        pytest.param(
            every((0.5, 0.01, 8), (0.1, 0.01, 25), (0.1, 0.01, 25), (0.1, 0.01, 14)),
            0.84,
            id="buckets",
        ),
        pytest.param(every((0.2, 0.1, 10), (0.2, 0.2, 20)), 0.7, id="gather, then scatter"),
        pytest.param(
            lambda n: [(random.Random(n).uniform(0.2, 0.4), 0.05, 5)], 0.35, id="uneven steps"
        ),
        pytest.param(pausing(150, 4, (0.2, 0.05, 5)), 0.268, id="one pause"),
    ],
)
def test_step_is_found(step, seconds):
    assert inferred(node(step)) == pytest.approx(seconds, rel=0.03)


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(every((0, 0.5, 10)), id="saturated link"),
        pytest.param(every((0.1, 0.001, 0.064)), id="segments on a crawling link"),
        pytest.param(every((0.5, 0.01, 25), *[(0.1, 0.01, 25)] * 5), id="equal buckets"),
        pytest.param(every((6, 0.01, 25), *[(0.2, 0.01, 25)] * 50), id="buckets of a few steps"),
        pytest.param(every(*[(0.1, 0.01, 25)] * 32, *[(0.15, 0.01, 25)] * 64), id="sharded layers"),
        pytest.param(every((0.1, 0.01, 65), *[(0.1, 0.01, 25)] * 96), id="layers, embedding"),
        pytest.param(pausing(20, 2, (0.2, 0.05, 5)), id="evaluation every few seconds"),
        pytest.param(pausing(40, 1, (0.045, 0.005, 5)), id="quick steps, and epochs"),
        pytest.param(lambda n: [(0.2, 0.05, 5 + 9 * (n * n * 0.618 % 1))], id="uneven bytes"),
        pytest.param(every((20, 1, 100)), id="three steps"),
    ],
)
def test_nothing_is_inferred_where_it_is_unclear(step):
    assert inferred(node(step)) is None


def even_steps(seconds):
    return node(every((0.9 * seconds, 0.1 * seconds, 5)), jitter=0)


@pytest.mark.parametrize("seconds", [0.019, 0.0205, 0.021, 0.039, 0.041, 0.05, 0.061, 0.07])
def test_beat_with_the_sampler_is_no_step(seconds):
    assert inferred(even_steps(seconds)) is None


@pytest.mark.parametrize("seconds", [0.09, 0.11])
def test_shortest_step_that_the_sampler_resolves_is_found(seconds):
    assert inferred(even_steps(seconds)) == pytest.approx(seconds, rel=0.03)


@pytest.mark.parametrize("refresh", [0.2, 1.0, 2.0])
def test_refresh_of_a_slow_driver_is_no_step(refresh):
    assert inferred(node(every((0, 0.3, 10)), refresh=refresh)) is None


def test_checkpoints_are_part_of_a_step_and_no_step_of_their_own():
    def saves(number):
        return number % 5 == 0

    step = pausing(5, 2, (0.15, 0.05, 5))
    assert inferred(node(step, writes=saves)) == pytest.approx(0.6, rel=0.05)
    assert inferred(node(step), node(step, writes=saves)) == pytest.approx(0.6, rel=0.05)
    assert inferred(node(pausing(5, 2, (0, 0.2, 5)), writes=saves)) is None


def test_anothers_traffic_gives_no_steps():
    assert inferred(node(every((0.3, 0.1, 5)), own=0.01)) is None


def test_nodes_that_disagree_give_no_steps():
    assert inferred(node(every((0.3, 0.1, 5))), node(every((0.7, 0.1, 5)))) is None


def test_random_traffic_gives_no_steps():
    for seed in range(30):
        draws = np.random.default_rng(seed).exponential([0.3, 0.1, 5], (2000, 3))
        assert inferred(node(lambda number, draws=draws: [draws[number]], seconds=15)) is None


def watched(*nodes, watch=Watch(2, 2)):  # noqa: B008
    return Run("watched", nodes, (), 0, pd.DataFrame(columns=list(WINDOW_COLUMNS)), watch=watch)


def test_inferred_steps_are_marked_and_only_a_watch_has_them():
    run = watched(node(every((0.15, 0.85, 10))))
    found = diagnose(run)
    assert found.to_json()["steps_inferred"] is True
    assert (found.steps.first, found.steps.last) == (1, found.steps.count)
    assert found.step_seconds.median == pytest.approx(1.0, rel=0.03)
    assert found.outside_steps.startup_seconds is None
    assert any("inferred from the traffic of eth0 on a" in each for each in found.evidence)
    assert diagnose(replace(run, watch=None)).step_seconds.mean is None


def test_node_that_was_lost_at_once_does_not_cost_the_others_their_steps():
    step = every((0.15, 0.85, 10))
    found = diagnose(watched(node(step), node(step, seconds=1, name="b")))
    assert found.steps.count > 50
    assert [each.name for each in found.nodes] == ["a"]


@pytest.mark.parametrize(("seconds", "has_steps"), [(5.1, False), (5.6, True)])
def test_steps_are_not_used_where_a_node_saw_too_little_of_them_to_judge(seconds, has_steps):
    def late(number):
        return [(3.3 if number == 1 else 0.15, 0.05, 5)]

    run = watched(node(late, seconds=6), node(late, seconds=seconds, name="b"))
    assert np.ptp(infer_steps(run.nodes).edges) > 5
    found = diagnose(run)
    assert found.steps_inferred == has_steps
    assert [each.name for each in found.nodes] == ["a", "b"]


@pytest.mark.parametrize(
    ("seconds", "has_log", "is_advised"), [(30, False, True), (30, True, False), (3, False, False)]
)
def test_log_is_advised_only_where_it_would_help(seconds, has_log, is_advised):
    quiet = node(every((1.0, 0.1, 0)), seconds=seconds)
    found = diagnose(watched(quiet, watch=Watch(2, 2, has_log=has_log)))
    assert ("--log FILE" in " ".join(found.missing)) == is_advised
