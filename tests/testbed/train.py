"""An ordinary PyTorch job that knows nothing of telemetry."""

import os
import socket
import time
from contextlib import suppress

import torch
import torch.distributed as dist
from job import Fetcher, from_arguments, passes, run_stages, save
from syncs import SYNCS
from torch import nn

SO_MAX_PACING_RATE = 47


class Batches(torch.utils.data.Dataset):
    def __init__(self, job, rank, length=1_000_000):
        self.fetcher, self.length = Fetcher(job), length
        self.inputs = torch.randn(4, job.batch, job.width, generator=torch.manual_seed(rank))
        self.hang_at = job.hang_at_step if rank == dist.get_world_size() - 1 else 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index + 1 == self.hang_at:
            time.sleep(3600)
        self.fetcher.fetch(index)
        return self.inputs[index % len(self.inputs)]


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem = nn.Parameter(torch.ones(width))
        self.register_buffer("mix", torch.randn(width, width) / width**0.5, persistent=False)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def forward(self, x, stem_passes):
        x = x * self.stem
        for _ in range(stem_passes):
            x = torch.tanh(x @ self.mix)
        for layer in self.layers:
            x = torch.tanh(layer(x))
        return x


def train(job, sync):
    loader = torch.utils.data.DataLoader(Batches(job, sync.rank), None, num_workers=job.workers)
    batches, ends, losses, evaluating = iter(loader), [], [], 0.0
    for step in range(1, job.steps + 1):
        if step == job.crash_at_step and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            os._exit(1)
        loss = sync.step(job, batches, passes(job, step, sync.rank, sync.size))
        ends.append(time.perf_counter() - evaluating)
        sync.optimizer.zero_grad()
        losses.append(loss.item().hex())
        if job.checkpoint_every and step % job.checkpoint_every == 0 and sync.rank == 0:
            save(job, lambda file: torch.save(sync.model.state_dict(), file))
        if job.evaluate_every and step % job.evaluate_every == 0:
            evaluating += evaluate(job, sync)
    return {"ends": ends, "losses": losses}


def evaluate(job, sync):
    started = time.perf_counter()
    sync.model.eval()
    with torch.no_grad():
        for batch in torch.utils.data.DataLoader(Batches(job, sync.rank, 12), None):
            sync.model(batch, 20)
    sync.model.train()
    return time.perf_counter() - started


def pace_sockets(bytes_per_second):
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, 0) as each:
            each.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, bytes_per_second)


def main():
    job = from_arguments()
    torch.set_num_threads(job.threads)
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store, rank, size = next(dist.rendezvous("env://"))
    # The launcher's store outlives an attempt, and still holds the last one's addresses.
    dist.init_process_group(
        "gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=size
    )
    torch.manual_seed(0)
    sync = SYNCS[job.sync](job, Model(job.width))
    if job.pacing_bytes_per_second:
        pace_sockets(job.pacing_bytes_per_second)
    run_stages(job, rank, lambda stage: train(stage, sync))
    dist.barrier()
    # gloo's threads need Python's lock to free their last work, and can deadlock with its teardown.
    time.sleep(0.1)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
