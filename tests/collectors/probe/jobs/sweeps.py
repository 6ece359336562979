"""Jobs of one process that train several models, or use several optimizers."""

import copy
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import telemetry

from . import PAUSE, STEPS
from .parts import batches, job, loss_of, sgd, slow_loader, small_model, train


def train_a_new_model(steps=STEPS):
    model = small_model()
    train(model, sgd(model), batches(steps))


def play(pairs, steps=STEPS, turns=1):
    for _ in range(steps):
        for model, optimizer in pairs:
            train(model, optimizer, batches(turns))


def new_pairs(count=2):
    return [(model, sgd(model)) for model in [small_model() for _ in range(count)]]


@job()
def freed_models():
    """Each is likely to get the addresses of the last."""
    for extra in range(3):
        train_a_new_model(STEPS + extra)


@job()
def kept_models():
    kept = []
    for extra in range(3):
        model = torch.nn.Linear(8, 8 * (extra + 1))
        kept.append(sgd(model))
        train(model, kept[-1], batches(STEPS + extra))


@job()
def prebuilt_models():
    for extra, (model, optimizer) in enumerate(new_pairs(3)):
        train(model, optimizer, batches(STEPS + extra))


@job()
def heads_on_a_frozen_base():
    base = small_model().requires_grad_(False)
    for extra in range(3):
        model = torch.nn.Sequential(base, small_model())
        train(model, sgd(model), batches(STEPS + extra))


@job()
def adversarial_sweep():
    for extra in range(3):
        play(new_pairs(), STEPS + extra)


@job()
def marked_steps():
    for extra, (model, optimizer) in enumerate(new_pairs(3)):
        for batch in batches(STEPS + extra):
            train(model, optimizer, [batch])
            telemetry.step()


@job()
def marked_experiments():
    model = small_model()
    optimizer = sgd(model)
    for extra in range(3):
        telemetry.experiment()
        train(model, optimizer, batches(STEPS + extra))


@job()
def best_model_goes_on():
    pairs = new_pairs()
    for extra, (model, optimizer) in enumerate([*pairs, pairs[0]]):
        train(model, optimizer, batches(STEPS + extra))


@job(ranks=2)
def replicated():
    kept = []
    for extra in range(3):
        kept.append(DistributedDataParallel(small_model()))
        train(kept[-1], sgd(kept[-1]), batches(STEPS + extra))


@job()
def idle_between():
    idle = []
    for _ in range(2):
        model = small_model()
        optimizer = sgd(model)
        train(model.train(), optimizer, DataLoader(batches()))
        model.eval()
        list(slow_loader(1))
        before = time.time()
        time.sleep(2 * PAUSE)
        idle.append((before, time.time()))
    return idle[0]


@job()
def remade_optimizer():
    model = small_model()
    for _ in range(3):
        train(model, sgd(model))


@job()
def moved_model():
    model = small_model()
    for _ in range(3):
        optimizer = sgd(model.double().float())
        train(model, optimizer)


@job()
def moved_and_rolled_back():
    model = small_model()
    optimizer = sgd(model)
    for _ in range(3):
        train(model.double().float(), optimizer)
        optimizer.load_state_dict(optimizer.state_dict())


@job()
def gradients_scored_first():
    model = small_model()
    for batch in batches(2 * STEPS):
        loss_of(model, batch).backward()
    train(model, sgd(model), batches(2 * STEPS))


@job()
def trial_model_first():
    train_a_new_model(2)
    train_a_new_model(3 * STEPS)


@job()
def calibrated_last():
    train_a_new_model(3 * STEPS)
    train_a_new_model(1)


@job()
def unfrozen_in_stages():
    model = torch.nn.Sequential(small_model(), small_model(), small_model())
    for first in (2, 1, 0):
        train(model, sgd(model[first:]))


@job()
def adversarial():
    play(new_pairs(), 3 * STEPS)


@job()
def adversary_made_late():
    (first,) = new_pairs(1)
    play([first], STEPS)
    play([*new_pairs(1), first], 2 * STEPS)


@job()
def adversaries_in_turns():
    play(new_pairs(), 3, turns=STEPS)


@job()
def linear_probes():
    (main,) = new_pairs(1)
    for _ in range(3):
        play([main])
        train_a_new_model()
    play([main])


@job()
def inner_loops():
    model = small_model()
    outer = sgd(model)
    for _ in range(3):
        for _ in range(3):
            task = copy.deepcopy(model)
            train(task, sgd(task))
        train(model, outer, batches(1))
    train(model, outer)


@job()
def a_model_for_each_step():
    for _ in range(3 * STEPS):
        train_a_new_model(1)


@job(ranks=2)
def federated_rounds():
    model = small_model()
    for _ in range(3):
        local = copy.deepcopy(model)
        train(local, sgd(local))
        for parameter in local.parameters():
            dist.all_reduce(parameter.data)
        model.load_state_dict(local.state_dict())


@job()
def rate_search_first():
    model = small_model()
    optimizer = sgd(model)
    for power in range(-9, -1):
        optimizer.param_groups[0]["lr"] = 10.0**power
        train(model, optimizer, batches(1))
    train_a_new_model(3 * STEPS)


@job()
def swapped_parameters():
    torch.__future__.set_swap_module_params_on_conversion(True)
    model = small_model()
    train(model, sgd(model), batches(3 * STEPS))
    model.double()
