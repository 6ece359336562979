"""The rules for levelling off and overfitting, on shapes whose truth is known."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboards.figures.curves import curves_by_step
from dashboards.views import View
from telemetry.analysis import diagnose
from telemetry.models.run import Curve
from telemetry.summary.trends import summarized
from tests.telemetry.summary.curves import (
    curve,
    diverging,
    evaluation,
    logged,
    overfit,
    plateau,
    power_law,
    said,
    summary_of,
)


def trends(shape, points, noise):
    return [summarized(curve(shape, points, noise, seed)).trend for seed in range(8)]


@pytest.mark.parametrize(("points", "noise"), [(12, 0.001), (200, 0.02), (20_000, 0.2)])
def test_plateau_is_found_near_where_it_begins(points, noise):
    for seed in range(4):
        found = summarized(curve(plateau, points, noise, seed))
        assert found.trend == "level"
        assert 2500 <= found.level_from_step <= 5000


@pytest.mark.parametrize("points", [6, 40, 1000])
def test_power_law_looks_flat_but_is_not_called_level_at_any_noise(points):
    assert set(trends(power_law, points, 0.001)) == {"improving"}
    for noise in (0.03, 0.1, 0.5):
        assert "level" not in trends(power_law, points, noise)


@pytest.mark.parametrize(
    ("shape", "trend"),
    [
        (diverging, "worsening"),
        (lambda done: plateau(done % 0.85), "recovering"),
        (lambda done: plateau(2 * done) - 0.6 * (done > 0.88), "improving"),
        (lambda done: 2.3 + 0 * done, "flat"),
        (lambda done: 2 * np.exp(-15 * done), "level"),
        (lambda done: plateau(done) - 20, "level"),
        (lambda done: 1e-9 * plateau(done), "level"),
    ],
    ids=["diverging", "restarted", "late drop", "no learning", "to zero", "negative", "tiny"],
)
def test_shape_is_recognized_through_noise(shape, trend):
    assert set(trends(shape, 600, 0.005)) == {trend}


def test_spikes_and_epochs_do_not_hide_a_plateau():
    found = curve(lambda done: plateau(done) + 0.1 * (done * 90 % 1), 3000, 0.03)
    found.values[1500::170] *= 50
    assert summarized(found).level_from_step < 5000


def test_after_a_restart_from_scratch_the_plateau_is_the_second_one():
    found = summarized(curve(lambda done: plateau(3 * (done - 0.4 * (done > 0.4))), 900, 0.01))
    assert 4500 < found.level_from_step < 6500


def test_steps_that_a_restart_did_again_count_once_with_their_later_values():
    good, bad = curve(plateau), curve(diverging)
    steps, values = np.append(bad.steps, good.steps[100:]), np.append(bad.values, good.values[100:])
    found = summarized(replace(good, steps=steps, values=values))
    assert (found.trend, found.points) == ("level", 200)


def test_short_stretch_of_a_long_run_is_not_called_level():
    found = curve(lambda done: power_law(0.9 + done / 10), 200, 0.01)
    assert summarized(replace(found, steps=found.steps + 90_000)).trend in (None, "flat")


def test_huge_first_value_does_not_make_later_gains_look_small():
    found = curve(lambda done: np.where(done, 2.2 - 0.4 * done, 5000), 17, kind="error")
    assert summarized(found).trend == "improving"


def test_untrained_models_freak_score_is_not_its_best():
    bleu = evaluation(lambda done: np.where(done, 0.2 + done / 5, 0.95), name="BLEU", kind="score")
    progress = summary_of(logged(curve(power_law), bleu)).progress
    assert (progress.is_overfitting, progress.curves[1].best_step) == (False, 10_000)


def test_hours_after_the_plateau_are_counted():
    summary = summary_of(logged(curve(plateau, noise=0.01)))
    step = summary.progress.level_from_step
    assert summary.progress.seconds_after_level == pytest.approx(3.6 * (10_000 - step))
    assert said(summary, "levelled").startswith(f"Yes, from about step {step:,}, and 6 h")


def test_score_that_still_rises_outweighs_a_level_loss():
    bleu = evaluation(lambda done: 0.1 + 0.25 * done, name="BLEU", kind="score")
    assert summary_of(logged(curve(plateau), bleu)).progress.has_levelled_off is False
    auc = evaluation(lambda done: 0.8 - 0.3 * np.exp(-12 * done), name="AUC", kind="score")
    assert summary_of(logged(curve(power_law), auc)).progress.has_levelled_off is True


def test_auxiliary_loss_does_not_decide():
    curves = curve(diverging, name="balance loss"), curve(plateau, name="lm loss")
    assert summary_of(logged(*curves)).progress.has_levelled_off is True


@pytest.mark.parametrize(
    ("training", "evaluated", "is_overfitting", "words"),
    [
        (power_law, evaluation(overfit, noise=0.01), True, "Yes."),
        (power_law, evaluation(overfit, 6), True, "Yes."),
        (power_law, evaluation(lambda d: 1 / overfit(d), name="acc", kind="score"), True, "Yes."),
        (power_law, evaluation(plateau, 60, noise=0.01), False, "No."),
        (diverging, evaluation(diverging), False, "it is diverging"),
        (power_law, evaluation(overfit, 3), None, "5 evaluations or more"),
        (None, evaluation(overfit), None, "A training loss would tell"),
        (plateau, None, None, "none was recorded"),
    ],
)
def test_overfitting_needs_worse_evaluation_beside_better_training(
    training, evaluated, is_overfitting, words
):
    summary = summary_of(logged(*filter(None, [training and curve(training), evaluated])))
    assert summary.progress.is_overfitting is is_overfitting
    assert words in said(summary, "overfitting")
    if is_overfitting:
        assert 3000 <= summary.progress.overfitting_from_step <= 4500


def test_loss_that_stops_early_is_pointed_out():
    whole = curve(plateau)
    cut = replace(whole, steps=whole.steps[:50], values=whole.values[:50])
    assert "NaN" in said(summary_of(logged(cut)), "levelled")
    assert "NaN" not in said(summary_of(logged(whole)), "levelled")


RUN = logged()
DIAGNOSIS = diagnose(RUN)
POINTS = st.lists(st.tuples(st.integers(0, 20_000), st.floats(allow_nan=False)), max_size=40)
KINDS = st.sampled_from(["loss", "score", "error", "learning-rate"])


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(KINDS, st.booleans(), POINTS), max_size=3))
def test_any_curves_give_a_summary_and_a_figure_in_valid_json(drawn):
    curves = [Curve("x", *kind, *np.array(sorted(p), float).reshape(-1, 2).T) for *kind, p in drawn]
    view = View.of(replace(RUN, curves=tuple(curves)), DIAGNOSIS)
    shown = [asdict(view.summary), curves_by_step(view).figure]
    assert json.loads(json.dumps(shown, allow_nan=False))[0]["answers"]
