"""`python -m tests.simgpu.jobs.train JSON`: one rank of a job that knows nothing of telemetry."""

import itertools
import json
import os
import pkgutil
import sys
import time

import torch
import torch.distributed as dist

from tests.simgpu.jobs import small_operations
from tests.simgpu.jobs.job import Job
from tests.testbed.job import Fetcher, run_stages, save

TRAINERS = {
    "ddp": "ddp:Ddp",
    "compiled": "ddp:Compiled",
    "fsdp1": "fsdp:Fsdp1",
    "fsdp2": "fsdp:Fsdp2",
    "hybrid": "fsdp:Hybrid",
    "dtensor": "dtensor:TensorParallel",
    "graph": "graph:Graphed",
    "zero2": "zero:Zero2",
    "zero3": "zero:Zero3",
    "zero3-offload": "zero:Zero3Offload",
    "pipeline": "pipeline:Pipeline",
    "experts": "experts:Experts",
    "megatron-tp": "megatron_gpt:TensorParallel",
    "megatron-recompute": "megatron_gpt:Recomputing",
    "megatron-dp": "megatron_gpt:DataParallel",
}


class Batches(torch.utils.data.Dataset):
    def __init__(self, job, example):
        # By the wall clock, so that the simulator's threads on the same core do not stretch it.
        self.fetcher = Fetcher(job, time.perf_counter)
        self.example = example

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        self.fetcher.fetch(index)
        return self.example


def batches_on_gpu(job, example):
    if job.source == "resident":
        return itertools.repeat(example.cuda())
    dataset = Batches(job, example)
    if job.source == "loader":
        batches = torch.utils.data.DataLoader(dataset, None, num_workers=job.workers)
    else:
        batches = (dataset[index] for index in range(len(dataset)))
    raw = torch.empty(job.copied_bytes, dtype=torch.uint8)

    def to_gpu(batch):
        if job.copied_bytes:
            raw.cuda()
        return batch.cuda(non_blocking=True)

    return map(to_gpu, batches)


def train(job, trainer):
    batches, events = batches_on_gpu(job, trainer.example(job)), []
    cpu_before = time.process_time()
    for step in range(job.steps):
        loss = trainer.step(job, batches)
        events.append(torch.cuda.Event(enable_timing=True))
        events[-1].record()
        if step % job.log_every == 0:
            loss.item()
        is_last = step == job.steps - 1
        if job.checkpoint_every and step % job.checkpoint_every == 0 and not is_last:
            state = trainer.model.state_dict()
            if dist.get_rank() == 0:
                save(job, lambda file, state=state: torch.save(state, file))
    torch.cuda.synchronize()
    return {
        "ends": [events[0].elapsed_time(event) / 1e3 for event in events],
        "steps_taken": trainer.steps_taken(),
        "gradient_bytes": trainer.gradient_bytes,
        "cpu_seconds": time.process_time() - cpu_before,
    }


def main():
    job = Job(**json.loads(sys.argv[1]))
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if job.framework == "pipeline":  # The others branch only on values that are copied.
        small_operations.install()
    dist.init_process_group("nccl")
    trainer = pkgutil.resolve_name(f"tests.simgpu.jobs.{TRAINERS[job.framework]}")(job)
    run_stages(job, dist.get_rank(), lambda stage: train(stage, trainer))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
