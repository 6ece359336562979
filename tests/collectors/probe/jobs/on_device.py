"""Jobs for a GPU, real or simulated. Their kernels are sized to take a known time."""

import os
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from . import EXCHANGED_BYTES, KERNEL, LONG_RUN, PAUSE, SLOW_STEP, STEPS
from .parts import SlowToSave, job, pause


def gpu_job(ranks=1):
    return job(ranks, backend="nccl")


def device_seconds(work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


class Kernels:
    """Calling it launches matrix products that take the GPU that many seconds."""

    def __init__(self):
        for size in (256 << doublings for doublings in range(6)):
            self._matrix, self._result = (torch.zeros(size, size, device="cuda") for _ in range(2))
            self._multiply()
            self._seconds = min(device_seconds(self._multiply) for _ in range(5))
            if self._seconds > KERNEL / 100:
                break

    def _multiply(self):
        torch.mm(self._matrix, self._matrix, out=self._result)

    def __call__(self, seconds):
        for _ in range(round(seconds / self._seconds)):
            self._multiply()


class Layer(torch.autograd.Function):
    @staticmethod
    def forward(context, weight, forward, backward):
        context.work = backward
        forward()
        return weight.clone()

    @staticmethod
    def backward(context, gradient):
        context.work()
        return gradient, None, None


class Model(torch.nn.Module):
    """Forward takes one KERNEL and backward two."""

    def __init__(self):
        super().__init__()
        self.launch = Kernels()
        self.weight = torch.nn.Parameter(torch.zeros(4, device="cuda"))
        self.in_forward, self.in_backward = (
            lambda: self.launch(KERNEL),
            lambda: self.launch(2 * KERNEL),
        )

    def forward(self):
        return Layer.apply(self.weight, self.in_forward, self.in_backward).sum()


class Trainer:
    """The optimizer takes one KERNEL more."""

    def __init__(self):
        self.model = Model()
        self.launch = self.model.launch
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        self.optimizer.register_step_pre_hook(lambda *_: self.launch(KERNEL))

    def step(self):
        self.model().backward()
        self.optimizer.step()

    def train(self, batches, waits=False):
        for _ in batches:
            self.step()
            if waits:
                torch.cuda.synchronize()


def loader(steps=STEPS, fetch=list, **options):
    return DataLoader(range(steps), collate_fn=fetch, **options)


@gpu_job()
def far_ahead():
    """Each fetch takes the host a quarter of a step. The job ends with the GPU still at work."""
    trainer = Trainer()
    trainer.train(loader(2))
    trainer.launch(20 * KERNEL)
    trainer.train(loader(2 * STEPS - 2, lambda _: time.sleep(KERNEL)))
    return torch.cuda.current_stream().query()


@gpu_job()
def slow_loader():
    Trainer().train(loader(fetch=pause), waits=True)


@gpu_job()
def slow_generator():
    Trainer().train((pause() for _ in range(STEPS)), waits=True)


@gpu_job()
def slow_launches():
    trainer = Trainer()
    trainer.model.in_forward = trainer.model.in_backward = pause
    trainer.train(loader())


@gpu_job()
def forked_workers():
    trainer = Trainer()
    for _ in range(2):
        trainer.train(loader(STEPS // 2, num_workers=1))


@gpu_job()
def recomputed():
    """A pass inside another, on autograd's own thread, that goes straight to the engine."""
    trainer = Trainer()
    for _ in loader():
        start = torch.zeros((), device="cuda", requires_grad=True)
        loss = checkpoint(lambda value: value + trainer.model(), start, use_reentrant=True)
        torch.autograd.Variable._execution_engine.run_backward(
            tensors=(loss,),
            grad_tensors=(torch.ones_like(loss),),
            keep_graph=False,
            create_graph=False,
            inputs=(),
            allow_unreachable=True,
            accumulate_grad=True,
        )
        trainer.optimizer.step()


def replayed(captures_update):
    trainer, graph, side = Trainer(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        trainer.train(range(2))
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        trainer.step() if captures_update else trainer.model().backward()
    for _ in range(STEPS):
        graph.replay()
        if not captures_update:
            trainer.optimizer.step()


@gpu_job()
def graph_of_passes():
    replayed(captures_update=False)


@gpu_job()
def graph_of_steps():
    replayed(captures_update=True)


@gpu_job()
def rare_events():
    """A slow fetch in one step that is not timed, and a checkpoint in another."""

    trainer = Trainer()
    batches = loader(LONG_RUN, lambda rows: time.sleep(4 * PAUSE * (rows[0] + 1 == SLOW_STEP)))
    for step, _ in enumerate(batches, 1):
        trainer.train([None], waits=True)
        if step == SLOW_STEP + 1:
            torch.save(SlowToSave(4), os.devnull)


@gpu_job()
def marked_graph():
    """Every step has a mark, and a pause before its replay."""
    trainer, graph = Trainer(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        trainer.train(range(2), waits=True)
    with torch.cuda.graph(graph):
        trainer.step()
    for _ in range(LONG_RUN - 2):
        trainer.model.eval().train()
        pause()
        graph.replay()
        torch.cuda.synchronize()


def exchanging(exchange, steps=STEPS):
    """Rank 1 comes to each exchange one KERNEL after rank 0."""
    trainer, tensor = Trainer(), torch.zeros(EXCHANGED_BYTES // 4, device="cuda")

    def backward():
        trainer.launch(KERNEL * (1 + dist.get_rank()))
        exchange(tensor)

    trainer.model.in_backward = backward
    trainer.train(loader(steps))


@gpu_job(ranks=2)
def blocking():
    exchanging(dist.all_reduce, LONG_RUN)


@gpu_job(ranks=2)
def asynchronous():
    exchanging(lambda tensor: dist.all_reduce(tensor, async_op=True).wait())


@gpu_job(ranks=2)
def side_stream():
    side = torch.cuda.Stream()

    def exchange(tensor):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            dist.all_reduce(tensor)
        torch.cuda.current_stream().wait_stream(side)

    exchanging(exchange)


@gpu_job(ranks=2)
def host_waits():
    def exchange(tensor):
        dist.all_reduce(tensor, async_op=True)
        torch.cuda.synchronize()

    exchanging(exchange)


@gpu_job(ranks=2)
def functional_collective():
    exchanging(
        lambda tensor: functional.wait_tensor(
            functional.all_reduce(tensor, "sum", dist.group.WORLD)
        )
    )


@gpu_job(ranks=2)
def point_to_point():
    peer = 1 - dist.get_rank()

    def exchange(tensor):
        sending = dist.P2POp(dist.isend, tensor, peer)
        receiving = dist.P2POp(dist.irecv, torch.empty_like(tensor), peer)
        for work in dist.batch_isend_irecv([sending, receiving]):
            work.wait()

    exchanging(exchange)


@gpu_job(ranks=2)
def rare_slow_batch():
    """Rank 1's generator is slow in one step that is not timed."""
    trainer, tensor = Trainer(), torch.zeros(1, device="cuda")
    trainer.model.in_backward = lambda: dist.all_reduce(tensor)
    delays = (4 * PAUSE * (step == SLOW_STEP) * dist.get_rank() for step in range(1, LONG_RUN))
    trainer.train(map(time.sleep, delays), waits=True)


@gpu_job(ranks=2)
def fetch_in_flight():
    """Each slow fetch comes while a collective has yet to be waited for."""
    trainer, tensor = Trainer(), torch.zeros(1, device="cuda")
    batches = iter(loader(fetch=pause))
    for _ in range(STEPS):
        work = dist.broadcast(tensor, 0, async_op=True)
        next(batches)
        work.wait()
        trainer.train([None], waits=True)


@gpu_job(ranks=2)
def single_queue():
    """As tensor parallelism: kernels overlap one collective, while another blocks in their midst.

    It answers with its median step, and the time of an exchange.
    """
    trainer = Trainer()
    large, small = (
        torch.zeros(4 * EXCHANGED_BYTES, device="cuda"),
        torch.zeros(1 << 15, device="cuda"),
    )
    other = dist.new_group()
    dist.all_reduce(small, group=other)
    exchange = min(device_seconds(lambda: dist.all_reduce(large)) for _ in range(3))

    def overlapped():
        work = dist.all_reduce(large, async_op=True)
        trainer.launch(exchange / 10)
        dist.all_reduce(small, group=other)
        trainer.launch(exchange)
        work.wait()

    trainer.model.in_forward = trainer.model.in_backward = overlapped
    seconds = sorted(device_seconds(lambda: trainer.train(range(2))) for _ in range(6))
    return seconds[0] / 2, exchange
