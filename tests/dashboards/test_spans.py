"""What *from* and *to* accept, and where `--html -` is refused."""

import math

import pytest

from dashboards.spans import chosen_span
from telemetry import cli


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        (" 1.5 ", 1.5),
        ("2h", 7200),
        ("1 h 5 min", 3900),
        ("1:00", 60),
        ("2:00:05", 7205),
    ],
)
def test_time_is_read_in_seconds_units_or_as_on_a_clock(text, seconds):
    assert chosen_span(text, "", 1e6) == (seconds, math.inf)
    assert chosen_span(None, text, 1e6) == (0, seconds)


@pytest.mark.parametrize("text", ["-5", "nan", "1e999", "9" * 400, "1:75", "1:75:00", "2x", ":"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a time since the run began"):
        chosen_span("", text, 1e6)


def test_page_and_json_cannot_share_stdout(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["diagnose", "latest", "--html", "-", "--json"])
    assert "both write to stdout" in capsys.readouterr().err
