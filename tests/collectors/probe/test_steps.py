"""An optimizer that gets a freed one's address is not taken for it."""

from collectors.probe.experiments import Experiments
from collectors.probe.steps import StepCounter


class Optimizer:
    pass


def new_optimizer_at(address):
    """CPython soon gives a freed address out again, though it need not."""
    made = [Optimizer() for _ in range(1000)]
    return min(made, key=lambda each: id(each) != address)


def update(counter, optimizer):
    counter.backward_passes += 1
    return counter.steps_ended(optimizer)


def test_first_update_of_a_new_optimizer_is_one_step():
    counter, generator, critic = StepCounter(), Optimizer(), Optimizer()
    assert [update(counter, generator), update(counter, critic)] == [1, 0]
    address = id(critic)
    del generator, critic
    assert update(counter, new_optimizer_at(address)) == 1


def test_new_model_begins_an_experiment_after_a_freed_inner_optimizer():
    experiments = Experiments(on_begin=lambda: None, on_rejoin=lambda since: None)
    first, inner = Optimizer(), Optimizer()
    experiments.updated(first, lambda _: {1: bool})
    experiments.assign_new_learners(0)
    experiments.updated(inner, lambda _: {1: bool})
    address = id(inner)
    del inner
    experiments.updated(new_optimizer_at(address), lambda _: {2: bool})
    experiments.assign_new_learners(5)
    assert experiments.began == 5
