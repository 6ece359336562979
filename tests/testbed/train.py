"""An ordinary PyTorch job that knows nothing of telemetry. Its one argument is a JSON `Job`.

After `steps` steps it can pause while the testbed lifts a cap, drop its own handicaps, and take
`relieved_steps` more. It reports its own clock and losses.
"""

import contextlib
import itertools
import json
import mmap
import os
import socket
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


@dataclass(frozen=True)
class Job:
    folder: str
    width: int = 512
    batch: int = 1024
    steps: int = 16
    relieved_steps: int = 0
    relief: dict | None = None  # Fields that change for the relieved steps.
    sync: str = "ddp"  # Or "fsdp", or "by-hand".
    stem_passes: int = 0  # Compute with few parameters, under which gradients can travel.
    accumulate: int = 1
    workers: int = 0
    disk_bytes: int = 0  # For each batch, and likewise the next two.
    store_bytes: int = 0
    preprocess_seconds: float = 0.0
    slow_rank: int | str | None = None  # A rank, or "rotating".
    slow_passes: int = 0
    checkpoint_every: int = 0


class Batches(torch.utils.data.Dataset):
    def __init__(self, job, rank):
        self.job = job
        self.inputs = torch.randn(4, job.batch, job.width, generator=torch.manual_seed(rank))
        self.store = None

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        job = self.job
        if job.disk_bytes:
            descriptor = os.open(Path(job.folder, "data.bin"), os.O_RDONLY | os.O_DIRECT)
            with mmap.mmap(-1, job.disk_bytes) as aligned:
                os.readv(descriptor, [aligned])
            os.close(descriptor)
        if job.store_bytes:
            self.store = self.store or socket.create_connection(("store", 7070))
            self.store.sendall(job.store_bytes.to_bytes(4))
            self.store.recv(job.store_bytes, socket.MSG_WAITALL)
        done = time.thread_time() + job.preprocess_seconds
        while time.thread_time() < done:
            sum(range(1000))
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


def parallel(job, model):
    if job.sync == "ddp":
        buckets = {"bucket_cap_mb": 0.5} if job.stem_passes else {}
        return nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, **buckets)
    if job.sync == "fsdp":
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        for part in (*model.layers, model):
            fully_shard(part, mesh=mesh)
    return model


def train(job, steps, model, optimizer):
    rank, size = dist.get_rank(), dist.get_world_size()
    loader = torch.utils.data.DataLoader(Batches(job, rank), None, num_workers=job.workers)
    batches, ends, losses = iter(loader), [], []
    for step in range(1, steps + 1):
        slow = rank == (step % size if job.slow_rank == "rotating" else job.slow_rank)
        for number, batch in enumerate(itertools.islice(batches, job.accumulate), 1):
            with contextlib.nullcontext() if number == job.accumulate else model.no_sync():
                loss = (
                    (model(batch, job.stem_passes + slow * job.slow_passes) - batch).square().mean()
                )
                loss.backward()
        if job.sync == "by-hand":
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
                parameter.grad /= size
        optimizer.step()
        ends.append(time.perf_counter())
        optimizer.zero_grad()
        losses.append(loss.item().hex())
        if job.checkpoint_every and step % job.checkpoint_every == 0 and rank == 0:
            with open(Path(job.folder, "checkpoint.pt"), "wb") as file:
                torch.save(model.state_dict(), file)
                file.flush()
                os.fsync(file.fileno())
    return {"ends": ends, "losses": losses}


def main():
    job = Job(**json.loads(sys.argv[1]))
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = parallel(job, Model(job.width))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    report = {"bound": train(job, job.steps, model, optimizer)}
    if job.relieved_steps:
        Path(job.folder, f"paused{dist.get_rank()}").touch()
        while not Path(job.folder, "resume").exists():
            time.sleep(0.02)
        relieved = replace(job, **job.relief or {})
        report["relieved"] = train(relieved, job.relieved_steps, model, optimizer)
    Path(job.folder, f"report{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
