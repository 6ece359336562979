"""A collector that is scraped every second, beside node_exporter with its default collectors."""

import socket
import sys
import threading
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL

import psutil

from benchmarks import short_steps
from benchmarks.measuring import environment_in, judge, show
from collectors.sources.bursts import QUIET_SECONDS
from tests import servers
from tests.collectors.jobs import recorders
from tests.commands import TELEMETRY, eventually
from tests.testbed import trial
from tests.testbed.cluster import STORE, Cluster
from tests.testbed.job_cgroups import in_group, pod_group
from tests.testbed.scenarios import scenarios
from tests.testbed.troubles import running

ROUNDS, SECONDS, SETTLING_SECONDS = 4, 5, 10
PODS = 8
WAKING = "import time\nwhile True: time.sleep(0.02)"


def cpu_seconds(process):
    """Reads a process's CPU clock, as /proc counts only in ticks of 10 ms."""
    return time.clock_gettime(~process.pid << 3 | 2)


def watch(processes):
    """Prints each process's CPU and memory, measured all at once so that they share any noise."""
    time.sleep(SETTLING_SECONDS)
    shares = defaultdict(list)
    for _ in range(ROUNDS):
        before = {name: cpu_seconds(process) for name, process in processes.items()}
        time.sleep(SECONDS)
        for name, process in processes.items():
            shares[name].append((cpu_seconds(process) - before[name]) / SECONDS)
    cpu = {name: show(f"{name}, of a core", own, "%", 100) for name, own in shares.items()}
    memory = {
        name: show(f"{name}, memory", [psutil.Process(each.pid).memory_info().rss], "MB", 1e-6)
        for name, each in processes.items()
    }
    judge("no more CPU than node_exporter", cpu["collector"] <= cpu["node_exporter"])
    judge("at most twice its memory", memory["collector"] <= 2 * memory["node_exporter"])


def recorder_of(wrapper):
    return next(iter(recorders(wrapper)), None)


@contextmanager
def stepping(start, folder):
    """Keeps a loop of very short steps going under `telemetry run`. Yields its wrapper."""
    address, done, block_ends = str(folder / "socket"), threading.Event(), []

    def run_blocks(loop):
        with loop:
            while not done.is_set() and loop.send(b"!") and loop.recv(64):
                block_ends.append(time.monotonic())

    with socket.create_server(address, family=socket.AF_UNIX) as server:
        server.settimeout(120)
        loop = [sys.executable, short_steps.__file__, address]
        wrapper = start("host0", [TELEMETRY, "run", "--run-id", "short-steps", "--", *loop])
        driver = threading.Thread(target=run_blocks, args=[server.accept()[0]])
        driver.start()
        try:
            yield wrapper
        finally:
            done.set()
            driver.join()
    seconds_a_block = (block_ends[-1] - block_ends[0]) / (len(block_ends) - 1)
    show("steps a second", [short_steps.STEPS_A_BLOCK / seconds_a_block], "k", 1e-3)


@contextmanager
def unwrapped_pods():
    rank = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    with ExitStack() as stack:
        for _ in range(PODS):
            group = pod_group(str(uuid.uuid4()))
            stack.enter_context(in_group(group, [sys.executable, "-c", WAKING], env=rank))
        yield


def measure(folder: Path):
    commands = {
        "collector": [TELEMETRY, "collect", "--listen", "host0:10950"],
        "node_exporter": [servers.program("prometheus-node-exporter", "node_exporter")],
        "bare Python at 50 Hz": [sys.executable, "-c", WAKING],
    }
    scraper = servers.prometheus_command(folder, "127.0.0.1:9001", ["host0:10950", "host0:9100"])
    with Cluster() as cluster, ExitStack() as stack:

        def start(host, command):
            started = cluster.start(host, command, env=environment_in(folder), stderr=DEVNULL)
            return stack.enter_context(running(started))

        start(STORE, scraper)
        processes = {name: start("host0", command) for name, command in commands.items()}
        print(" With no job")
        time.sleep(QUIET_SECONDS)
        watch(processes)
        for name in ("plain", "link-ddp"):
            print(f" During the testbed's job `{name}`")
            job = scenarios("small")[name]
            with trial.launched(
                cluster, job, folder / name, spool=folder / "spool", steps=10**5
            ) as wrappers:
                trial.wait_for(
                    lambda name=name: any((folder / name).rglob("*.steps")), wrappers, folder / name
                )
                watch(processes | {"recorder": eventually(lambda: recorder_of(wrappers[0]))})
        print(f" During {PODS} pods that were not wrapped")
        with unwrapped_pods():
            watch(processes)
        print(" During a job of very short steps")
        with stepping(start, folder) as wrapper:
            watch(processes | {"recorder": eventually(lambda: recorder_of(wrapper))})
