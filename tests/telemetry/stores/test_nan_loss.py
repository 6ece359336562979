"""A loss that the probe saw turn NaN, from its notes to the answer."""

import json
from math import inf, nan

import pytest

from collectors.probe.notes import NoteQueue
from collectors.probe.records import FORMAT
from collectors.storage.recording import json_line
from telemetry.cli import main
from telemetry.models.counters import Span
from tests.telemetry.stores.folders import EPOCH, load, write_node, write_steps


def record(losses, status=0):
    """Records a job whose steps report these values, each a loss or a dict."""
    notes = NoteQueue()
    notes.rank = 0
    for step, each in enumerate(losses, 1):
        notes.add_values(step, 0, each if isinstance(each, dict) else {"loss": each}, False)
    path = write_steps(write_node(seconds=len(losses) + 2, status=status), steps=len(losses))
    path.with_suffix(".notes").write_bytes(
        b"".join(map(json_line, [{"format": FORMAT}, *notes.queue]))
    )


def falling(steps):
    return [10 / step for step in range(1, steps + 1)]


@pytest.fixture
def answer(capsys):
    def diagnose(*flags):
        assert main(["diagnose", "job", *flags]) == 0
        return capsys.readouterr().out

    return diagnose


@pytest.mark.parametrize("value", [nan, inf])
def test_loss_that_turned_nan_leads_the_answer(answer, value):
    record(falling(59) + [value] * 41)
    text = answer("--details")
    assert text.splitlines()[2] == "LOSS TURNED NaN at step 60"
    assert text.splitlines()[3].startswith("In the steps COMPUTE-BOUND")
    assert ("No, it diverged" in text, "still improving" in text) == (True, False)
    found = json.loads(answer("--json"))
    assert found["evidence"][0].startswith("The loss turned NaN at step 60.")
    assert found["advice"][0].startswith("Go back to a checkpoint from before step 60")
    assert found["summary"]["progress"]["nan_from_step"] == 60


def test_nan_is_told_ahead_of_the_failure_that_followed(answer):
    record([*falling(59), nan], status=1)
    assert answer().splitlines()[2].startswith("LOSS TURNED NaN at step 60, then FAILED")


def test_loss_that_was_never_finite_is_told_on_the_page_too(answer, tmp_path):
    record([nan] * 40)
    assert "The loss was never finite" in answer("--html", str(tmp_path / "page.html"))
    assert "<h2>The loss turned NaN at step 1</h2>" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "losses",
    [
        [*falling(50), nan, *falling(9)],
        [*falling(1000), nan, 0.01],
        [{"loss": each, "mask_loss": nan} for each in falling(60)],
    ],
    ids=["for one step", "between two reports", "in a part only"],
)
def test_loss_that_is_finite_at_the_end_has_not_turned_nan(answer, losses):
    record(losses)
    assert "TURNED NaN" not in answer()


def test_part_of_the_run_before_the_nan_does_not_tell_of_it():
    record(falling(59) + [nan] * 41)
    assert load().during(Span(EPOCH, EPOCH + 50)).nan_loss is None
    assert load().during(Span(EPOCH + 50, EPOCH + 70)).nan_loss.nan_from_step == 60
