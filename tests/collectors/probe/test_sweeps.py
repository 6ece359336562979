"""Which of the models that one process trains are experiments of their own."""

import pytest

from collectors.probe.records import PHASES

from .jobs import MOST_OF_A_PAUSE, STEPS, WEIGHT_BYTES
from .launch import Jobs


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("sweeps"), "sweeps")


def runs(jobs, name):
    store = jobs.recorded(name)
    return [store.load(each.run_id) for each in store.experiments("job")]


@pytest.mark.parametrize(
    "name",
    [
        *("freed_models", "kept_models", "prebuilt_models", "heads_on_a_frozen_base"),
        *("adversarial_sweep", "marked_steps", "marked_experiments", "best_model_goes_on"),
        "replicated",
    ],
)
def test_each_experiment_has_its_own_steps(jobs, name):
    ranks = jobs[name]
    expected = [STEPS, STEPS + 1, STEPS + 2]
    assert [each.steps for each in jobs.recorded(name).experiments("job")] == expected
    for run, steps in zip(runs(jobs, name), expected, strict=True):
        assert run.windows["steps"].sum() == steps * len(ranks)
        assert run.windows["step"].max() == steps
    assert [(rank.count, rank.stderr) for rank in ranks] == [(sum(expected), "")] * len(ranks)


@pytest.mark.parametrize(
    "name",
    [
        *("remade_optimizer", "moved_model", "unfrozen_in_stages", "adversarial"),
        *("adversary_made_late", "adversaries_in_turns", "linear_probes", "inner_loops"),
        *("a_model_for_each_step", "federated_rounds", "swapped_parameters"),
        *("moved_and_rolled_back", "gradients_scored_first", "trial_model_first"),
        "calibrated_last",
    ],
)
def test_one_method_with_several_models_or_optimizers_is_one_run(jobs, name):
    store, process = jobs.recorded(name), jobs[name][0]
    assert store.experiments("job") == []
    assert store.load("job").windows["step"].max() == process.count >= 3 * STEPS
    assert process.stderr == ""


def test_search_for_a_rate_is_left_out_of_the_run_that_it_serves(jobs):
    store = jobs.recorded("rate_search_first")
    assert store.experiments("job") == []
    assert store.summary("job").steps == store.load("job").windows["step"].max() == 3 * STEPS


def test_earlier_models_that_live_on_add_nothing_to_the_sizes(jobs):
    sizes = [set(run.windows["gradient_bytes"]) for run in runs(jobs, "kept_models")]
    assert sizes == [{WEIGHT_BYTES}, {2 * WEIGHT_BYTES}, {3 * WEIGHT_BYTES}]
    assert runs(jobs, "replicated")[-1].windows["payload_bytes"].iloc[-1] == WEIGHT_BYTES


def test_exchange_between_federated_rounds_stays_in_the_steps(jobs):
    assert jobs["federated_rounds"][0].steps["payload_bytes"].sum() == 2 * WEIGHT_BYTES


def test_idle_time_is_between_the_experiments_and_in_no_step(jobs):
    process = jobs.alone("idle_between")
    idle_from, idle_until = process.answer
    first, second = jobs.recorded("idle_between").experiments("job")
    assert first.started + first.seconds <= idle_from + 1e-3
    assert second.started >= idle_until - 1e-3
    # The file itself is what a collector reads.
    step = process.steps.iloc[STEPS]
    assert step[list(PHASES)].sum() <= step["end"] - idle_until + 1e-3


def test_each_experiment_keeps_the_evaluation_that_ends_it(jobs):
    for run in runs(jobs, "idle_between"):
        last = run.windows.iloc[-1]
        assert last["evaluation"] >= MOST_OF_A_PAUSE
        assert run.nodes[0].span.end - last["end"] >= MOST_OF_A_PAUSE
