"""What the probe must do on a GPU. The same checks run on a real card and on the simulated one."""

import pytest

from collectors.probe.records import PHASES
from tests.collectors.probe.jobs import (
    EXCHANGED_BYTES,
    KERNEL,
    LONG_RUN,
    MOST_OF_A_PAUSE,
    PAUSE,
    SLOW_STEP,
    STEPS,
)

STEP_COUNTS = {
    "far_ahead": 2 * STEPS,
    "slow_loader": STEPS,
    "slow_generator": STEPS,
    "slow_launches": STEPS,
    "forked_workers": STEPS,
    "recomputed": STEPS,
    "graph_of_passes": 2 + STEPS,
    "graph_of_steps": 2 + STEPS,
    "rare_events": LONG_RUN,
    "marked_graph": LONG_RUN,
}
EXCHANGES = (
    *("blocking", "asynchronous", "side_stream", "host_waits"),
    *("functional_collective", "point_to_point"),
)


def kernels(count):
    return pytest.approx(count * KERNEL, rel=0.15)


class OneGpu:
    """A subclass gives the fixture `start`, which runs jobs of `on_device` by name."""

    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, start):
        return start(*STEP_COUNTS)

    @pytest.mark.parametrize(("name", "steps"), STEP_COUNTS.items())
    def test_every_step_is_counted_once(self, jobs, name, steps):
        process = jobs.alone(name)
        assert list(process.steps["step"]) == list(range(1, steps + 1))
        assert "telemetry:" not in process.stderr

    def test_probe_never_waits_for_the_device(self, jobs):
        has_caught_up = jobs.alone("far_ahead").answer
        assert not has_caught_up

    def test_phases_are_what_the_device_spent(self, jobs):
        step = jobs.alone("far_ahead").steps[3:].median()
        assert (step["compute"], step["optimizer"]) == (kernels(3), kernels(1))

    def test_steps_are_dated_by_the_device_and_not_by_the_host(self, jobs):
        assert jobs.alone("far_ahead").steps["end"][3:].diff().median() == kernels(4)

    def test_slow_fetch_costs_nothing_while_the_device_has_work(self, jobs):
        step = jobs.alone("far_ahead").steps[3:].median()
        assert step["data"] < KERNEL / 20
        assert step["starved"] == 0

    def test_fetch_that_the_device_waits_for_is_data(self, jobs):
        assert (jobs.alone("slow_loader").steady["data"] >= MOST_OF_A_PAUSE).all()

    def test_time_before_the_forward_pass_is_no_part_of_compute(self, jobs):
        steps = jobs.alone("slow_generator").steady
        assert (steps["other"] >= MOST_OF_A_PAUSE).all()
        assert steps["compute"].min() == kernels(3)

    def test_device_that_waits_for_the_host_is_starved(self, jobs):
        steps = jobs.alone("slow_launches").steady
        assert (steps["starved"] == steps["compute"]).all()

    def test_pass_that_goes_straight_to_the_engine_is_timed_on_the_device(self, jobs):
        process = jobs.alone("recomputed")
        assert process.header["device"] == "cuda"
        assert process.steady["compute"].min() == kernels(4)

    @pytest.mark.parametrize("name", ["graph_of_passes", "graph_of_steps"])
    def test_replays_are_timed_as_steps(self, jobs, name):
        steps = jobs.alone(name).steps[3:]
        assert (steps["compute"] + steps["optimizer"]).min() == kernels(4)

    def test_time_before_a_replay_stays_apart_after_untimed_steps(self, jobs):
        assert (jobs.alone("marked_graph").steps["other"][3:] > PAUSE / 2).all()

    def test_untimed_steps_are_divided_as_the_timed_ones(self, jobs):
        steps = jobs.alone("rare_events").steady
        timed, untimed = (steps[steps["timed_steps"] == count] for count in (1, 0))
        assert len(untimed) >= 8
        for phase in ("compute", "optimizer"):
            assert untimed[phase].median() == pytest.approx(timed[phase].median(), rel=0.2)

    def test_slow_fetch_and_checkpoint_in_untimed_steps_are_not_missed(self, jobs):
        steps = jobs.alone("rare_events").steps.set_index("step")
        for step, phase in ((SLOW_STEP, "data"), (SLOW_STEP + 2, "checkpoint")):
            assert steps["timed_steps"][step] == 0
            assert steps[phase][step] >= 3 * PAUSE
            assert steps.loc[step, list(PHASES)].sum() >= 4 * PAUSE + 3 * KERNEL

    def test_gpu_is_named_as_nvml_names_it(self, jobs, gpu_uuids):
        assert jobs.alone("far_ahead").header["gpu"] in gpu_uuids


class TwoGpus:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, start):
        return start(*EXCHANGES, "rare_slow_batch")

    @pytest.mark.parametrize("name", EXCHANGES)
    def test_wait_for_a_late_peer_is_communication(self, jobs, name):
        early, late = (process.steady.median() for process in jobs[name])
        assert early["communication"] - late["communication"] > KERNEL / 2
        assert jobs[name][0].steady["compute"].min() < 2.5 * KERNEL

    @pytest.mark.parametrize("name", EXCHANGES)
    def test_bytes_of_every_step_are_counted(self, jobs, name):
        for process in jobs[name]:
            assert (process.steady["sent_bytes"] == EXCHANGED_BYTES).all()
            assert (process.steady["untimed_bytes"] == 0).all()
            assert "telemetry:" not in process.stderr

    def test_ranks_time_the_same_steps(self, jobs):
        first, second = (list(process.steps["timed_steps"]) for process in jobs["blocking"])
        assert first == second
        assert 0 in first

    def test_slow_batch_in_an_untimed_step_is_its_ranks_own_time(self, jobs):
        waiting, slow = (each.steps.iloc[SLOW_STEP - 1] for each in jobs["rare_slow_batch"])
        assert slow["timed_steps"] == 0
        assert min(slow["other"], waiting["communication"]) > 2 * PAUSE

    def test_slow_fetch_is_data_while_events_are_held_back(self, start):
        process = start("fetch_in_flight", CUDA_DEVICE_MAX_CONNECTIONS="1")["fetch_in_flight"][0]
        assert process.steady["data"].median() >= MOST_OF_A_PAUSE

    def test_events_leave_collectives_overlapped_in_a_single_hardware_queue(self, start):
        """All of these steps are among the first, which are timed."""
        queue = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
        probed = start("single_queue", **queue)["single_queue"][0]
        alone = start("single_queue", probed=False, **queue)["single_queue"][0]
        step_alone, exchange = alone.answer
        assert probed.answer[0] < step_alone + exchange / 2  # Each lost overlap adds an exchange.
        assert (probed.steady["timed_steps"] == 1).all()
        assert (probed.steady["untimed_bytes"] > 0).all()
