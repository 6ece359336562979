import pytest

from collectors.probe.records import PHASES

from .jobs import MOST_OF_A_PAUSE, STEPS, WEIGHT_BYTES
from .launch import Jobs


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("single"), "single")


@pytest.mark.parametrize(
    "name",
    [
        *("plain", "no_loader", "workers", "accumulation", "closure", "overflow", "marked"),
        *("two_optimizers", "adversarial", "replaced_optimizer", "unpickled_optimizer"),
        *("optimizer_in_backward", "no_optimizer", "no_backward", "recomputed_activations"),
        *("caught_errors", "copies_and_scripts", "evaluation_by_loader", "checkpoints"),
        "resumed_state",
    ],
)
def test_every_step_is_counted_once(jobs, name):
    process = jobs.alone(name)
    assert process.count == process.steps["step"].max() == STEPS
    assert "telemetry:" not in process.stderr


def test_loader_model_and_optimizer_each_get_their_own_time(jobs):
    steps = jobs.alone("plain").steps
    assert (steps[["data", "compute", "optimizer"]] >= MOST_OF_A_PAUSE).all(axis=None)
    assert (steps[["communication", "checkpoint", "evaluation"]] == 0).all(axis=None)


def test_header_describes_a_lone_rank_on_the_cpu(jobs):
    expected = {"rank": 0, "world_size": 1, "device": "cpu", "threads": 1}
    assert expected.items() <= jobs.alone("plain").header.items()


def test_phases_add_up_to_the_jobs_own_clock(jobs):
    process = jobs.alone("own_clock")
    (before_first, after_first), *_, (before_last, after_last) = process.answer
    seconds = process.steady[list(PHASES)].sum(axis=None)
    assert before_last - after_first - 1e-5 <= seconds <= after_last - before_first + 1e-5


def test_sleeping_is_not_counted_as_cpu_time(jobs):
    steps = jobs.alone("plain").steady
    assert (steps["data"] - steps["data_cpu"]).sum() >= MOST_OF_A_PAUSE
    assert (steps["compute"] + steps["optimizer"] - steps["compute_cpu"]).sum() >= MOST_OF_A_PAUSE


def test_forward_pass_is_compute_without_a_loader(jobs):
    assert (jobs.alone("no_loader").steady["compute"] >= MOST_OF_A_PAUSE).all()


def test_time_before_each_forward_pass_is_set_apart_without_a_loader(jobs):
    steps = jobs.alone("generator").steady
    assert (steps["other"] >= 4 * MOST_OF_A_PAUSE).all()
    assert (steps["compute"] >= 2 * MOST_OF_A_PAUSE).all()


def test_forward_pass_that_began_outside_any_module_stays_compute(jobs):
    assert (jobs.alone("functional_model").steady["compute"] >= MOST_OF_A_PAUSE).all()


def test_accumulated_batches_make_one_step(jobs):
    steps = jobs.alone("accumulation").steps
    assert (steps["batches"] == 2).all()
    assert (steps["compute"] >= 2 * MOST_OF_A_PAUSE).all()


def test_every_optimizer_of_a_step_is_timed(jobs):
    assert (jobs.alone("two_optimizers").steady["optimizer"] >= 2 * MOST_OF_A_PAUSE).all()


def test_passes_inside_a_closure_are_compute(jobs):
    process = jobs.alone("closure")
    assert min(process.answer) > 1
    assert (process.steps["compute"] / process.answer >= MOST_OF_A_PAUSE).all()


def test_step_that_the_scaler_skips_has_its_own_record(jobs):
    process = jobs.alone("overflow")
    assert process.answer == 16 / 2 / 2
    assert len(process.steps) == STEPS


def test_backward_pass_stays_compute_after_an_update_inside_it(jobs):
    assert (jobs.alone("optimizer_in_backward").steady["compute"] >= MOST_OF_A_PAUSE).all()


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("plain", WEIGHT_BYTES),
        ("two_optimizers", WEIGHT_BYTES),
        ("replaced_optimizer", WEIGHT_BYTES),
        ("unpickled_optimizer", WEIGHT_BYTES),
        ("adversarial", 2 * WEIGHT_BYTES),
        ("frozen_bias", 8 * 8 * 4),
    ],
)
def test_gradient_size_counts_each_trained_parameter_once(jobs, name, size):
    assert (jobs.alone(name).steps["gradient_bytes"] == size).all()


def test_waiting_for_workers_is_data_time(jobs):
    steps = jobs.alone("workers").steps
    assert (steps["workers"] == 1).all()
    assert (jobs.alone("plain").steps["workers"] == 0).all()
    assert (steps["data"] > 0).all()


def test_only_processes_that_train_write_a_file(jobs):
    assert set(jobs.files) - jobs.pids == {jobs.alone("fork_after_training").answer}


def test_loader_in_a_background_thread_costs_the_step_nothing(jobs):
    assert (jobs.alone("background_loader").steps[["data", "batches"]] == 0).all(axis=None)


@pytest.mark.parametrize(
    "name",
    [
        "evaluation_by_loader",
        "evaluation_by_mode",
        "evaluation_with_frozen_layer",
        "evaluation_with_input_gradients",
    ],
)
def test_evaluation_is_kept_apart_from_training(jobs, name):
    steps = jobs.alone(name).steps
    assert list(steps["evaluation"] > 0) == [False, False, True, False]
    assert steps["evaluation"].max() >= 2 * MOST_OF_A_PAUSE
    assert (steps["batches"] == 1).all()


def test_checkpoint_includes_its_own_fsync_and_no_other(jobs):
    seconds = jobs.alone("checkpoints").steps["checkpoint"]
    assert list(seconds > 0) == [False, False, True, False]
    assert seconds.max() >= 2 * MOST_OF_A_PAUSE


def test_marks_add_to_what_the_probe_finds(jobs):
    steps = jobs.alone("marked").steps
    assert (steps["data"] >= MOST_OF_A_PAUSE).all()
    assert (steps["optimizer"] > 0).all()


def test_errors_of_the_job_reach_it_unchanged(jobs):
    assert jobs.alone("caught_errors").answer == ["RuntimeError", "OverflowError"]


def test_wrapped_functions_still_pickle(jobs):
    assert jobs.alone("copies_and_scripts").answer == [True] * 3


def test_forked_child_counts_its_own_steps_from_one(jobs):
    parent = jobs.alone("fork_after_training")
    child = jobs.files[parent.answer].windows()
    assert parent.count == STEPS
    assert list(child["step"]) == [1]
    assert child["gradient_bytes"].item() == WEIGHT_BYTES


def test_probe_that_has_stopped_leaves_no_hook_on_modules(jobs):
    assert jobs.alone("broken_while_awaiting_forward").answer == [1, 0]


def test_fault_of_the_probe_costs_one_warning_and_not_the_job(jobs):
    broken = jobs.alone("broken_probe")
    assert broken.answer == jobs.alone("plain").answer
    (warning,) = broken.stderr.splitlines()
    assert warning.startswith("telemetry: steps are no longer recorded")
