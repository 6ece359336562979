"""CUDA timing, against the stand-in in jobs/stand_in.py."""

import pytest

from .jobs import STEPS
from .jobs.stand_in import UUID
from .launch import Jobs


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("device"), "on_device")


@pytest.mark.parametrize("name", ["far_ahead", "starved", "never_finished"])
def test_probe_never_waits_for_the_device(jobs, name):
    assert jobs.alone(name).stderr == ""
    assert jobs.alone(name).count >= STEPS


def test_phases_are_what_the_device_spent(jobs):
    steps = jobs.alone("far_ahead").steady
    assert list(steps["compute"]) == [3] * (STEPS - 1)
    assert list(steps["optimizer"]) == [0.5] * (STEPS - 1)


def test_slow_fetch_costs_nothing_while_the_device_has_work(jobs):
    steps = jobs.alone("far_ahead").steady
    assert (steps[["data", "starved"]] == 0).all(axis=None)


def test_device_that_waits_for_the_host_is_starved(jobs):
    steps = jobs.alone("starved").steady
    assert (steps["data"] == 0.25).all()
    assert (steps["starved"] == steps["compute"]).all()


def test_events_are_reused(jobs):
    process = jobs.alone("starved")
    assert process.answer < 10 < process.count


def test_steps_that_the_device_never_finished_are_left_out(jobs):
    assert jobs.alone("never_finished").count == STEPS


def test_device_is_left_alone_during_a_graph_capture(jobs):
    assert jobs.alone("captured").stderr == ""
    assert jobs.alone("captured").count == STEPS


def test_forked_workers_do_not_touch_the_parents_events(jobs):
    assert "event" not in jobs.alone("forked_workers").stderr
    assert jobs.alone("forked_workers").count == STEPS


def test_collective_on_another_stream_is_not_exposed(jobs):
    for process in jobs["side_stream"]:
        assert list(process.steady["payload_bytes"]) == [4] * (STEPS - 1)


def test_gpu_is_named_as_nvml_names_it(jobs):
    header = jobs.alone("far_ahead").header
    assert (header["device"], header["gpu"]) == ("cuda", f"GPU-{UUID}")
