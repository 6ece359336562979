"""Made-up files in the shapes of users' logs, each of which was once refused or misread."""

from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "cases"


def imported(user, name, *flags):
    return user.ask("import", "job", str(CASES / name), *flags)["files"][0]


@pytest.mark.parametrize(
    ("name", "last_step", "seconds", "verdict"),
    [
        ("detectron2.log", 599, 0.4, "io"),
        ("lightning-epoch-time.csv", 999, 0.506, "inconclusive"),
        ("llamafactory-trainer_log.jsonl", 400, 300.0, "inconclusive"),
        ("mmengine-scalars.json", 1520, 0.25, "inconclusive"),
        ("mmengine.log", 300, 0.5, "io"),
        ("nanogpt.log", 1000, 0.05, "inconclusive"),
        ("nemo-bar.log", 50, 12.0, "inconclusive"),
        ("speedrun.log", 60, 0.8, "inconclusive"),
        ("steps-array.json", 3000, 1.256, "io"),
        ("swin.log", 1450, 0.6, "inconclusive"),
        ("timm.log", 1450, 0.6, "io"),
        ("trainer_state.json", 200, 2.5, "inconclusive"),
        ("ultralytics.log", 60, 2.0, "inconclusive"),
        ("wandb-chart.csv", 290, 3.0, "inconclusive"),
    ],
)
def test_each_log_gives_its_steps_and_their_time(user, name, last_step, seconds, verdict):
    file = imported(user, name)
    steps = file["steps"]
    assert (steps["last_step"], steps["attempts"], file["damaged"]) == (last_step, 1, 0)
    assert steps["median_step_seconds"] == pytest.approx(seconds, rel=0.01)
    found = user.ask("diagnose", "job")
    assert found["step_seconds"]["mean"] == pytest.approx(seconds, rel=0.01)
    assert found["verdict"] == verdict


def test_validation_rows_that_are_numbered_by_the_epoch_join_the_curves(user):
    assert imported(user, "mmengine-scalars.json")["steps"]["median_data_seconds"] == 0.02
    (accuracy,) = (curve for curve in user.run().curves if curve.is_evaluation)
    assert accuracy.steps.tolist() == list(range(80, 1521, 80))


def test_a_resume_is_an_attempt_and_loses_no_row(user):
    steps = imported(user, "llamafactory-resumed.jsonl")["steps"]
    figures = ("last_step", "median_step_seconds", "attempts", "records", "repeats")
    assert [steps[key] for key in figures] == [900, 2.0, 2, 106, 0]


def test_a_printed_step_that_holds_an_evaluation_counts_once(user):
    pattern = r"iter (?P<step>\d+): loss (?P<loss>[\d.]+), time (?P<ms>[\d.]+)ms"
    notes = imported(user, "nanogpt.log", "--pattern", pattern)["notes"]
    assert "counts once" in notes[0]
    assert user.ask("diagnose", "job")["step_seconds"]["mean"] == pytest.approx(0.066, abs=0.002)


def test_the_evaluation_in_a_long_step_is_kept_apart_where_a_line_tells_of_it(user):
    assert imported(user, "nanogpt.log")["steps"]["curves"] == ["val loss", "loss"]
    found = user.ask("diagnose", "job")
    assert found["outside_steps"]["evaluation_seconds"] == pytest.approx(16, abs=0.1)


@pytest.mark.parametrize(
    ("name", "step"), [("wrong-last-step.jsonl", "200,200"), ("one-stamp-in-ms.jsonl", "100")]
)
def test_a_stray_row_is_dropped_and_named(user, name, step):
    assert f"The stray record of step {step} is left out" in imported(user, name)["notes"][0]
    found = user.ask("diagnose", "job")
    assert found["step_seconds"]["mean"] == pytest.approx(0.5)
    assert any("1 stray record" in sentence for sentence in found["missing"])


def test_a_table_of_epochs_is_not_passed_off_as_steps(user):
    steps = imported(user, "ultralytics-results.csv")["steps"]
    assert (steps["last_epoch"], steps["median_step_seconds"]) == (30, None)
    assert steps["median_epoch_seconds"] == pytest.approx(42.0, rel=0.01)
    assert user.run().curves[0].steps[-1] == 30


def test_a_table_with_no_times_gives_curves_only(user):
    file = imported(user, "lightning-metrics.csv")
    assert (file["steps"]["last_step"], file["steps"]["curves"]) == (1499, ["train_loss"])
    assert "no times, so it gives curves only" in file["notes"][0]
    found = user.ask("diagnose", "job")
    assert (found["verdict"], found["step_seconds"]["mean"]) == ("inconclusive", None)
    status, said = user.type("diagnose", "job", "--details")
    assert (status, "train_loss" in said, "has no times" in said) == (0, True, True)
