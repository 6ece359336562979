"""Two DDP ranks that really hang: `evaluates`, `saves` and `hangs` say what comes after 5 steps.

Rank 0 evaluates or saves for longer than a stall lasts, while rank 1 waits. Rank 1 hangs in its
dataset until the file `go` exists, while rank 0 waits in the all-reduce.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

LONG_SECONDS = 8


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        if index == 7 and "hangs" in sys.argv and dist.get_rank() == 1:
            Path("hanging").write_text(str(os.getpid()))
            while not os.path.exists("go"):
                time.sleep(0.05)
        return torch.ones(256)


def evaluate(model):
    deadline = time.monotonic() + LONG_SECONDS
    with torch.no_grad():
        for batch in DataLoader(torch.ones(1, 256).expand(10**6, 256)):
            busy_until = time.process_time() + 0.02
            while time.process_time() < busy_until:
                model(batch)
            time.sleep(0.03)
            if time.monotonic() > deadline:
                return


def save():
    """Saves in a way that the probe does not know."""
    with open(os.devnull, "wb", buffering=0) as file:
        for _ in range(LONG_SECONDS * 20):
            file.write(bytes(1 << 20))
            time.sleep(0.05)


def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for step, batch in enumerate(DataLoader(Samples()), 1):
        model(batch).sum().backward()
        optimizer.step()
        if dist.get_rank() == 0 and step == 5 and "evaluates" in sys.argv:
            evaluate(model.module)
        if dist.get_rank() == 0 and step == 6 and "saves" in sys.argv:
            save()
    dist.barrier()
    print("trained", flush=True)
    os._exit(0)  # gloo's threads can abort a rank as Python ends.


if __name__ == "__main__":
    main()
