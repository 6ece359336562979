"""Finds which job held which GPU, and when, from dcgm-exporter's `hpc_job` label."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from telemetry.models.counters import Span
from telemetry.stores.prometheus.client import Client, Grid, ResultSeries
from telemetry.stores.prometheus.exporters import GPU_LABELS, GPU_NODE_NAMES, gpu_named
from telemetry.stores.prometheus.promql import RENAMED, one_of, over_time, quoted

JOB = "hpc_job"
LABELS = (JOB, *GPU_NODE_NAMES, *GPU_LABELS)
MARKER = "DCGM_FI_DEV_FB_USED"  # A default series that MIG slices have too, unlike utilization.
PART_SECONDS = 6 * 3600  # A server evaluates a subquery of this length within its limits.
RESOLUTION_SECONDS = 15


class HeldGpu(NamedTuple):
    job_id: str
    node: str
    gpu: str
    span: Span


@dataclass(frozen=True)
class JobLabels:
    client: Client
    names: Mapping[str, str]  # The site's own name for a metric, by its usual one.

    def during(self, span: Span, job_ids: Iterable[str]) -> list[HeldGpu]:
        """Returns the GPUs that had one of these labels at any time in a span."""
        query = over_time("count", self._marker, span.seconds, LABELS, one_of(JOB, job_ids))
        return [_held(each, span) for each in self.client.at({"held": query}, span.end)["held"]]

    def roughly(self, span: Span, *matchers: str) -> list[HeldGpu]:
        """Returns the GPUs that jobs held, each with every part of the span in which one did."""
        grid = Grid.over(*span, math.ceil(span.seconds / PART_SECONDS) + 1)
        parts = Grid(grid.start + grid.step, grid.step, grid.points - 1)
        query = over_time("count", self._marker, grid.step, LABELS, *matchers, f'{JOB}!=""')
        return [
            _held(answer, Span(end - grid.step, end))
            for answer in self.client.over({"held": query}, parts)["held"]
            for end in parts.times[np.isfinite(answer.values)].tolist()
        ]

    def exactly(self, span: Span, job_id: str | None = None) -> Iterator[HeldGpu]:
        """Yields the same, but from the first scrape to the last within each part."""
        matcher = f"{JOB}={quoted(job_id)}" if job_id else f'{JOB}!=""'
        kept = ",".join(f"{label},{RENAMED}{label}" for label in LABELS)
        for part in sorted({each.span for each in self.roughly(span, matcher)}):
            window = f"[{round(part.seconds)}s:{RESOLUTION_SECONDS}s]"
            scrapes = f"timestamp({self._marker}{{{matcher}}}){window}"
            queries = {f: f"{f} by ({kept}) ({f}_over_time({scrapes}))" for f in ("min", "max")}
            answers = self.client.at(queries, part.end)
            lasts = {frozenset(labels.items()): values[0] for labels, values in answers["max"]}
            for answer in answers["min"]:
                first = answer.values[0]
                last = lasts.get(frozenset(answer.labels.items()), first)
                yield _held(answer, Span(float(first), float(last)))

    @property
    def _marker(self) -> str:
        return self.names.get(MARKER, MARKER)


def _held(answer: ResultSeries, span: Span) -> HeldGpu:
    labels = answer.labels
    host = next(filter(None, map(labels.get, GPU_NODE_NAMES)), "")
    return HeldGpu(labels.get(JOB, ""), re.sub(r":\d+$", "", host), gpu_named(answer), span)
