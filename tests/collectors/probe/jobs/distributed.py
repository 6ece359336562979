"""Jobs of two ranks over gloo. In most, rank 0 has to wait a pause for rank 1 in each step."""

import time
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed import all_reduce
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from . import PAUSE, STEPS
from .parts import SlowSGD, batches, job, loss_of, sgd, small_model, train


class Lag:
    """Holds rank 1 until well after rank 0 has passed the same point, however loaded the CPU."""

    def __init__(self, name):
        self.name, self.calls = name, 0

    def __call__(self, *_):
        self.calls += 1
        passed = Path(f"{self.name}-{self.calls}.passed")
        if dist.get_rank() == 0:
            passed.touch()
            return
        while not passed.exists():
            time.sleep(0.002)
        time.sleep(3 * PAUSE)


def lagging_in_backward(name):
    model = small_model()
    model.weight.register_hook(Lag(name))
    return model


@job(ranks=2)
def ddp():
    model = DistributedDataParallel(lagging_in_backward("ddp"))
    torch.manual_seed(dist.get_rank())
    return train(model, sgd(model))


@job(ranks=2)
def comm_hook():
    model, calls = DistributedDataParallel(lagging_in_backward("comm_hook")), []

    def hook(state, bucket):
        calls.append(bucket.index())
        return allreduce_hook(state, bucket)

    model.register_comm_hook(None, hook)
    train(model, sgd(model))
    return len(calls)


@job(ranks=2)
def no_sync():
    model = DistributedDataParallel(small_model())
    optimizer = sgd(model)
    for _ in range(STEPS):
        for context in (model.no_sync, model.no_sync, nullcontext):
            with context():
                loss_of(model, torch.randn(2, 8)).backward()
        optimizer.step()


@job(ranks=2)
def zero():
    model = DistributedDataParallel(small_model())
    train(model, ZeroRedundancyOptimizer(model.parameters(), SlowSGD, lr=0.1))


@job(ranks=2)
def fsdp():
    model = small_model()
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    model.register_forward_pre_hook(Lag("fsdp"), prepend=True)
    return train(model, sgd(model))


def reduce_by_hand(name, reduce):
    model, lag = small_model(), Lag(name)
    optimizer = sgd(model)
    for batch in batches():
        loss_of(model, batch).backward()
        lag()
        reduce([parameter.grad for parameter in model.parameters()])
        optimizer.step()


@job(ranks=2)
def blocking():
    reduce_by_hand("blocking", lambda gradients: [all_reduce(each) for each in gradients])


@job(ranks=2)
def asynchronous():
    def reduce(gradients):
        for work in [dist.all_reduce(each, async_op=True) for each in gradients]:
            work.wait()

    reduce_by_hand("asynchronous", reduce)


@job(ranks=2)
def futures():
    def reduce(gradients):
        for future in [dist.all_reduce(each, async_op=True).get_future() for each in gradients]:
            future.wait()

    reduce_by_hand("futures", reduce)


@job(ranks=2)
def point_to_point():
    def hand_over(gradients):
        for each in gradients:
            dist.send(each, 0) if dist.get_rank() else dist.recv(each, 1)

    reduce_by_hand("point_to_point", hand_over)


@job(ranks=2)
def sharded_checkpoint():
    model = DistributedDataParallel(small_model())
    optimizer = sgd(model)
    train(model, optimizer, batches(2))
    Lag("sharded_checkpoint")()
    dcp.save(model.state_dict(), checkpoint_id="sharded")
    train(model, optimizer, batches(STEPS - 2))


@job(ranks=2)
def tensor_parallel():
    from torch.distributed.tensor import parallel

    model = torch.nn.Sequential(small_model(), small_model())
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, dist.init_device_mesh("cpu", (2,)), plan)
    train(model, sgd(model))
