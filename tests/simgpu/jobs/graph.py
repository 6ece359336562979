"""Forward, backward and the gradients' all-reduce in a CUDA graph, with an eager optimizer."""

import torch
import torch.distributed as dist

from tests.simgpu.jobs.model import Trainer

EAGER_STEPS = 3


class Graphed(Trainer):
    def __init__(self, job):
        super().__init__(job)
        self.inputs = self.example(job).cuda()
        self.graph, self.loss, self.steps = None, None, 0

    def forward_and_backward(self):
        self.optimizer.zero_grad()
        loss = self.model(self.inputs).square().mean()
        loss.backward()
        for parameter in self.model.parameters():
            dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)
        return loss.detach()

    def step(self, job, batches):
        self.inputs.copy_(next(batches))
        if self.steps == EAGER_STEPS:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.loss = self.forward_and_backward()
        if self.graph:
            self.graph.replay()
        else:
            self.loss = self.forward_and_backward()
        self.optimizer.step()
        self.steps += 1
        return self.loss
