"""A run: all the evidence about one attempt of one job. Stores make it, and analysis reads it."""

from dataclasses import dataclass

import pandas as pd

from collectors.probe.records import FIELDS
from telemetry.counters import Counters, Span

WINDOW_COLUMNS = ("rank", *(name for name, _ in FIELDS))


@dataclass(frozen=True)
class Rank:
    rank: int
    node: str
    device: str | None = None  # "cpu" or "cuda"; None where the probe could not tell.
    gpu: str | None = None  # Its UUID.
    threads: int | None = None


@dataclass(frozen=True)
class Node:
    name: str
    span: Span
    counters: Counters


@dataclass(frozen=True)
class Run:
    """`windows` has a row for each rank and stretch of steps, with these columns:

    - `rank`; `step`, the window's last; `steps`, how many it holds; `end`, by its node's clock;
    - seconds in each phase: `data`, `compute`, `communication`, `optimizer`, `checkpoint`,
      `evaluation`, `other`;
    - the training thread's CPU seconds: `data_cpu`, `compute_cpu` (optimizer too), `other_cpu`;
    - `starved`, compute seconds in steps where the GPU was waiting for the host;
    - `collectives` that were timed, and their `payload_bytes` (NaN if unknown);
    - `gradient_bytes` (0 if unknown), `batches` fetched, and the loader's `workers`.
    """

    run_id: str
    nodes: tuple[Node, ...]
    ranks: tuple[Rank, ...]
    world_size: int
    windows: pd.DataFrame
    attempt: int = 1
    attempts: int = 1
    warnings: tuple[str, ...] = ()  # What the store could not read.


@dataclass(frozen=True)
class RunSummary:
    """What a store can say about a run without reading it."""

    run_id: str
    started: float
    seconds: float
    nodes: int
    steps: int
    attempts: int
    state: str  # "running", "finished", "failed" or "killed".
