"""DistributedDataParallel, eager and compiled."""

from contextlib import nullcontext

import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from tests.simgpu.jobs.model import Trainer


class Ddp(Trainer):
    compresses = False

    def distribute(self, job, model):
        return DistributedDataParallel(model, bucket_cap_mb=job.bucket_megabytes)

    def step(self, job, batches):
        if job.half_gradients and not self.compresses:  # A hook cannot be removed again.
            self.model.register_comm_hook(None, bf16_compress_hook)
            self.compresses = True
        for left in reversed(range(job.accumulate)):
            with self.model.no_sync() if left else nullcontext():
                loss = self.model(next(batches)).square().mean()
                loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss


class Compiled(Ddp):
    def distribute(self, job, model):
        return torch.compile(super().distribute(job, model), backend="aot_eager")
