import pytest

from telemetry.models.run import TrainingSet

from .recorded import HERE, answers_of, record, sizes_on_disk

pytestmark = pytest.mark.extended

SCRIPT = HERE / "fit_keras.py"
INPUT_BOUND = ("slow_input", "busy_input", "busy_input_several_steps_a_call")
CASES = ("plain", "several_steps_a_call", "accumulation", "fine_tuned", *INPUT_BOUND, "heavy")


@pytest.fixture(scope="module", params=["torch", "tensorflow", "jax"])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def job(backend, tmp_path_factory):
    return record(tmp_path_factory.mktemp(backend), SCRIPT, *CASES, KERAS_BACKEND=backend)


@pytest.mark.parametrize("case", ["plain", "several_steps_a_call", *INPUT_BOUND, "heavy"])
def test_steps_are_kerass_own(job, case):
    assert job.steps(case) == job.answers[case]["iterations"]


def test_step_is_a_batch_as_on_the_progress_bar_even_if_gradients_accumulate(job):
    assert (job.steps("accumulation"), job.answers["accumulation"]["iterations"]) == (10, 5)


def test_second_fit_of_a_model_goes_on_with_its_experiment(job):
    assert job.steps("fine_tuned") == job.run("fine_tuned").given.planned_steps == 20


def test_validation_and_checkpoints_are_recorded_as_such(job):
    assert job.steps_with("plain", "evaluation") == [11, 21, 30]
    assert job.steps_with("plain", "checkpoint") == [11, 21]
    assert job.steps_with("several_steps_a_call", "evaluation") == []
    checkpoints = job.run("plain").checkpoints
    assert [(each.step, len(each.files)) for each in checkpoints] == [(10, 1), (20, 1), (30, 1)]
    assert all(each.files == sizes_on_disk(each) for each in checkpoints)


def test_run_has_the_history_the_plan_and_the_sizes(job):
    run, curves = job.run("plain"), job.curves("plain")
    history = job.answers["plain"]["history"]
    assert {name: list(curve.values) for name, curve in curves.items()} == history
    assert (list(curves["val_loss"].steps), curves["val_loss"].is_evaluation) == (
        [10, 20, 30],
        True,
    )
    assert run.given.stated == {"planned_steps": 30, "samples_per_step": 8}
    assert run.training_set == TrainingSet(80, 80 * 9 * 4)
    assert set(run.windows["gradient_bytes"]) == {(8 * 4 + 4 + 4 + 1) * 4}


@pytest.mark.parametrize("case", INPUT_BOUND)
def test_input_bound_job_is_never_called_compute_bound(job, backend, case):
    diagnosis = job.diagnosis(case)
    is_hidden = backend == "tensorflow" and case == "busy_input_several_steps_a_call"
    assert diagnosis.verdict == ("inconclusive" if is_hidden else "io")
    assert any("steps_per_execution=1" in text for text in diagnosis.missing) == is_hidden


def test_large_model_is_compute_bound(job):
    assert job.diagnosis("heavy").verdict == "compute"


def test_results_and_dispatch_are_as_without_the_probe(backend, tmp_path):
    """`ModelCheckpoint` itself makes Keras wait for each step, so this case has none."""
    command = (SCRIPT, "several_steps_a_call")
    alone = answers_of(tmp_path / "alone", *command, KERAS_BACKEND=backend)
    assert record(tmp_path / "probed", *command, KERAS_BACKEND=backend).answers == alone
    assert alone["several_steps_a_call"]["dispatch"][0] == (backend != "tensorflow")
