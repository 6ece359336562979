"""The traffic of one training step, from first principles."""

import math
from dataclasses import dataclass

GOODPUT = 1448 / 1538  # TCP's payload in an Ethernet frame of the usual size.
# The network stops mattering when it adds this share to a step, with none of it hidden.
NEGLIGIBLE = 0.1
BACKWARD = 2 / 3  # Of the compute. Gradients can travel only under this part.
STRATEGIES = ("all-reduce", "sharded", "parameter-server")


def all_reduce_bytes(payload_bytes: float, ranks: float) -> float:
    """Returns what a ring all-reduce moves each way over every hop, and so over each link."""
    return 2 * (ranks - 1) / ranks * payload_bytes


def latency_hops(ranks: float) -> int:
    """Returns the hops of a small collective, which goes up and down a tree."""
    return 2 * math.ceil(math.log2(max(ranks, 2)))


@dataclass(frozen=True)
class Estimate:
    """A planned job's traffic and step time. Field names are the keys of `estimate --json`."""

    strategy: str
    gradient_bytes: float
    bytes_per_step: float  # Each way, on the busiest node's link.
    network_seconds: float
    step_seconds_low: float | None  # With all that the backward pass can hide hidden.
    step_seconds_high: float | None  # With nothing hidden.
    ample_bytes_per_second: float | None  # The link rate at which the network stops mattering.


@dataclass(frozen=True)
class Plan:
    parameters: float
    nodes: int
    gpus_per_node: int
    link_bytes_per_second: float
    gradient_bits: int = 32
    compute_seconds: float | None = None
    servers: int | None = None  # Machines of their own. None spreads the server over the nodes.

    def estimate(self, strategy: str) -> Estimate:
        gradients = self.parameters * self.gradient_bits / 8
        moved = self._bytes_per_step(strategy, gradients)
        seconds = moved / (self.link_bytes_per_second * GOODPUT)
        if (compute := self.compute_seconds) is None:
            return Estimate(strategy, gradients, moved, seconds, None, None, None)
        low = compute + max(seconds - BACKWARD * compute, 0.0)
        ample = ample_rate(moved, compute)
        return Estimate(strategy, gradients, moved, seconds, low, compute + seconds, ample)

    def _bytes_per_step(self, strategy: str, gradients: float) -> float:
        if strategy == "parameter-server" and self.servers:
            # A node sums its own GPUs' gradients first. Each server holds its part of the model.
            return gradients * max(self.nodes / self.servers, 1.0)
        if self.nodes == 1:
            return 0.0
        if strategy == "parameter-server":
            return all_reduce_bytes(gradients, self.nodes)
        ring = all_reduce_bytes(gradients, self.nodes * self.gpus_per_node)
        # Parameters are gathered for each of the two passes, and gradients scattered once.
        return 1.5 * ring if strategy == "sharded" else ring


def ample_rate(bytes_per_step: float, compute_seconds: float) -> float:
    return bytes_per_step / GOODPUT / (NEGLIGIBLE * compute_seconds)
