"""Ways in which a PyTorch job's ranks work together. Each takes one step on a list of batches."""

import contextlib
import time

import torch
import torch.distributed as dist
from torch import nn


class Local:
    """Gradients from this rank's batches alone. Others add their exchange."""

    def __init__(self, job, model):
        self.model = self.wrap(job, model)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.steps = 0

    def wrap(self, job, model):
        return model

    def step(self, job, batches, passes):
        self.steps += 1
        for number in range(1, job.accumulate + 1):
            with contextlib.nullcontext() if number == job.accumulate else self.model.no_sync():
                loss = self.backward(job, next(batches), passes)
        self.exchange(job)
        self.optimizer.step()
        return loss

    def backward(self, job, batch, passes):
        time.sleep(job.device_seconds)
        loss = (self.model(batch, passes) - batch).square().mean()
        loss.backward()
        return loss

    def exchange(self, job):
        pass

    def gradients(self):
        return [parameter.grad for parameter in self.model.parameters()]


class Ddp(Local):
    def wrap(self, job, model):
        buckets = {"bucket_cap_mb": 0.5} if job.stem_passes else {}
        return nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, **buckets)


class Fsdp(Local):
    def wrap(self, job, model):
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        for part in (*model.layers, model):
            fully_shard(part, mesh=mesh)
        return model


class ByHand(Local):
    def exchange(self, job):
        for gradient in self.gradients():
            sent = gradient.bfloat16() if job.half_gradients else gradient
            dist.all_reduce(sent)
            gradient.copy_(sent / self.size)


class ManySmall(Local):
    def exchange(self, job):
        for gradient in self.gradients():
            for piece in gradient.view(-1).split(1024):
                dist.all_reduce(piece)
            gradient /= self.size


class Sparse(Local):
    """Only the largest thousandth of each gradient travels, as in Deep Gradient Compression."""

    def exchange(self, job):
        for gradient in self.gradients():
            flat = gradient.view(-1)
            places = flat.abs().topk(max(len(flat) // 1000, 1)).indices
            mine = torch.stack([places.float(), flat[places]])
            everyones = [torch.empty_like(mine) for _ in range(self.size)]
            dist.all_gather(everyones, mine)
            flat.zero_()
            for places, values in everyones:
                flat.index_add_(0, places.long(), values / self.size)


class Rounds(Local):
    """Local steps, and an average of the weights now and then, as in FedAvg."""

    def exchange(self, job):
        for parameter in self.model.parameters() if self.steps % 10 == 0 else ():
            dist.all_reduce(parameter.data)
            parameter.data /= self.size


class ParameterServer(Local):
    """Rank 0 computes nothing: it takes the workers' gradients, and sends them new weights."""

    def step(self, job, batches, passes):
        parameters, workers = list(self.model.parameters()), range(1, self.size)
        loss = self.backward(job, next(batches), passes) if self.rank else torch.zeros(())
        for parameter in parameters:
            if self.rank:
                dist.send(parameter.grad, 0)
            else:
                parts = [torch.empty_like(parameter) for _ in workers]
                for worker, part in zip(workers, parts, strict=True):
                    dist.recv(part, worker)
                parameter.grad = sum(parts) / len(parts)
        self.optimizer.step()
        for parameter in parameters:
            for peer in [0] if self.rank else workers:
                (dist.recv if self.rank else dist.send)(parameter.data, peer)
        return loss


class AllToAll(Local):
    """Each rank holds some embeddings for everyone's batch, as in HugeCTR."""

    def backward(self, job, batch, passes):
        looked_up = batch.repeat(1, 4)
        received = torch.empty_like(looked_up)
        dist.all_to_all_single(received, looked_up)
        received.requires_grad_()
        loss = super().backward(job, received.view(len(batch), 4, -1).mean(1), passes)
        dist.all_to_all_single(looked_up, received.grad)
        return loss


class Pipeline(Local):
    """Two stages and one micro-batch, so that each stage waits while the other works."""

    def step(self, job, batches, passes):
        peer, across = 1 - self.rank, torch.empty(job.batch, job.width)
        if self.rank == 0:
            output = self.model(next(batches), passes)
            dist.send(output.detach(), peer)
            dist.recv(across, peer)
            output.backward(across)
            loss = output.mean()
        else:
            dist.recv(across, peer)
            loss = self.backward(job, across.requires_grad_(), passes)
            dist.send(across.grad, peer)
        self.optimizer.step()
        return loss


SYNCS = {
    "ddp": Ddp,
    "fsdp": Fsdp,
    "by-hand": ByHand,
    "many-small": ManySmall,
    "sparse": Sparse,
    "rounds": Rounds,
    "parameter-server": ParameterServer,
    "all-to-all": AllToAll,
    "pipeline": Pipeline,
}
