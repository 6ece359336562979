"""The verdicts on recordings of real runs. `make testbed ARGS=--fixtures` renews them."""

import pytest

from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from tests.testbed import kept, trial
from tests.testbed.hard_cases import hard_cases
from tests.testbed.scenarios import scenarios

SCENARIOS = scenarios("small") | hard_cases()


def replayed(name, home):
    return diagnose(Recordings(kept.unpack(name, home)).load("job"))


@pytest.mark.parametrize("name", SCENARIOS)
def test_recorded_run_gets_its_true_verdict(name, tmp_path):
    assert trial.wrong_answers(SCENARIOS[name], replayed(name, tmp_path).to_json()) == []


def test_warm_up_and_evaluation_are_reported_apart_from_the_step(tmp_path):
    found = replayed("warm-up-and-evaluation", tmp_path)
    assert found.outside_steps.warmup_steps == 3
    assert found.outside_steps.evaluation_seconds > 2 * found.step_seconds.mean
    assert found.step_seconds.p95 < 1.5 * found.step_seconds.median


def test_restart_is_an_attempt_of_its_own(tmp_path):
    found = replayed("restart", tmp_path)
    assert (found.attempt, found.attempts, found.steps.count) == (2, 2, 16)


def test_segments_meet_at_the_step_where_the_job_changed(tmp_path):
    before, after = replayed("changing", tmp_path).segments
    assert (before.last_step, after.first_step, after.cause) == (20, 21, "preprocessing")


def test_hung_job_is_stalled_with_its_rank_and_phase(tmp_path):
    stall = replayed("hang", tmp_path).stall
    assert (stall.rank, stall.node, stall.phase, stall.step) == (1, "host1", "data", 13)


def test_close_call_is_not_given_with_confidence(tmp_path):
    assert replayed("close-call", tmp_path).confidence == "low"


def test_slow_link_is_named_in_the_json_too(tmp_path):
    assert replayed("one-slow-link", tmp_path).network.node == "host2"


def test_capped_link_is_measured_with_no_help_from_the_interface(tmp_path):
    network = replayed("link-ddp", tmp_path).network
    assert network.sustained_bytes_per_second * 8 == pytest.approx(70e6, rel=0.15)
    assert network.transmit_bytes_per_step == pytest.approx(network.gradient_bytes, rel=0.15)
