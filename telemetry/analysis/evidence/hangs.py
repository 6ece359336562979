"""Finds hangs from counters alone: GPUs that read busy while nothing works and nothing moves.

A job that has ended leaves its GPUs idle. One that evaluates keeps a GPU at work, and one that
saves writes to a disk or a link. None of those is a hang.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collectors import metrics
from collectors.metrics import LOOPBACK, Metric
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.links import uncounted_ports
from telemetry.analysis.evidence.levels import edges_over, levels, stretches, usual_interval
from telemetry.models.counters import Floats, Span
from telemetry.models.run import Node

Mask = NDArray[np.bool_]
SHORTEST_INTERVAL_SECONDS = 10.0


@dataclass(frozen=True)
class Hang:
    span: Span
    is_last: bool  # No work followed it.
    spinning_gpus: int
    watts: float | None  # The mean of the GPUs that spin.
    idle_gpus: tuple[tuple[str, str], ...]  # Node and index of each that worked, and reads 0%.
    is_traffic_known: bool


@dataclass(frozen=True)
class _Gpu:
    """One GPU, interval by interval."""

    node: str
    index: str
    utilization: Floats
    watts: Floats
    is_working: Mask
    is_not_working: Mask  # Where neither holds, the series cannot tell.

    @classmethod
    def of(cls, node: Node, gpu: str, edges: Floats) -> "_Gpu":
        def read(metric: Metric) -> Floats:
            found = node.counters.select(metric, gpu=gpu)
            return levels(found[0], edges) if found else np.full(len(edges) - 1, np.nan)

        utilization, watts = read(metrics.GPU_UTILIZATION), read(metrics.GPU_POWER)
        limit, tensor = read(metrics.GPU_POWER_LIMIT), read(metrics.GPU_TENSOR_ACTIVITY)
        peak = _sustained_peak(watts)
        # Each is a level over what an idle GPU shows. The first that is known decides.
        work = read(metrics.GPU_SM_ACTIVITY) / thresholds.IDLE_SMS
        for level in (
            (tensor + read(metrics.GPU_DRAM_ACTIVITY)) / thresholds.IDLE_TENSOR_AND_DRAM,
            np.where(tensor > thresholds.IDLE_TENSOR_AND_DRAM, np.inf, np.nan),
            watts / limit / thresholds.IDLE_POWER,
            watts / peak / thresholds.IDLE_OF_PEAK_POWER,
        ):
            work = np.where(np.isnan(work), level, work)
        # Profiling series can fail where power does not, so a GPU must also draw less than it did.
        has_cooled = ~(watts >= thresholds.SATURATED * peak) | (
            watts < thresholds.IDLE_POWER * limit
        )
        work = np.where((work <= 1) & ~has_cooled, np.nan, work)
        is_idle = utilization <= thresholds.GPU_IN_USE
        indexes = node.counters.labels(metrics.GPU_INFO, "index", gpu=gpu)
        name = next(filter(None, indexes), gpu)
        return cls(
            node.name, name, utilization, watts, (work > 1) & ~is_idle, (work <= 1) | is_idle
        )

    @property
    def is_spinning(self) -> Mask:
        return self.is_not_working & (self.utilization >= thresholds.SPINNING_UTILIZATION)


def find_hangs(nodes: Sequence[Node]) -> list[Hang]:
    """Returns a job's hangs in order. Waits that recur are its own rhythm, and are left out."""
    nodes = [node for node in nodes if node.counters.traces]
    traces = [trace for node in nodes for trace in node.counters.select(metrics.GPU_UTILIZATION)]
    span = max((node.span for node in nodes), key=lambda each: each.seconds, default=Span(0, 0))
    if not traces or span.seconds <= thresholds.MIN_HANG_SECONDS:
        return []
    edges = edges_over(span, max(usual_interval(traces[0].times), SHORTEST_INTERVAL_SECONDS))
    gpus = [
        _Gpu.of(node, gpu, edges)
        for node in nodes
        for gpu in node.counters.labels(metrics.GPU_UTILIZATION, "gpu")
    ]
    is_spinning = np.any([gpu.is_spinning for gpu in gpus], axis=0)
    is_working = np.any([gpu.is_working for gpu in gpus], axis=0)
    if not (is_spinning & ~is_working).any():
        return []
    is_moving = np.any([_is_moving(node, edges) for node in nodes], axis=0)
    progresses = _without_blips(is_working | (is_moving & is_spinning))
    waits = stretches(_without_blips(is_spinning & ~is_working & ~is_moving))
    waits = [part for part in waits if progresses[: part.start].sum() >= thresholds.MIN_SAMPLES]
    lengths = np.array([edges[part.stop] - edges[part.start] for part in waits])
    is_traffic_known = all(
        node.counters.select(metrics.LINK_BYTES) and not uncounted_ports(node.counters)
        for node in nodes
    )
    return [
        _describe(gpus, edges, part, not progresses[part.stop :].any(), is_traffic_known)
        for part, seconds in zip(waits, lengths, strict=True)
        if seconds >= thresholds.MIN_HANG_SECONDS
        and part.stop - part.start >= thresholds.MIN_SAMPLES
        and (lengths > seconds / 2).sum() <= thresholds.MAX_PAUSES
    ]


def _sustained_peak(watts: Floats) -> float:
    known = np.sort(watts[np.isfinite(watts)])
    return float(known[-thresholds.MIN_SAMPLES :][0]) if known.size else np.nan


def _is_moving(node: Node, edges: Floats) -> Mask:
    """Marks the intervals in which a link or a disk carries more than background."""
    moving = np.zeros(len(edges) - 1, bool)
    for series, trace in node.counters.traces.items():
        is_traffic = series.name in (metrics.LINK_BYTES.name, metrics.DISK_BYTES.name)
        if is_traffic and ("link", LOOPBACK) not in series.labels:
            rates = np.nan_to_num(levels(trace, edges, are_totals=True))
            background = thresholds.NEGLIGIBLE_TRAFFIC * _sustained_peak(rates)
            limits = thresholds.WORKING_BYTES_PER_SECOND, thresholds.MAX_BACKGROUND_BYTES_PER_SECOND
            moving |= rates > np.clip(background, *limits)
    return moving


def _without_blips(marks: Mask) -> Mask:
    """Gives each interval the majority of the five around it. One sample may touch two."""
    padded = np.pad(marks.astype(int), 2, mode="reflect" if len(marks) > 2 else "edge")
    return np.asarray(np.convolve(padded, np.ones(5, int), "valid") > 2)


def _describe(
    gpus: list[_Gpu], edges: Floats, part: slice, is_last: bool, is_traffic_known: bool
) -> Hang:
    spinning = [gpu for gpu in gpus if gpu.is_spinning[part].mean() > 0.5]
    watts = np.concatenate([[], *(gpu.watts[part] for gpu in spinning)])
    idle = (
        (gpu.node, gpu.index)
        for gpu in gpus
        if (gpu.utilization[part] <= thresholds.GPU_IN_USE).mean() > 0.5
        and (gpu.utilization[: part.start] > thresholds.GPU_IN_USE).sum() >= thresholds.MIN_SAMPLES
    )
    return Hang(
        Span(float(edges[part.start]), float(edges[part.stop])),
        is_last,
        len(spinning),
        float(np.nanmedian(watts)) if np.isfinite(watts).any() else None,
        tuple(idle),
        is_traffic_known,
    )
