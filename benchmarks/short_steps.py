"""A PyTorch loop of very short steps. On request it runs a block, and sends its CPU time."""

import socket
import sys
import time
from contextlib import nullcontext

import torch

STEPS_A_BLOCK = 1000


def main(address, tool=None):
    torch.set_num_threads(1)
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = torch.utils.data.DataLoader([torch.ones(4, 8)] * STEPS_A_BLOCK, batch_size=None)
    traced = nullcontext
    if tool == "traceml":
        import traceml_ai

        traceml_ai.init(mode="auto")
        traced = traceml_ai.trace_step
    with socket.socket(socket.AF_UNIX) as driver:
        driver.connect(address)
        while driver.recv(1):
            for batch in batches:
                with traced(model):
                    optimizer.zero_grad()
                    model(batch).square().mean().backward()
                    optimizer.step()
            driver.send(str(time.process_time()).encode())  # Of all threads.


if __name__ == "__main__":
    main(*sys.argv[1:])
