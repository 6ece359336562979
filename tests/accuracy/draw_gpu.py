"""A job on the simulated GPU, drawn from a seed."""

import math
import random
from typing import NamedTuple

from tests.simgpu.jobs.job import PERIOD
from tests.simgpu.scenarios import MEGABYTE, Scenario


class Size(NamedTuple):
    """Roughly what a rank does in a step, for sizing only."""

    gigaflop: float
    sent_megabytes: float
    checkpoint_megabytes: float = 0  # Where one rank can save by itself.


FRAMEWORKS = {
    "ddp": Size(52, 8.4, 8.4),
    "fsdp2": Size(52, 12.6),
    "megatron-tp": Size(42, 84),
    "zero2": Size(52, 12.6),
    "graph": Size(52, 8.4, 8.4),
    "fsdp1": Size(52, 12.6),
    "pipeline": Size(32, 12),
    "megatron-recompute": Size(55, 117),
    "zero3": Size(52, 9),
    "dtensor": Size(26, 67),
    "compiled": Size(52, 8.4, 8.4),
    "experts": Size(60, 48),
    "megatron-dp": Size(84, 13.8),
    "hybrid": Size(52, 8.4),
    "zero3-offload": Size(52, 9),
}
# Each resource's seconds in a step where it is the longest, and otherwise its share of those.
LONGEST_SECONDS = (0.2, 0.32)
SHORTER_SHARE = (0.15, 0.85)
LONGEST = ("network", "compute", "io", "network", "compute", "network", "io")
MIN_COMPUTE_SECONDS = 0.07  # With less, launching the kernels takes as long as running them.
MAX_TCP_BYTES_PER_SECOND = 300e6  # Faster traffic would take much of a core, so it goes by RDMA.


def draw_gpu(seed):
    """Frameworks and bottlenecks take turns, so that consecutive seeds cover them all."""
    chance = random.Random(seed)

    def between(low, high):
        return math.exp(chance.uniform(math.log(low), math.log(high)))

    framework = list(FRAMEWORKS)[seed % len(FRAMEWORKS)]
    size, longest = FRAMEWORKS[framework], LONGEST[seed % len(LONGEST)]
    most = between(*LONGEST_SECONDS)
    seconds = {name: most * between(*SHORTER_SHARE) for name in ("compute", "network", "io")}
    seconds[longest] = most

    job = {"framework": framework, "log_every": chance.choice([1, 1, PERIOD])}
    job["source"] = chance.choice(["loader", "loader", "generator"])
    speeds = {"tflops": size.gigaflop / 1e3 / max(seconds["compute"], MIN_COMPUTE_SECONDS)}
    speeds |= _draw_network(chance, framework, size.sent_megabytes * 1e6 / seconds["network"])
    if longest == "io" or chance.random() < 0.35:
        costs, caps = _draw_input(chance, size, seconds["io"])
        job, speeds = job | costs, speeds | caps
    elif chance.random() < 0.3:
        job["source"] = "resident"
    if job["source"] == "loader":
        job["workers"] = chance.choice([0, 1])
    if framework in ("ddp", "compiled"):
        job["bucket_megabytes"] = chance.choice([1, 4, 25])
    elif framework == "pipeline":
        job["microbatches"] = chance.choice([2, 4])
    elif framework == "experts":
        job["busiest_expert_share"] = chance.uniform(0.55, 0.75)
    return Scenario(f"gpu-{seed}", job, **speeds)


def _draw_network(chance, framework, bytes_per_second):
    path = chance.choice(["tcp", "tcp", "tcp", "rdma", "bus"])
    if framework == "hybrid":  # Two flows through one shaper lose packets, which adds noise.
        limit = "bus_bytes_per_second" if path == "bus" else "rdma_bytes_per_second"
        return {"gpus": 2, limit: bytes_per_second}
    if path == "bus":
        return {"hosts": 1, "gpus": 2, "bus_bytes_per_second": bytes_per_second}
    if path == "rdma" or bytes_per_second > MAX_TCP_BYTES_PER_SECOND:
        return {"rdma_bytes_per_second": bytes_per_second}
    return {"link_megabits": bytes_per_second * 8e-6}


def _draw_input(chance, size, seconds):
    """The job's costs of loading or saving, and the caps that make them take this long."""
    kinds = [
        ({"preprocess_seconds": seconds}, {}),
        ({"disk_bytes": MEGABYTE}, {"disk_bytes_per_second": MEGABYTE / seconds}),
    ] * 2
    kinds.append(({"copied_bytes": 512 * MEGABYTE}, {"pcie_bytes_per_second": 537e6 / seconds}))
    if size.checkpoint_megabytes:
        rate = size.checkpoint_megabytes * 1e6 / (PERIOD * seconds)
        kinds += [({"checkpoint_every": PERIOD}, {"disk_bytes_per_second": rate})] * 2
    return chance.choice(kinds)
