"""What experiments of known times add up to."""

from dataclasses import replace

import pytest

from telemetry.models.changes import scenario
from telemetry.models.counters import Span
from telemetry.models.run import RunSummary
from telemetry.sweeps import text
from telemetry.sweeps.experiments import Experiment
from telemetry.sweeps.whole import Sweep
from tests.telemetry.analysis.generated import capped, generated


def experiment(run, state="finished", what_if=()):
    return Experiment.of(run, RunSummary("", 0, 0, 1, 0, 1, state), what_if)


def alone(seconds, steps=21, **options):
    return experiment(generated(ranks=1, nodes=1, steps=steps, compute=seconds), **options)


def sweep_of(*experiments, gaps=None, **more):
    """One after another, with these seconds before each."""
    placed, now = [], 0.0
    for number, each in enumerate(experiments, 1):
        start = now + (gaps or {}).get(number, 0.0)
        now = start + each.span.seconds
        named = replace(each.diagnosis, run_id=f"s/{number}")
        placed.append(replace(each, span=Span(start, now), diagnosis=named))
    return Sweep("s", tuple(placed), **more)


QUICK, NETWORKED = alone(0.1), experiment(capped(steps=201))


def test_one_long_experiment_outweighs_many_short_ones():
    sweep = sweep_of(*[QUICK] * 9, NETWORKED)
    whole = sweep.diagnosis
    assert (whole.verdict, whole.cause, whole.steps.count) == ("network", "bandwidth", 390)
    assert whole.shares.network == pytest.approx(160 / 218)
    assert whole.step_seconds.mean == pytest.approx(218 / 380)
    assert whole.step_seconds.median == pytest.approx(1.0)
    best = sweep.savings[0]
    assert (best.change, best.experiments) == ("network=2x", 1)
    assert best.seconds == pytest.approx(80, rel=0.1)
    [odd] = sweep.outliers
    assert odd.run_id == "s/10"
    assert "network-bound, where most are compute-bound" in odd.reasons[1]


def test_idle_time_is_shown_and_is_in_no_step():
    busy, idling = sweep_of(*[QUICK] * 5), sweep_of(*[QUICK] * 5, gaps={4: 100})
    assert idling.idle == [0, 0, 0, 100, 0]
    assert idling.diagnosis.step_seconds == busy.diagnosis.step_seconds
    assert idling.diagnosis.shares == busy.diagnosis.shares
    assert (idling.savings[0].change, idling.savings[0].seconds) == ("idle=none", 100)
    assert [each.reasons for each in idling.outliers] == [("nothing ran for 100 s before it",)]
    assert busy.savings[0].change == "compute=2x"


def test_experiments_side_by_side_leave_no_idle_time():
    sweep = sweep_of(NETWORKED, QUICK, QUICK, gaps={2: -200, 3: 50})
    assert sum(sweep.idle) == 0
    assert "side by side" in text.render(sweep, 100)


def test_start_up_that_each_experiment_pays_can_be_the_largest_saving():
    slow_start = alone(lambda step, _: 30.1 if step == 1 else 0.1)
    best = sweep_of(*[slow_start] * 4).savings[0]
    assert (best.change, best.seconds) == ("startup=once", pytest.approx(90))


def test_range_of_sizes_has_no_outliers_but_a_failure_is_one():
    sizes = [alone(0.1 * 2**power) for power in range(5)]
    assert sweep_of(*sizes).outliers == ()
    [odd] = sweep_of(*sizes, alone(0.4, steps=2, state="failed")).outliers
    assert (odd.run_id, odd.reasons) == ("s/6", ("it failed",))


def test_sweep_of_experiments_without_verdicts_has_none():
    sweep = sweep_of(*[alone(1.0, steps=1)] * 3)
    assert (sweep.diagnosis.verdict, sweep.savings) == ("inconclusive", [])
    assert "3 inconclusive" in text.render(sweep, 100)


def test_asked_change_is_answered_for_the_whole():
    asked = [alone(seconds, what_if=[scenario("compute=4x")]) for seconds in (0.1, 0.3)]
    sweep = sweep_of(*asked, is_asked=True)
    [found] = sweep.diagnosis.what_if
    assert (found.step_seconds, found.speedup) == pytest.approx((0.05, 4))
    assert "4.0× faster" in text.render(sweep, 100)


def test_long_table_is_cut_but_keeps_its_outliers():
    sweep = sweep_of(*[QUICK] * 99, NETWORKED)
    short = text.render(sweep, 100)
    assert ("s/100 *" in short, "s/99 " in short, "And 40 more" in short) == (True, False, True)
    assert "s/99 " in text.render(sweep, 100, is_whole=True)
