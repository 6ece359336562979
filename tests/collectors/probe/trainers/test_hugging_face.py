from pathlib import Path

import pytest

from .recorded import HERE, answers_of, record, sizes_on_disk

pytestmark = pytest.mark.extended

SCRIPT = HERE / "fit_hugging_face.py"
TWO_RANKS = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    cases = ("trainer", "resumed", "slow_input", "accelerate")
    return record(tmp_path_factory.mktemp("hf"), SCRIPT, *cases)


@pytest.fixture(scope="module")
def distributed(tmp_path_factory):
    launcher = (*TWO_RANKS, "--nproc-per-node=2")
    return record(tmp_path_factory.mktemp("hf"), *launcher, SCRIPT, "trainer", "accelerate")


@pytest.mark.parametrize("case", ["trainer", "accelerate"])
def test_steps_are_the_frameworks_own(job, distributed, case):
    for each, ranks in ((job, 1), (distributed, 2)):
        assert each.run(case).windows["steps"].sum() == ranks * each.answers[case]["steps"]
        assert each.run(case).given.samples_per_step == ranks * 2 * 4
    assert distributed.steps_with(case, "communication")


def test_trainers_evaluations_and_checkpoints_are_recorded_as_such(job):
    assert job.steps_with("trainer", "evaluation") == [5, 9, 13, 17, 21]
    assert job.steps_with("trainer", "checkpoint") == [6, 11, 16, 21]
    assert job.run("trainer").windows["batches"].sum() == 3 * 14


def test_accelerates_evaluations_and_checkpoints_are_recorded_as_such(job):
    assert job.steps_with("accelerate", "evaluation") == [7, 13, 18]
    assert job.steps_with("accelerate", "checkpoint") == [7, 13]
    names = {Path(path).name for path, _ in job.run("accelerate").checkpoints[0].files}
    assert {"model.safetensors", "optimizer.bin"} <= names


def test_checkpoint_holds_its_whole_folder(job, distributed):
    assert [each.step for each in job.run("trainer").checkpoints] == [5, 10, 15, 20, 21]
    for checkpoint in (*job.run("trainer").checkpoints, *distributed.run("trainer").checkpoints):
        folder = Path(checkpoint.files[0][0]).parent
        assert {Path(path) for path, _ in checkpoint.files} == set(folder.iterdir())
        assert checkpoint.files == sizes_on_disk(checkpoint)


def test_curves_are_the_trainers_log(job):
    curves, history = job.curves("trainer"), job.answers["trainer"]["history"]
    assert set(curves) == {"loss", "eval_loss", "eval_accuracy", "learning_rate"}
    for name, curve in curves.items():
        logged = {row["step"]: row[name] for row in history if name in row}
        assert logged.items() <= dict(zip(curve.steps, curve.values, strict=True)).items()
        assert curve.is_evaluation == name.startswith("eval")


def test_plan_counts_the_steps_that_are_left(job):
    assert job.run("trainer").given.planned_steps == 21
    assert job.run("trainer").training_set.samples == 56
    assert job.run("resumed").given.planned_steps == job.steps("resumed") == 10


def test_slow_dataset_is_found(job):
    assert job.diagnosis("slow_input").verdict == "io"


def test_results_are_as_without_the_probe(job, tmp_path):
    assert answers_of(tmp_path, SCRIPT, "trainer")["trainer"] == job.answers["trainer"]
