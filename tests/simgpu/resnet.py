"""DDP on a model with ResNet-50's weights and work in each layer, for test_public_series.py.

`resnet.py RANK HOST` takes requests as lines of JSON, and answers each with a time in seconds.
"""

import json
import sys
import time
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel

BATCH = 32
STAGES = ((3, 64, 56), (4, 128, 28), (6, 256, 14), (3, 512, 7))  # Blocks, channels, image side.
WARM_UP_STEPS = 3  # DDP arranges its buckets in the second.
TIMED_STEPS = 10


def convolutions():
    """Each as a matrix product: its inputs, its outputs, and its positions in one image."""
    yield 3 * 7 * 7, 64, 112**2
    channels, side_before = 64, 56
    for blocks, width, side in STAGES:
        yield channels, 4 * width, side**2  # The shortcut.
        for _ in range(blocks):
            yield channels, width, side_before**2
            yield 3 * 3 * width, width, side**2
            yield width, 4 * width, side**2
            channels, side_before = 4 * width, side
    yield channels, 1000, 1


class ResNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shapes = list(convolutions())
        self.layers = torch.nn.ModuleList(
            torch.nn.Linear(inputs, outputs, bias=False, device="cuda")
            for inputs, outputs, _ in self.shapes
        )

    def forward(self, value):
        for layer, (inputs, _, positions) in zip(self.layers, self.shapes, strict=True):
            value = layer(value.expand(BATCH * positions, inputs)).sum()
        return value


def best_seconds(step):
    """The shortest, because a busy machine can only add time."""
    times = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.monotonic()
        step()
        torch.cuda.synchronize()
        times.append(time.monotonic() - start)
    return min(times[WARM_UP_STEPS:])


def all_reduce():
    count = sum(inputs * outputs for inputs, outputs, _ in convolutions())
    gradients = torch.empty(count, device="cuda")
    return best_seconds(lambda: dist.all_reduce(gradients))


def train(nodes, bf16=False, batches=1):
    model = ResNet() if nodes == 1 else DistributedDataParallel(ResNet())
    if bf16:
        model.register_comm_hook(None, bf16_compress_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    batch = torch.empty((), device="cuda")

    def step():
        for later in reversed(range(batches)):
            with model.no_sync() if later and nodes > 1 else nullcontext():
                model(batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    return best_seconds(step)


dist.init_process_group("nccl", f"tcp://{sys.argv[2]}:29500", rank=int(sys.argv[1]), world_size=2)
for line in sys.stdin:
    request = json.loads(line)
    print(train(**request) if request else all_reduce(), flush=True)
dist.destroy_process_group()
