"""Tensor parallelism with DTensor, which communicates through functional collectives."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tests.simgpu.jobs.model import Trainer


class TensorParallel(Trainer):
    def __init__(self, job):
        super().__init__(job)
        # One call of a foreach kernel cannot take both DTensors and plain tensors.
        groups = [{"params": part.parameters()} for part in self.model.children()]
        self.optimizer = torch.optim.AdamW(groups)

    def distribute(self, job, model):
        mesh = init_device_mesh("cuda", (dist.get_world_size(),))
        for block in model.blocks:
            parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
        return model
