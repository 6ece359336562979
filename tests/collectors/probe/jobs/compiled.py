"""Jobs under torch.compile. Most answer with their losses and with what was compiled."""

import functools

import torch
import torch.distributed as dist
from torch._dynamo.backends.debugging import aot_eager
from torch._dynamo.utils import counters
from torch.nn.parallel import DistributedDataParallel

import telemetry

from . import STEPS
from .parts import batches, job, loss_of, sgd, slow_generator, slow_loader, small_model, train

compiled = functools.partial(torch.compile, backend=aot_eager)


def outcome(losses):
    return {"losses": losses, "graphs": counters["stats"]["unique_graphs"]}


@job()
def whole_model():
    model = small_model()
    return outcome(train(compiled(model, fullgraph=True), sgd(model), slow_loader()))


@job()
def optimizer_step():
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.step = compiled(optimizer.step)
    return outcome(train(model, optimizer, slow_loader()))


@job()
def optimizer_in_function():
    model = small_model()
    optimizer = sgd(model)
    update = compiled(lambda: optimizer.step())
    for index, batch in enumerate(batches(2 * STEPS)):
        loss_of(model, batch).backward()
        if index % 2:
            update()
    model.eval()
    return outcome(model.weight.sum().item().hex())


class WholeGraphSGD(torch.optim.Optimizer):
    """Unlike PyTorch's own optimizers, it breaks no graph."""

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=0.1)


@job()
def optimizer_in_one_graph():
    model = small_model()
    optimizer = WholeGraphSGD(model.parameters(), {})
    update = compiled(lambda: optimizer.step(), fullgraph=True)
    for index, batch in enumerate(slow_loader(2 * STEPS)):
        loss_of(model, batch).backward()
        if index % 2:
            update()
    return outcome(model.weight.sum().item().hex())


@job()
def train_step():
    model = small_model()
    optimizer = sgd(model)

    @compiled
    def step(batch):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        return loss

    return outcome([step(batch).item().hex() for batch in slow_loader()])


@job()
def model_fed_by_generator():
    model = small_model()
    return outcome(train(compiled(model, fullgraph=True), sgd(model), slow_generator()))


@job()
def step_fed_by_generator():
    """After its first steps, most are too short to be timed."""
    model = small_model()
    optimizer = sgd(model)

    @compiled
    def step(batch):
        model(batch).sum().backward()
        model(batch).sum().backward()
        optimizer.step()

    for batch in batches(400):
        step(batch)
    return outcome([])


@job()
def marks_inside():
    model = small_model()

    @compiled(fullgraph=True)
    def forward(batch):
        with telemetry.phase("compute"):
            return model(batch)

    return outcome(train(forward, sgd(model), slow_loader()))


class Network(torch.nn.Module):
    """torch.compile leaves PyTorch's own layers alone when DDP calls them directly."""

    def __init__(self):
        super().__init__()
        self.layer = small_model()

    def forward(self, batch):
        return self.layer(batch).relu()


@job(ranks=2)
def replicated():
    model = DistributedDataParallel(Network())
    return outcome(train(compiled(model), sgd(model), slow_loader()))


@job(ranks=2)
def collective_inside():
    model = small_model()

    @compiled(fullgraph=True)
    def forward(batch):
        dist.all_reduce(batch)
        return model(batch)

    return outcome(train(forward, sgd(model), slow_loader()))
