"""DeepSpeed's ZeRO, at stages 2 and 3."""

import deepspeed
import torch

from tests.simgpu.jobs.model import Model, Trainer, parameter_bytes


class Zero2(Trainer):
    def __init__(self, job):
        model = Model(job)
        self.gradient_bytes = parameter_bytes(model)
        config = {
            "train_micro_batch_size_per_gpu": job.tokens,
            "zero_optimization": self.settings(job),
            "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own would have to be compiled.
        }
        optimizer = torch.optim.AdamW(model.parameters())
        self.model, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

    def settings(self, job):
        return {"stage": 2, "overlap_comm": True, "reduce_bucket_size": 2 * job.width**2}

    def step(self, job, batches):
        loss = self.model(next(batches)).square().mean()
        self.model.backward(loss)
        self.model.step()
        return loss

    def steps_taken(self):
        return self.model.global_steps


class Zero3(Zero2):
    def settings(self, job):
        return super().settings(job) | {
            "stage": 3,
            "stage3_prefetch_bucket_size": 2 * job.width**2,
            "stage3_max_reuse_distance": 0,  # As in a model too large to keep for backward.
        }


class Zero3Offload(Zero3):
    def settings(self, job):
        return super().settings(job) | {"offload_optimizer": {"device": "cpu"}}
