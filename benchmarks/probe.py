"""CPU time that is added to a step in the job's process, background threads included."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks import short_steps
from benchmarks.measuring import environment_in, interleaved, judge, show
from telemetry.stores.recordings.store import Recordings
from tests.commands import TELEMETRY

ROUNDS, BLOCKS_A_ROUND = 6, 10
BLOCKS = 1 + ROUNDS * BLOCKS_A_ROUND  # The first is warm-up.


def run_block(loop):
    loop.send(b"!")
    return float(loop.recv(64))


def measure(folder):
    script, address = short_steps.__file__, str(folder / "socket")
    alone = [sys.executable, script, address]
    commands = {
        "alone": alone,
        "telemetry": [TELEMETRY, "run", "--run-id", "loop", "--", *alone],
        "TraceML": [TELEMETRY.with_name("traceml"), "run", script, "--args", address, "traceml"],
    }
    # In short blocks on one core, all three meet the same changes in the machine's speed.
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with socket.create_server(address, family=socket.AF_UNIX) as server, ExitStack() as stack:
        server.settimeout(120)
        cases = {}
        for name, command in commands.items():
            options = {"env": environment_in(folder), "cwd": folder, **quiet}
            stack.enter_context(subprocess.Popen([*one_core, *command], **options))
            cases[name] = partial(run_block, stack.enter_context(server.accept()[0]))
        clocks = interleaved(BLOCKS, **cases)
    steps = BLOCKS_A_ROUND * short_steps.STEPS_A_BLOCK
    found = {name: np.diff(own[::BLOCKS_A_ROUND]) / steps for name, own in clocks.items()}
    show("a step alone", bare := found.pop("alone"), "µs", 1e6)
    ours, theirs = (show(f"added by {name}", own - bare, "µs", 1e6) for name, own in found.items())
    recorded = Recordings(folder / "home").load("loop").windows["steps"].sum()
    dropped = BLOCKS * short_steps.STEPS_A_BLOCK - int(recorded)
    judge("a tenth of TraceML", ours <= theirs / 10)
    judge(f"no step dropped ({dropped} were)", not dropped)
