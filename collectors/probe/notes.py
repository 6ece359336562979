"""What a rank has to say besides its steps: its experiments, curves, checkpoints and data."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from time import time
from typing import Any

MOST_NOTES = 50_000
MOST_VALUES, LONGEST_NAME = 32, 80
# Every step up to this one, then one in each 0.5% of the steps: 2,000 for a million steps.
DENSE_STEPS = 200


def spacing(steps: int) -> int:
    return max(steps // DENSE_STEPS, 1)


class Notes:
    """Any thread may add one. They wait in `queue` for the spool's thread."""

    def __init__(self) -> None:
        self.queue: deque[dict[str, Any]] = deque()
        self.is_first_rank = False  # It speaks for all, where all would say the same.
        self._count = 0
        self._last_reported: dict[str, int] = {}

    def add(self, kind: str, step: int, **facts: Any) -> None:
        self._count += 1
        if self._count <= MOST_NOTES or kind in ("experiment", "rejoined", "exit"):
            self.queue.append({"kind": kind, "time": time(), "step": step, **facts})

    def add_values(
        self, step: int, began: int, values: Mapping[Any, Any], is_evaluation: bool
    ) -> None:
        """Only what is a Python number already: reading a tensor would wait for its device."""
        if not self.is_first_rank:
            return
        numbers = [
            (name[:LONGEST_NAME], float(value))
            for name, value in values.items()
            if isinstance(name, str) and isinstance(value, (int, float)) and math.isfinite(value)
        ][:MOST_VALUES]
        if numbers:
            names = " ".join(name for name, _ in numbers)
            pause = 1 if is_evaluation else spacing(step - began)
            if step - self._last_reported.get(names, 0) >= pause:
                self._last_reported[names] = step
                self.add("values", step, values=dict(numbers), is_evaluation=is_evaluation)
