import pytest

from .jobs import MOST_OF_A_PAUSE, STEPS
from .launch import Jobs

GRAPHS = {
    "whole_model": 1,
    "optimizer_step": 1,
    "optimizer_in_function": 1,
    "optimizer_in_one_graph": 1,
    "train_step": 2,  # PyTorch itself breaks the graph at the backward pass.
    "model_fed_by_generator": 1,
    "marks_inside": 1,
    "replicated": 1,
    "collective_inside": 1,
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("compiled"), "compiled")


@pytest.mark.parametrize("name", GRAPHS)
def test_every_step_of_a_compiled_job_is_counted_once(jobs, name):
    for process in jobs[name]:
        assert process.count == len(process.steps) == STEPS
        assert "telemetry:" not in process.stderr


@pytest.mark.parametrize(("name", "graphs"), GRAPHS.items())
def test_probe_causes_no_graph_break_and_no_recompilation(jobs, name, graphs):
    assert {process.answer["graphs"] for process in jobs[name]} == {graphs}


@pytest.mark.parametrize(
    ("name", "batches"),
    [("whole_model", 1), ("optimizer_step", 1), ("train_step", 1), ("optimizer_in_one_graph", 2)],
)
def test_compiled_step_holds_its_own_batches(jobs, name, batches):
    steps = jobs.alone(name).steps
    assert (steps["batches"] == batches).all()
    assert (steps["data"] >= batches * MOST_OF_A_PAUSE).all()


def test_reduction_of_a_compiled_replica_is_timed(jobs):
    for process in jobs["replicated"]:
        assert (process.steps["collectives"] == 1).all()
        assert (process.steps["communication"] > 0).all()


def test_collective_in_a_compiled_graph_is_counted_and_timed(jobs):
    for process in jobs["collective_inside"]:
        assert (process.steady["sent_bytes"] == 8 * 4).all()
        assert (process.steady["communication"] > 0).all()


def test_time_before_a_compiled_forward_pass_is_set_apart_with_no_warning(jobs):
    process = jobs.alone("model_fed_by_generator")
    assert (process.steady["other"] >= MOST_OF_A_PAUSE).all()
    assert process.stderr == ""


def test_timed_and_untimed_steps_share_their_compiled_graphs(jobs, tmp_path):
    name = "step_fed_by_generator"
    assert (
        jobs.alone(name).answer == Jobs(tmp_path, "compiled", name, probed=False).alone(name).answer
    )


def test_losses_of_a_compiled_step_are_bit_identical_without_the_probe(jobs, tmp_path):
    bare = Jobs(tmp_path, "compiled", "train_step", probed=False)
    assert not bare.files
    assert bare.alone("train_step").answer == jobs.alone("train_step").answer
