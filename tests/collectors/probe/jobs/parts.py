"""What the jobs are made of. Each slow part sleeps for one pause."""

import time

import torch
from torch.utils.data import DataLoader, Dataset

from . import PAUSE, STEPS


def job(ranks=1, backend="gloo"):
    def declare(function):
        function.ranks, function.backend = ranks, backend
        return function

    return declare


def pause(*_):
    time.sleep(PAUSE)


def small_model():
    return torch.nn.Linear(8, 8)


def slow_model():
    model = small_model()
    model.register_forward_hook(pause)
    return model


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


class SlowSGD(torch.optim.Optimizer):
    def __init__(self, parameters, lr=0.1):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        pause()
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter -= group["lr"] * parameter.grad


class SlowRows(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        pause()
        return torch.full((8,), float(index))


class SlowToSave:
    def __init__(self, pauses=1):
        self.pauses = pauses

    def __reduce__(self):
        time.sleep(self.pauses * PAUSE)
        return int, ()


def slow_loader(count=STEPS, **options):
    return DataLoader(SlowRows(count), **options)


def slow_generator(count=STEPS):
    for batch in batches(count):
        pause()
        yield batch


def batches(count=STEPS):
    return [torch.randn(2, 8) for _ in range(count)]


def loss_of(model, batch):
    return model(batch).square().mean()


def train(model, optimizer, data=None):
    """The ordinary loop. Gives the exact losses."""
    losses = []
    for batch in batches() if data is None else data:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item().hex())
    return losses
