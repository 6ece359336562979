"""Measures how much other programs slowed a run, by taking the cores that it waited for."""

import math
from dataclasses import dataclass

from collectors import metrics
from telemetry.analysis.evidence.nodes import NodeView
from telemetry.analysis.evidence.steps import StepTable
from telemetry.models.run import Run


@dataclass(frozen=True)
class Interference:
    node: str
    cores: float  # That other programs, or other guests of the same host, kept busy.
    slowdown: float  # The most by which that can have lengthened the run, as a share.


def find_interference(run: Run, steady: StepTable) -> Interference | None:
    """Returns the node that lost most, or None if no node's counters can tell."""
    views = (
        NodeView(node.name, node.counters, steady.span(node.name), steady.step_count)
        for node in run.nodes
    )
    return max(filter(None, map(_on_node, views)), key=lambda each: each.slowdown, default=None)


def _on_node(node: NodeView) -> Interference | None:
    used, busy = node.rate(metrics.JOB_CPU_SECONDS), node.rate(metrics.CPU_SECONDS, mode="busy")
    if not used or busy is None:
        return None
    foreign, stolen = max(busy - used, 0.0), node.rate(metrics.CPU_SECONDS, mode="steal") or 0.0
    queued = node.rate(metrics.JOB_TASK_SECONDS, state="queued") or 0.0
    # A job may also queue behind its own threads, or for its quota, and others may use spare cores.
    throttled = node.rate(metrics.JOB_THROTTLED_SECONDS) or 0.0
    unused = max((node.mean(metrics.JOB_CPU_LIMIT) or math.inf) - used, 0.0)
    lost = min(queued * max(1 - throttled, 0.0), foreign, unused)
    lost += stolen * min(used / (busy or used), 1.0)
    return Interference(node.name, float(foreign + stolen), float(lost / max(used, 1 - lost)))
