"""Marks for a training loop that the probe does not find by itself, in any framework.

This file needs only the standard library, so it can be copied into a project. Outside
`telemetry run` the marks do nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _timeline() -> Any:
    return getattr(sys.modules.get("_cluster_telemetry_probe"), "timeline", None)


def step() -> None:
    """Ends a step. Call it once in each step, on every rank, from the training thread."""
    if timeline := _timeline():
        timeline.step()


def experiment() -> None:
    """Begins a sweep's next experiment. Call it before each one, on every rank."""
    if begin := getattr(_timeline(), "experiment", None):  # A copy of this file may be the newer.
        begin()


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Counts the enclosed time towards a phase.

    The phases are "data", "compute", "communication", "optimizer", "checkpoint" and "evaluation".
    """
    timeline = _timeline()
    entered = timeline and timeline.enter_phase(name)
    try:
        yield
    finally:
        if entered:
            timeline.leave_phase()
