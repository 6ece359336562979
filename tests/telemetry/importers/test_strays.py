"""One corrupt row is dropped, or else announced, and what is no corruption is kept."""

import json
import random
from itertools import count

import pytest

from tests.telemetry.importers import jobs
from tests.telemetry.importers.samples import STEP, lines

RUNS, TRIALS = count(), 12
ANNOUNCEMENTS = ("stray", "moves the mean", "counts once")


def figures(user, text):
    """Returns the verdict, the figures behind it, and whether `import` told of an odd row."""
    run_id = f"run{next(RUNS)}"
    file = user.imports(text, run_id=run_id)
    found = user.ask("diagnose", run_id)
    is_told = file["damaged"] or any(word in " ".join(file["notes"]) for word in ANNOUNCEMENTS)
    steps = file["steps"]
    numbers = [found["step_seconds"]["mean"], found["step_seconds"]["median"], steps["last_step"]]
    return found["verdict"], [*numbers, steps["attempts"], found["shares"]["io"] or 0], is_told


def corrupt(rows, chance):
    place = chance.choice([0, 1, len(rows) - 2, len(rows) - 1, *chance.sample(range(len(rows)), 3)])
    row, field = rows[place], chance.choice(["step", "elapsed", "seconds", "data", "mean"])
    value = getattr(row, field) * chance.choice([0.001, 0.1, 0.5, 2, 10, 1000, 1001])
    wrong = row.but(**{field: round(value) if field == "step" else value})
    return [*rows[:place], wrong, *rows[place + 1 :]], (place, wrong)


@pytest.mark.parametrize("name", jobs.FORMATS)
def test_one_corrupt_row_moves_no_figure_unannounced_and_changes_no_verdict(user, name):
    chance, rows = random.Random(name), jobs.rows()
    text = jobs.printed(name, rows)
    verdict, clean, is_told = figures(user, text)
    assert (clean[0], is_told) == (pytest.approx(STEP, rel=0.01), False)
    trials = 0
    while trials < TRIALS:
        wrong_rows, change = corrupt(rows, chance)
        if (wrong_text := jobs.printed(name, wrong_rows)) != text:
            trials += 1
            its_verdict, found, is_told = figures(user, wrong_text)
            assert its_verdict == verdict, change
            assert is_told or found == pytest.approx(clean, rel=0.05, abs=0.01), change


@pytest.mark.parametrize(
    ("name", "place", "change", "said"),
    [
        ("a step's time", 0, {"step": 10_000}, "record of step 10,000"),
        ("a step's time", 1, {"step": 2}, "record of step 2"),
        ("Megatron", 30, {"step": 310_310}, "record of step 310,310"),
        ("Megatron", 59, {"step": 6}, "record of step 6"),
        ("timestamps", 0, {"elapsed": -86_400}, "record of step 10"),
        ("timestamps", 59, {"elapsed": 86_400}, "record of step 600"),
        ("running means", 39, {"step": 4000}, "record of step 4,000"),
        ("elapsed", 20, {"elapsed": 3}, "record of step 210"),
        ("tqdm", 0, {"elapsed": 5000}, "record of step 10"),
        ("timestamps and times", 20, {"seconds": 500}, "duration of step 210"),
        ("CSV", 20, {"data": 300}, "wait for data of step 210"),
    ],
)
def test_a_stray_is_left_out_and_named(user, name, place, change, said):
    rows = jobs.rows()
    rows[place] = rows[place].but(**change)
    file = user.imports(jobs.printed(name, rows))
    assert f"The stray {said} is left out" in " ".join(file["notes"])
    assert file["steps"]["attempts"] == 1
    assert user.ask("diagnose", "job")["step_seconds"]["mean"] == pytest.approx(STEP, rel=0.01)


def test_a_stall_that_later_timestamps_confirm_is_kept(user):
    rows = [row.but(elapsed=row.elapsed + 900 * (row.step > 300)) for row in jobs.rows()]
    notes = user.imports(jobs.printed("timestamps", rows))["notes"]
    assert "step 310" in notes[-1]
    assert user.run().windows["other"].sum() == pytest.approx(1195, abs=3)


def test_slow_steps_that_are_common_are_a_sample_of_the_unprinted_ones(user):
    chance = random.Random(0)
    slow = {"seconds": 2.5, "data": 2.3}
    rows = [r.but(**slow) if chance.random() < 0.25 else r.but(data=0) for r in jobs.rows(1, 3000)]
    user.imports(jobs.printed("CSV", rows[9::10]))
    found = user.ask("diagnose", "job")
    assert (found["verdict"], found["step_seconds"]["mean"]) == ("io", pytest.approx(1, rel=0.15))


def test_a_resume_from_the_last_step_shows_in_the_elapsed_time(user):
    rows = ({"step": n, "elapsed": (n - 1) % 50 + 1} for n in range(1, 101))
    assert user.imports(lines(map(json.dumps, rows)))["steps"]["attempts"] == 2
