"""A NumPy job for mpirun that only prints its steps. MPI polls as it waits; a socket sleeps."""

import sys
import time
from datetime import datetime

import numpy as np
from mpi4py import MPI
from train_numpy import average, connect, gradients

WIDTH = 512


def main(exchange, seconds):
    world = MPI.COMM_WORLD
    peer = connect(world.rank) if exchange == "socket" else None
    weights = np.random.default_rng(0).standard_normal((4, WIDTH, WIDTH), np.float32) / WIDTH**0.5
    batch = np.random.default_rng(world.rank).standard_normal((1024, WIDTH), np.float32)
    step, end = 0, time.monotonic() + float(seconds)
    while world.bcast(time.monotonic() < end):
        loss, found = gradients(weights, weights[0], batch, 0)
        if peer:
            found = average(peer, found)
        else:
            world.Allreduce(MPI.IN_PLACE, found)
        weights -= 0.02 * found
        step += 1
        if world.rank == 0:
            print(f"{datetime.now()} finished batch {step}, loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
