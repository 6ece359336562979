"""Jobs of one process."""

import copy
import multiprocessing
import os
import pickle
import sys
import threading
import time

import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import telemetry

from . import STEPS
from .parts import (
    SlowSGD,
    batches,
    job,
    loss_of,
    pause,
    sgd,
    slow_generator,
    slow_loader,
    slow_model,
    small_model,
    train,
)


@job()
def plain():
    model = slow_model()
    return train(model, SlowSGD(model.parameters()), slow_loader())


@job()
def own_clock():
    model, times = slow_model(), []
    optimizer = sgd(model)
    for batch in slow_loader():
        loss_of(model, batch).backward()
        before = time.perf_counter()
        optimizer.step()
        times.append((before, time.perf_counter()))
    return times


@job()
def no_loader():
    model = slow_model()
    train(model, sgd(model))


@job()
def accumulation():
    model = slow_model()
    optimizer = sgd(model)
    for index, batch in enumerate(DataLoader(batches(2 * STEPS))):
        loss_of(model, batch).backward()
        if index % 2:
            optimizer.step()


@job()
def two_optimizers():
    model = small_model()
    optimizers = [SlowSGD([model.weight]), SlowSGD([model.bias])]
    for batch in batches():
        loss_of(model, batch).backward()
        for optimizer in optimizers:
            optimizer.step()


@job()
def adversarial():
    pairs = [(model, sgd(model)) for model in (small_model(), small_model())]
    for batch in batches():
        for model, optimizer in pairs:
            train(model, optimizer, [batch])


@job()
def replaced_optimizer():
    model = small_model()
    first, second = sgd(model), sgd(model)
    train(model, first, batches(1))
    train(model, second, batches(STEPS - 1))


@job()
def unpickled_optimizer():
    model = small_model()
    saved = pickle.dumps((model, sgd(model)))
    train(*pickle.loads(saved))


@job()
def optimizer_in_backward():
    model = torch.nn.Sequential(small_model(), small_model())
    optimizers = {p: torch.optim.SGD([p], lr=0.1) for p in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
    for batch in DataLoader(batches()):
        hidden = model[0](batch)
        hidden.grad_fn.register_prehook(pause)
        model[1](hidden).sum().backward()


@job()
def no_optimizer():
    model = small_model()
    for batch in batches():
        loss_of(model, batch).backward()
        with torch.no_grad():
            model.weight -= 0.1 * model.weight.grad


@job()
def no_backward():
    model = slow_model()
    optimizer = sgd(model)
    for batch in batches():
        (model.weight.grad,) = torch.autograd.grad(loss_of(model, batch), model.weight)
        optimizer.step()


@job()
def closure():
    model, batch, calls = slow_model(), torch.randn(16, 8), []
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=2)

    def evaluate():
        calls[-1] += 1
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        return loss

    for _ in range(STEPS):
        calls.append(0)
        optimizer.step(evaluate)
    return calls


@job()
def overflow():
    model, scaler = small_model(), torch.amp.GradScaler("cpu", init_scale=16.0)
    optimizer = sgd(model)
    for index, batch in enumerate(batches()):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, batch) * (1.0 if index % 2 else float("inf"))).backward()
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


@job()
def recomputed_activations():
    model = slow_model()
    data = [batch.requires_grad_() for batch in batches()]
    train(lambda batch: checkpoint(model, batch, use_reentrant=True), sgd(model), data)


@job()
def frozen_bias():
    model = small_model()
    model.bias.requires_grad_(False)
    train(model, sgd(model))


@job()
def workers():
    model, loader = small_model(), slow_loader(STEPS // 2, num_workers=1)
    optimizer = sgd(model)
    for _ in range(2):
        train(model, optimizer, loader)


@job()
def background_loader():
    model = small_model()
    reader = threading.Thread(target=lambda: list(slow_loader()))
    reader.start()
    train(model, sgd(model))
    reader.join()


def train_around(model, interlude):
    """The interlude falls in the third step."""
    optimizer = sgd(model)
    train(model, optimizer, DataLoader(batches(2)))
    interlude()
    train(model, optimizer, DataLoader(batches(STEPS - 2)))


def evaluate_in_eval_mode(model):
    model.eval()
    for batch in batches(2):
        model(batch)
    model.train()


@job()
def evaluation_by_loader():
    model = slow_model()
    train_around(model, torch.no_grad()(lambda: [model(batch) for batch in slow_loader(1)]))


@job()
def evaluation_by_mode():
    model = slow_model()
    train_around(model, lambda: evaluate_in_eval_mode(model))


@job()
def evaluation_with_frozen_layer():
    model = torch.nn.Sequential(slow_model(), torch.nn.Dropout())
    model[1].eval()
    train_around(model, lambda: evaluate_in_eval_mode(model))


class SlowToPickle:
    def __reduce__(self):
        pause()
        return int, ()


class SlowToFlush:
    def __init__(self, file):
        self.file = file

    def fileno(self):
        pause()
        return self.file.fileno()


@job()
def checkpoints():
    model = small_model()
    optimizer = sgd(model)
    for index, batch in enumerate(batches()):
        with open("checkpoint.pt", "wb") as file:
            if index == 2:
                torch.save([model, SlowToPickle()], file)
            os.fsync(SlowToFlush(file))
        train(model, optimizer, [batch])


@job()
def marked():
    model = small_model()
    optimizer = sgd(model)
    for batch in batches():
        with telemetry.phase("data"):
            pause()
        train(model, optimizer, [batch])
        telemetry.step()


class Unsavable:
    def __reduce__(self):
        raise OverflowError


@job()
def caught_errors():
    model = small_model()
    optimizer, caught = sgd(model), []
    for attempt in (torch.ones(1).backward, lambda: torch.save(Unsavable(), "never.pt")):
        try:
            attempt()
        except Exception as error:
            caught.append(type(error).__name__)
    train(model, optimizer)
    return caught


@job()
def copies_and_scripts():
    def backward(loss):
        torch.autograd.backward([loss])

    torch.jit.script(backward)
    model = torch.jit.script(copy.deepcopy(small_model())).train()
    train(model, sgd(model))
    names = (torch.save, torch.autograd.backward, torch.nn.Module.train)
    return [pickle.loads(pickle.dumps(name)) is name for name in names]


@job()
def fork_after_training():
    model = small_model()
    optimizer = sgd(model)
    train(model, optimizer)  # It outlives the fork, so the child must not wait for it to lead.
    child = multiprocessing.get_context("fork").Process(
        target=lambda: train(model, sgd(model), batches(1))
    )
    child.start()
    child.join()
    return child.pid


@job()
def generator():
    """Two batches a step, each through a module that has no parameters. It logs its loss."""
    model, transform = slow_model(), torch.nn.Identity()
    optimizer = sgd(model)
    for index, batch in enumerate(slow_generator(2 * STEPS)):
        batch = transform(batch)
        pause()
        loss = loss_of(model, batch)
        loss.backward()
        if index % 2:
            optimizer.step()
        (2 * loss).item()


@job()
def resumed_state():
    from torch.distributed.checkpoint.state_dict import get_state_dict

    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    get_state_dict(model, optimizer)
    train(model, optimizer)


@job()
def evaluation_with_input_gradients():
    model = small_model()
    optimizer = sgd(model)
    for index, batch in enumerate(DataLoader(batches())):
        if index == 2:
            model.eval()
            for _ in range(2):
                pause()
                torch.autograd.grad(loss_of(model, batch.requires_grad_()), batch)
            model.train()
        train(model, optimizer, [batch])


@job()
def functional_model():
    """Its only module is called at the end of the forward pass."""
    weight, head = torch.ones(8, requires_grad=True), small_model()
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for batch in batches():
        hidden = batch * weight
        pause()
        head(hidden).sum().backward()
        optimizer.step()


@job()
def broken_while_awaiting_forward():
    model = small_model()
    train(model, sgd(model))
    hooks = [len(torch.nn.modules.module._global_forward_pre_hooks)]
    sys.modules["_cluster_telemetry_probe"].timeline.stop(RuntimeError())
    return [*hooks, len(torch.nn.modules.module._global_forward_pre_hooks)]


@job()
def broken_probe():
    sys.modules["_cluster_telemetry_probe"].timeline.timer.advance = None
    return plain()
