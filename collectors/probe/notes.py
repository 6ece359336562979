"""Queues a rank's notes: its experiments, curves, checkpoints and data, for the `.notes` file."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from time import time
from typing import Any

MAX_NOTES = 50_000
MAX_VALUES, LONGEST_NAME = 32, 80
# Every step up to this one, then one in each 0.5% of the steps: 2,000 for a million steps.
DENSE_STEPS = 200


def spacing(steps: int) -> int:
    """Returns how many steps to leave between two reports, after this many steps."""
    return max(steps // DENSE_STEPS, 1)


class NoteQueue:
    """Holds notes for the spool's thread to write. Any thread may add one."""

    def __init__(self) -> None:
        self.queue: deque[dict[str, Any]] = deque()
        self.rank = -1  # Not known before the first step.
        self._count = 0
        self._last_reported: dict[str, int] = {}
        self._not_finite: set[str] = set()  # As they were last reported.

    @property
    def is_first_rank(self) -> bool:
        """Only rank 0 writes what is the same on all ranks."""
        return self.rank == 0

    def add(self, kind: str, step: int, **facts: Any) -> None:
        self._count += 1
        if self._count <= MAX_NOTES or kind in ("experiment", "rejoined", "exit"):
            self.queue.append({"kind": kind, "time": time(), "step": step, **facts})

    def add_values(
        self, step: int, began: int, values: Mapping[Any, Any], is_evaluation: bool
    ) -> None:
        """Adds losses, scores or rates, ever less often as the run goes on.

        Only Python numbers are taken, as reading a tensor would wait for its device.
        """
        if not self.is_first_rank:
            return
        numbers = [
            (name[:LONGEST_NAME], float(value))
            for name, value in values.items()
            if isinstance(name, str) and isinstance(value, (int, float))
        ][:MAX_VALUES]
        finite = {name: value for name, value in numbers if math.isfinite(value)}
        not_finite = [name for name, _ in numbers if name not in finite]
        names = f"{' '.join(finite)}|{' '.join(not_finite)}"
        pause = 1 if is_evaluation else spacing(step - began)
        # A recovery that went unreported would leave the curve ending in NaN.
        has_recovered = not self._not_finite.isdisjoint(finite)
        if numbers and (has_recovered or step - self._last_reported.get(names, 0) >= pause):
            self._last_reported[names] = step
            self._not_finite = self._not_finite.difference(finite).union(not_finite)
            more = {"not_finite": not_finite} if not_finite else {}
            self.add("values", step, values=finite, is_evaluation=is_evaluation, **more)
