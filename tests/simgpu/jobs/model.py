"""The model and the training step that most of the jobs share."""

import torch
from torch import nn

from tests.simgpu.jobs.job import FEATURES


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(width, width, bias=False)
        self.down = nn.Linear(width, width, bias=False)

    def forward(self, x):
        return x + self.down(torch.relu(self.up(x)))


class Model(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.stem = nn.Linear(FEATURES, job.width, bias=False)
        self.blocks = nn.Sequential(*(Block(job.width) for _ in range(job.blocks)))

    def forward(self, x):
        return self.blocks(self.stem(x))


def parameter_bytes(module):
    return sum(each.numel() * each.element_size() for each in module.parameters())


def adam_steps(optimizer):
    return int(next(iter(optimizer.state.values()))["step"])


class Trainer:
    """A plain PyTorch loop. `gradient_bytes` is the whole model's, however it is divided."""

    def __init__(self, job):
        model = Model(job).cuda()
        self.gradient_bytes = parameter_bytes(model)
        self.model = self.distribute(job, model)
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def distribute(self, job, model):
        return model

    def example(self, job):
        """One batch, on the host."""
        return torch.zeros(job.tokens, FEATURES)

    def step(self, job, batches):
        loss = self.model(next(batches)).square().mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def steps_taken(self):
        return adam_steps(self.optimizer)
