"""The simulated GPU beside a series from real cards: YoussefDhb/CSC8607, TP6/results_ddp.csv.

That is ResNet-50 under DDP, with one L4 on each of two nodes and NCCL on sockets. The GPU's speed
is fitted to the step on one node, and the link's to the bare all-reduce. Nothing else is fitted.
"""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.simgpu import machine
from tests.testbed import cluster as testbed

pytestmark = pytest.mark.extended

ALL_REDUCE = {}
ALL_REDUCE_SECONDS = 0.879
SERIES = {
    "one node": ({"nodes": 1}, 0.138),
    "two nodes": ({"nodes": 2}, 0.866),
    "two nodes, bf16": ({"nodes": 2, "bf16": True}, 0.462),
    "one node, 8 batches": ({"nodes": 1, "batches": 8}, 1.052),
    "two nodes, bf16, 8 batches": ({"nodes": 2, "bf16": True, "batches": 8}, 1.373),
}
FIRST_TFLOPS = 4
FIRST_MEGABITS = 800


def start_rank(cluster, host, node):
    script = Path(__file__).with_name("resnet.py")
    command = [*node.job_prefix(), machine.PYTHON, script, node.number, cluster.hosts[0]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return cluster.start(host, command, text=True, **pipes)


def measure(ranks, request):
    for rank in ranks:
        print(json.dumps(request), file=rank.stdin, flush=True)
    return max(float(rank.stdout.readline()) for rank in ranks)


def calibrate(cluster, nodes, ranks):
    request, real_seconds = SERIES["one node"]
    tflops = FIRST_TFLOPS * measure(ranks, request) / real_seconds
    for node, host in zip(nodes, cluster.hosts, strict=True):
        node.set(tflops=tflops)
        cluster.cap_link(host, FIRST_MEGABITS)
    megabits = FIRST_MEGABITS * measure(ranks, ALL_REDUCE) / ALL_REDUCE_SECONDS
    for host in cluster.hosts:
        cluster.cap_link(host, megabits)
    print(f"\n{tflops:.2f} TFLOP/s, {megabits:.0f} Mbit/s")


def test_steps_are_within_a_tenth_of_those_on_real_cards(tmp_path):
    if reason := testbed.why_not() or machine.why_not():
        pytest.skip(reason)
    machine.build()
    with ExitStack() as stack:
        cluster = stack.enter_context(testbed.Cluster())
        cluster.use_cubic()
        nodes, ranks = [], []
        for number, host in enumerate(cluster.hosts):
            address = cluster.addresses[host]
            nodes.append(machine.Node(tmp_path, number, address=address, tflops=FIRST_TFLOPS))
            ranks.append(stack.enter_context(start_rank(cluster, host, nodes[-1])))
            stack.callback(cluster.kill_all, host)
        calibrate(cluster, nodes, ranks)
        simulated = {"all-reduce": measure(ranks, ALL_REDUCE)}
        simulated |= {name: measure(ranks, request) for name, (request, _) in SERIES.items()}
    real = {"all-reduce": ALL_REDUCE_SECONDS} | {name: row[1] for name, row in SERIES.items()}
    for name, seconds in simulated.items():
        print(f"{name:28}{seconds * 1e3:6.0f} ms {seconds / real[name] - 1:+6.1%}")
    assert simulated == pytest.approx(real, rel=0.1)
