"""Megatron Core's GPT, through its own schedule, gradient buffers and optimizer."""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

from tests.simgpu.jobs.model import Trainer, adam_steps

SEQUENCE = 64
VOCABULARY = 256


class TensorParallel(Trainer):
    splits_tensors = True
    recomputes = False

    def __init__(self, job):
        ways = dist.get_world_size() if self.splits_tensors else 1
        parallel_state.initialize_model_parallel(ways, create_gloo_process_groups=False)
        model_parallel_cuda_manual_seed(0)
        full = {"recompute_granularity": "full", "recompute_method": "uniform"}
        config = TransformerConfig(
            num_layers=job.blocks // 2,
            hidden_size=job.width,
            ffn_hidden_size=job.width,
            num_attention_heads=4,
            hidden_dropout=0.0,
            attention_dropout=0.0,
            tensor_model_parallel_size=ways,
            finalize_model_grads_func=finalize_model_grads,
            **(full | {"recompute_num_layers": 1} if self.recomputes else {}),
        )
        gpt = GPTModel(config, get_gpt_layer_local_spec(), VOCABULARY, SEQUENCE).cuda()
        self.gradient_bytes = sum(
            4 * each.numel() * (ways if getattr(each, "tensor_model_parallel", False) else 1)
            for each in gpt.parameters()
        )
        sharded = not self.splits_tensors
        buffers = DistributedDataParallelConfig(
            use_distributed_optimizer=sharded,
            overlap_grad_reduce=sharded,
            bucket_size=2 * job.width**2,
        )
        self.model = DistributedDataParallel(config, buffers, gpt)
        self.optimizer = get_megatron_optimizer(
            OptimizerConfig(lr=1e-4, use_distributed_optimizer=sharded),
            [self.model],
            use_gloo_process_groups=False,
        )
        self.positions = self.example(job).cuda()

    def example(self, job):
        return torch.arange(SEQUENCE).repeat(job.tokens // SEQUENCE, 1)

    def forward(self, batches, model):
        def average(losses):
            loss = losses.mean()
            return loss, {"loss": loss.detach()}

        tokens = next(batches)
        return model(tokens, self.positions, None, labels=tokens), average

    def step(self, job, batches):
        self.model.zero_grad_buffer()
        self.optimizer.zero_grad()
        losses = get_forward_backward_func()(
            forward_step_func=self.forward,
            data_iterator=batches,
            model=[self.model],
            num_microbatches=1,
            seq_length=SEQUENCE,
            micro_batch_size=job.tokens // SEQUENCE,
            forward_only=False,
        )
        self.optimizer.step()
        return losses[0]["loss"]

    def steps_taken(self):
        return adam_steps(self.optimizer.chained_optimizers[0].optimizer)


class Recomputing(TensorParallel):
    recomputes = True


class DataParallel(TensorParallel):
    """With the distributed optimizer, which holds one shard of the parameters on each rank."""

    splits_tensors = False
