"""Both versions of fully sharded data parallelism, and hybrid sharding."""

import os

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from tests.simgpu.jobs.model import Block, Trainer


class Fsdp1(Trainer):
    def distribute(self, job, model):
        return FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({Block}))


class Fsdp2(Trainer):
    def mesh(self):
        return init_device_mesh("cuda", (dist.get_world_size(),))

    def distribute(self, job, model):
        mesh = self.mesh()
        for block in model.blocks:
            fully_shard(block, mesh=mesh)
        return fully_shard(model, mesh=mesh)


class Hybrid(Fsdp2):
    """Shards within a host, and replicates across hosts."""

    def mesh(self):
        gpus = int(os.environ["LOCAL_WORLD_SIZE"])
        shape = (dist.get_world_size() // gpus, gpus)
        return init_device_mesh("cuda", shape, mesh_dim_names=("replicate", "shard"))
