"""The same model on two ranks in NumPy, over a plain socket, with its phases marked by hand."""

import operator
import os
import socket
import threading
import time

import numpy as np
from job import Fetcher, from_arguments, passes, run_stages, save

import telemetry


def connect(rank):
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if rank == 0:
        return socket.create_server(address).accept()[0]
    for _ in range(600):
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise TimeoutError(address)


def gradients(weights, mix, batch, stem_passes):
    layers = [batch]
    for _ in range(2 * stem_passes):
        layers[0] = np.tanh(layers[0] @ mix)
    for weight in weights:
        layers.append(np.tanh(layers[-1] @ weight))
    found, error = np.empty_like(weights), layers[-1] - batch
    loss, error = float(np.square(error).mean()), error / error.size
    for number in reversed(range(len(weights))):
        error = error * (1 - layers[number + 1] ** 2)
        found[number], error = layers[number].T @ error, error @ weights[number].T
    return loss, found


def average(peer, mine):
    theirs = np.empty_like(mine)
    sender = threading.Thread(target=peer.sendall, args=(mine,))
    sender.start()
    peer.recv_into(theirs, theirs.nbytes, socket.MSG_WAITALL)
    sender.join()
    return (mine + theirs) / 2


def train(job, rank, peer, weights):
    inputs = np.random.default_rng(rank).standard_normal((job.batch, job.width), np.float32)
    fetcher, mix, ends, losses = Fetcher(job), weights[0].copy(), [], []
    for step in range(1, job.steps + 1):
        with telemetry.phase("data"):
            fetcher.fetch(step)
        with telemetry.phase("compute"):
            loss, found = gradients(weights, mix, inputs, passes(job, step, rank, 2))
        with telemetry.phase("communication"):
            found = average(peer, found)
        weights -= 0.05 * found
        telemetry.step()
        ends.append(time.perf_counter())
        losses.append(loss.hex())
        if job.checkpoint_every and step % job.checkpoint_every == 0 and rank == 0:
            with telemetry.phase("checkpoint"):
                save(job, operator.methodcaller("write", weights))
    return {"ends": ends, "losses": losses}


def main():
    job, rank = from_arguments(), int(os.environ["RANK"])
    shape = (4, job.width, job.width)
    weights = np.random.default_rng(0).standard_normal(shape, np.float32) / job.width**0.5
    with connect(rank) as peer:
        run_stages(job, rank, lambda stage: train(stage, rank, peer, weights))


if __name__ == "__main__":
    main()
