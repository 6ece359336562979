"""Pipeline parallelism with torch.distributed.pipelining, one stage on each rank."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from tests.simgpu.jobs.model import Trainer


class Pipeline(Trainer):
    def distribute(self, job, model):
        rank, size = dist.get_rank(), dist.get_world_size()
        each = job.blocks // size
        layers = list(model.blocks[rank * each : (rank + 1) * each])
        part = nn.Sequential(*([model.stem] if rank == 0 else []), *layers)
        self.stage = PipelineStage(part, rank, size, model.stem.weight.device)
        self.schedule = ScheduleGPipe(
            self.stage, job.microbatches, loss_fn=lambda output, _: output.square().mean()
        )
        return part

    def step(self, job, batches):
        batch, losses = next(batches), []
        inputs = [batch] if self.stage.is_first else []
        self.schedule.step(*inputs, target=batch if self.stage.is_last else None, losses=losses)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses[-1] if losses else torch.zeros((), device="cuda")
