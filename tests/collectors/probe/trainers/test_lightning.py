import pytest

from telemetry.models.run import TrainingSet

from .recorded import HERE, answers_of, record, sizes_on_disk

pytestmark = pytest.mark.extended

SCRIPT = HERE / "fit_lightning.py"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    cases = ("accumulation", "adversarial", "slow_input")
    return record(tmp_path_factory.mktemp("lightning"), SCRIPT, "lightning.pytorch", *cases)


@pytest.mark.parametrize(("case", "steps"), [("accumulation", 21), ("adversarial", 20)])
def test_steps_and_plan_are_lightnings_own(job, case, steps):
    assert job.steps(case) == job.answers[case]["steps"] == steps
    assert job.run(case).given.planned_steps == steps


def test_validation_and_checkpoints_are_recorded_as_such(job):
    assert job.steps_with("accumulation", "evaluation") == [8, 15, 21]
    assert job.steps_with("accumulation", "checkpoint") == [8, 15]
    checkpoints = job.run("accumulation").checkpoints
    assert [(each.step, len(each.files)) for each in checkpoints] == [(7, 1), (14, 1), (21, 1)]
    assert all(each.files == sizes_on_disk(each) for each in checkpoints)


@pytest.mark.parametrize("case", ["accumulation", "adversarial"])
def test_loss_comes_from_the_logger_or_else_the_progress_bar(job, case):
    assert job.curves(case)["held_out_loss"].values[-1] == job.answers[case]["loss"]


def test_run_has_the_curves_and_the_sizes(job):
    run, curves = job.run("accumulation"), job.curves("accumulation")
    kinds = {name: curve.is_evaluation for name, curve in curves.items()}
    assert kinds == {"learning_rate": False, "train_loss": False, "held_out_loss": True}
    assert list(curves["train_loss"].steps) == list(range(2, 21, 2))
    assert (run.training_set, run.given.samples_per_step) == (TrainingSet(52, 52 * 8 * 4), 8)


def test_slow_loader_is_found(job):
    assert job.diagnosis("slow_input").verdict == "io"


def test_ranks_that_lightning_starts_are_one_run_under_the_older_package_name(tmp_path):
    job = record(tmp_path, SCRIPT, "pytorch_lightning", "two_ranks")
    run = job.run("two_ranks")
    assert run.windows["steps"].sum() == 2 * job.answers["two_ranks"]["steps"] == 24
    assert (run.given.planned_steps, run.given.samples_per_step) == (12, 16)
    assert job.steps_with("two_ranks", "communication") == list(range(2, 13))
    assert job.steps_with("two_ranks", "evaluation") == [5, 9, 12]


def test_results_are_as_without_the_probe(job, tmp_path):
    alone = answers_of(tmp_path, SCRIPT, "lightning.pytorch", "accumulation")
    assert alone["accumulation"] == job.answers["accumulation"]
