"""Three small real jobs, one bound by each resource. They need no root, GPU or PyTorch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from telemetry.demo.relay import Relay

INTRODUCTION = """\
Each job trains a small NumPy model on two ranks, under the ordinary `telemetry run`. The ranks
fetch batches from a store and exchange gradients, over TCP on this machine. A rate-limited relay
stands in for the slow link and for the slow store. The diagnosis is told nothing about it."""


@dataclass(frozen=True)
class Example:
    run_id: str
    description: str
    batch_rows: int
    link_bytes_per_second: float | None = None
    store_bytes_per_second: float | None = None


EXAMPLES = (
    Example("demo-compute", "Large batches, with nothing held back.", 4096),
    Example(
        "demo-network",
        "Gradients cross a relay held to 100 Mbit/s. Loopback carries each byte to it and from it.",
        512,
        12.5e6,
    ),
    Example("demo-io", "Batches come from a store held to 8 Mbit/s.", 512, None, 1e6),
)


@contextmanager
def job_with_relay(example: Example) -> Iterator[list[str]]:
    """Starts the example's relay, and yields the command of a job that uses it."""
    with Relay(example.link_bytes_per_second, example.store_bytes_per_second) as relay:
        job = [sys.executable, "-P", "-m", "telemetry.demo.training"]
        yield [*job, str(relay.port), str(example.batch_rows)]
