"""Which steps are timed, and what is recorded of the rest."""

import pytest

from collectors.probe.records import PHASES
from collectors.probe.sampling import Sampling

from .jobs import MOST_OF_A_PAUSE, SHORT_RUN, SHORT_RUN_EVENTS
from .launch import Jobs


def timed_steps(timed_seconds, untimed_seconds, on_device=True, marks=8, steps=2000):
    sampling, timed, upcoming = Sampling(), [], 1
    for step in range(1, steps + 1):
        sampling.saw(timed_seconds if step == upcoming else untimed_seconds, step == upcoming)
        if step == upcoming:
            timed.append(step)
            upcoming = sampling.next_timed(step, marks, on_device)
    return timed


def late_share(timed):
    return sum(step > 1000 for step in timed) / 1000


def test_long_steps_are_all_timed_on_a_cpu_and_one_in_eight_on_a_gpu():
    assert late_share(timed_steps(0.1, 0.1, on_device=False)) == 1
    assert late_share(timed_steps(0.1, 0.1)) == pytest.approx(1 / 8, rel=0.05)


@pytest.mark.parametrize("slowdown", [0.1, 0.5])
def test_probe_backs_off_until_slower_timed_steps_cost_under_one_percent(slowdown):
    assert 0 < late_share(timed_steps(1 + slowdown, 1)) * slowdown < 0.01


def test_rank_that_backs_off_times_only_steps_that_the_others_time():
    assert set(timed_steps(1.5, 1)) < set(timed_steps(1, 1))


@pytest.mark.parametrize("cycle", [2, 4, 5, 10])
def test_timed_steps_fall_on_every_part_of_a_jobs_cycle(cycle):
    assert {step % cycle for step in timed_steps(1, 1) if step > 1000} == set(range(cycle))


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    process = Jobs(tmp_path_factory.mktemp("short"), "short_steps").alone("short_steps")
    assert "telemetry:" not in process.stderr
    return process.steps.set_index("step"), process.answer


def test_short_steps_share_records_and_all_are_counted(steps):
    records, _ = steps
    assert records["steps"].sum() == records["batches"].sum() == records.index[-1] == SHORT_RUN
    assert records["timed_steps"].sum() < len(records) < SHORT_RUN / 2


def test_records_of_short_steps_add_up_to_the_jobs_own_clock(steps):
    records, seconds = steps
    assert records[list(PHASES)].iloc[1:].sum(axis=None) == pytest.approx(seconds, rel=1e-4)


@pytest.mark.parametrize(("phase", "step"), SHORT_RUN_EVENTS.items())
def test_rare_slow_step_gets_a_record_of_its_own(steps, phase, step):
    record = steps[0].loc[step]
    assert record["steps"] == 1
    assert record[phase] >= MOST_OF_A_PAUSE
