"""A span of a run is judged by what it holds, and by the steps around it."""

from dataclasses import replace

import pytest

from telemetry.analysis import diagnose, missing
from telemetry.models.counters import Span
from telemetry.models.run import no_windows
from telemetry.stores.recordings.store import Recordings
from telemetry.text import report
from tests.telemetry.analysis.generated import capped
from tests.telemetry.analysis.test_verdict import paused
from tests.testbed import kept


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    """Its 13 steps end after 5.1 s, and it is stopped after 32.3 s."""
    return Recordings(kept.unpack("hang", tmp_path_factory.mktemp("hang"))).load("job")


def during(run, start, end):
    origin = run.clock.span.start
    return diagnose(run.during(Span(origin + start, origin + end)))


@pytest.mark.parametrize(
    ("start", "end", "seconds"), [(1, 31, 25.6), (1, 12, 6.6), (10, 20, 10), (25, 99, 6.5)]
)
def test_span_counts_the_part_of_a_stall_that_it_holds(hung, start, end, seconds):
    found = during(hung, start, end)
    assert (found.verdict, found.stall.rank, found.stall.step) == ("inconclusive", 1, 13)
    assert found.stall.seconds == pytest.approx(seconds, abs=0.1)
    assert missing.NO_STEPS not in found.missing


def test_span_before_a_stall_keeps_its_verdict(hung):
    found = during(hung, 1, 5.1)
    assert (found.verdict, found.confidence, found.stall) == ("compute", "high", None)


def test_span_of_start_up_says_so_and_gives_no_advice_on_setting_up(hung):
    found = during(hung, 0, 3)
    assert (found.stall, found.advice) == (None, ())
    assert "none ended in this span, which is before the first" in found.missing[0]
    assert missing.NO_STEPS not in found.missing


def test_span_is_not_called_start_up_because_only_later_steps_were_read():
    run = capped()
    found = during(replace(run, windows=run.windows[run.windows["step"] > 20]), 10.1, 10.5)
    assert found.missing[0].startswith("Steps: none ended in this span. ")


def test_span_of_a_run_that_never_had_steps_still_gets_that_advice(hung):
    assert missing.NO_STEPS in during(replace(hung, ranks=(), windows=no_windows()), 1, 20).missing


def test_failure_in_a_span_without_steps_is_not_said_to_come_before_any(hung):
    assert "STOPPED after step 13" in report.headline(during(hung, 25, 99))
    unread = replace(hung, windows=no_windows())  # As a store that reads only the span gives it.
    assert report.headline(during(unread, 25, 99)).startswith("STOPPED at the end of this span")


def test_span_within_one_long_step_is_no_stall():
    run = paused(capped(compute=60.0), 50, "compute", "compute")
    assert during(run, run.seconds - 40, run.seconds - 5).stall is None


def test_span_with_few_steps_asks_for_a_longer_span_and_not_a_longer_run():
    [sentence] = (each for each in during(capped(), 10, 14).missing if "More steps" in each)
    assert "Choose a span with" in sentence
