"""The demo's job: an autoencoder trained on two ranks, marked with `step` and `phase`."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

import telemetry
from telemetry.demo.relay import PEER, STORE

RANKS, STEPS, FEATURES, HIDDEN = 2, 20, 256, 1024
LEARNING_RATE = 0.01


def _connect(port: int, purpose: bytes) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(purpose)
    return connection


def _gradients(weights: NDArray[np.float32], batch: NDArray[np.float32]) -> NDArray[np.float32]:
    encoder, decoder = weights
    hidden = np.tanh(batch @ encoder)
    error = (hidden @ decoder.T - batch) / len(batch)
    return np.stack([batch.T @ ((error @ decoder) * (1 - hidden**2)), error.T @ hidden])


def train(port: int, rows: int) -> None:
    weights = np.random.default_rng(0).normal(0, 0.02, (2, FEATURES, HIDDEN)).astype(np.float32)
    with _connect(port, STORE) as store, _connect(port, PEER) as peer, ThreadPoolExecutor() as pool:
        for _ in range(STEPS):
            with telemetry.phase("data"):
                store.sendall((rows * FEATURES).to_bytes(4))
                pixels = np.frombuffer(store.recv(rows * FEATURES, socket.MSG_WAITALL), np.uint8)
            with telemetry.phase("compute"):
                batch = np.divide(pixels.reshape(rows, -1), 255, dtype=np.float32)
                batch -= 0.5
                own = _gradients(weights, batch)
            with telemetry.phase("communication"):
                sending = pool.submit(peer.sendall, own.tobytes())
                theirs = np.frombuffer(peer.recv(own.nbytes, socket.MSG_WAITALL), np.float32)
                sending.result()
            with telemetry.phase("optimizer"):
                weights -= LEARNING_RATE * (own + theirs.reshape(own.shape)) / RANKS
            telemetry.step()


def launch() -> int:
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [*sys.orig_argv, "--rank"],
            env={**os.environ, **one_thread, "RANK": str(rank), "WORLD_SIZE": str(RANKS)},
        )
        for rank in range(RANKS)
    ]
    return max(abs(rank.wait()) for rank in ranks)


if __name__ == "__main__":
    if "--rank" not in sys.argv:
        sys.exit(launch())
    train(int(sys.argv[1]), int(sys.argv[2]))
