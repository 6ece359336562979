"""Needs only the standard library, so it runs in a container that has nothing but Python.

Each step computes, and two ranks then trade bytes. It prints its process id and its PYTHONPATH.
"""

import os
import socket
import sys
import threading
import time

import marks  # A copy of telemetry/marks.py.

STEPS, COMPUTE_SECONDS, BYTES = int(sys.argv[1]), float(sys.argv[2]), 1_000_000


def connect(address):
    if os.environ["RANK"] == "0":
        return socket.create_server(address).accept()[0]
    for _ in range(600):
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise TimeoutError(address)


print(os.getpid(), os.environ.get("PYTHONPATH"), flush=True)
peer = connect((os.environ["MASTER_ADDR"], 29500)) if "RANK" in os.environ else None
for _ in range(STEPS):
    with marks.phase("compute"):
        done = time.thread_time() + COMPUTE_SECONDS
        while time.thread_time() < done:
            sum(range(1000))
    if peer:
        with marks.phase("communication"):
            sender = threading.Thread(target=peer.sendall, args=(bytes(BYTES),))
            sender.start()
            peer.recv(BYTES, socket.MSG_WAITALL)
            sender.join()
    marks.step()
