"""A mixture of experts, one on each rank, which tokens reach through all-to-all."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_to_all_single_autograd

from tests.simgpu.jobs.model import Trainer


class Routed(nn.Module):
    """Routes by a token's position, so that the first rank's expert gets more than its share."""

    def __init__(self, job, expert):
        super().__init__()
        self.expert = expert
        others = dist.get_world_size() - 1
        fewer = round(job.tokens * (1 - job.busiest_expert_share) / others)
        self.sent = [job.tokens - others * fewer] + [fewer] * others
        self.counts = torch.tensor(self.sent).cuda()

    def forward(self, x):
        counts = torch.empty_like(self.counts)
        dist.all_to_all_single(counts, self.counts)
        received = counts.tolist()
        x = all_to_all_single_autograd(x, received, self.sent, dist.group.WORLD)
        return all_to_all_single_autograd(self.expert(x), self.sent, received, dist.group.WORLD)


class Experts(Trainer):
    """Every second block is an expert. The gradients of the others are averaged.

    Its `gradient_bytes` are one rank's, as nothing tells a rank of the other ranks' experts.
    """

    def distribute(self, job, model):
        self.shared = [*model.stem.parameters(), *model.blocks[::2].parameters()]
        for index in range(1, job.blocks, 2):
            model.blocks[index] = Routed(job, model.blocks[index])
        return model

    def step(self, job, batches):
        loss = self.model(next(batches)).square().mean()
        loss.backward()
        for parameter in self.shared:
            dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss
