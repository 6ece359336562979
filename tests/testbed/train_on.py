"""train.py's job with no end. It starts from the same weights every few steps, so its losses repeat
unless something disturbs it. It prints each step, and knows nothing of telemetry.
"""

import copy
import itertools
import time

import torch
import torch.distributed as dist
from job import from_arguments, passes, save
from syncs import SYNCS
from train import Batches, Model, evaluate


def main():
    job = from_arguments()
    torch.set_num_threads(job.threads)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    sync = SYNCS[job.sync](job, Model(job.width))
    weights = copy.deepcopy(sync.model.state_dict())
    loader = torch.utils.data.DataLoader(Batches(job, sync.rank), None, num_workers=job.workers)
    batches = iter(loader)
    for step in itertools.count(1):
        loss = sync.step(job, batches, passes(job, step, sync.rank, sync.size))
        sync.optimizer.zero_grad()
        print(f"{time.time():.3f} step {step} loss {loss.item()!r}", flush=True)
        if step % job.steps == 0:
            sync.model.load_state_dict(weights)
        if job.checkpoint_every and step % job.checkpoint_every == 0 and sync.rank == 0:
            save(job, lambda file: torch.save(weights, file))
        if job.evaluate_every and step % job.evaluate_every == 0:
            evaluate(job, sync)


if __name__ == "__main__":
    main()
