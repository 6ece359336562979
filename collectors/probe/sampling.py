"""Chooses the steps whose phases are timed."""

from __future__ import annotations

import math
from collections import deque

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples keep in step with no cycle of the job's.
# Up to which step each share of the steps is timed at most, on the host's clock and on a GPU's.
HOST_SHARES = ((math.inf, 1.0),)
DEVICE_SHARES = ((64, 1 / 2), (256, 1 / 4), (math.inf, 1 / 8))
FIRST_HOST_STEPS, FIRST_DEVICE_STEPS = 100, 12  # All timed, so that a short run gets a verdict.
HOST_MARK_SECONDS, DEVICE_MARK_SECONDS = 6e-6, 25e-6  # Allowed for reading a clock once.
MOST_OVERHEAD = 0.005  # Of the job's time.
LEAST_SHARE = 1 / 256
COMPARED_STEPS, FEWEST_COMPARED = 16, 6


class Sampling:
    """Which steps are timed depends only on their numbers, so ranks agree without talking.

    A rank that backs off further than the others times a subset of their steps.
    """

    def __init__(self) -> None:
        self.step_seconds = math.inf  # The shortest of the recent ones.
        self._timed: deque[float] = deque(maxlen=COMPARED_STEPS)
        self._untimed: deque[float] = deque(maxlen=COMPARED_STEPS)

    def saw(self, seconds: float, is_timed: bool) -> None:
        """Takes note of a step's length, without its checkpoint and evaluation."""
        (self._timed if is_timed else self._untimed).append(seconds)
        if is_timed:
            self.step_seconds = min(self._timed)

    def next_timed(self, taken: int, marks: int, on_device: bool) -> int:
        """The first timed step after `taken`, the last of which read a clock `marks` times."""
        if taken < (FIRST_DEVICE_STEPS if on_device else FIRST_HOST_STEPS):
            return taken + 1
        shares = DEVICE_SHARES if on_device else HOST_SHARES
        share = next(share for last, share in shares if taken < last)
        cost = marks * (DEVICE_MARK_SECONDS if on_device else HOST_MARK_SECONDS)
        overhead = max(cost / max(self.step_seconds, 1e-9), self._slowdown())
        while share > LEAST_SHARE and share * overhead > MOST_OVERHEAD:
            share /= 2
        step = taken + 1
        while step * GOLDEN_RATIO % 1 >= share:
            step += 1
        return step

    def _slowdown(self) -> float:
        """By what share timed steps are slower than the rest, where that is beyond their spread."""
        if min(len(self._timed), len(self._untimed)) < FEWEST_COMPARED:
            return 0.0
        timed, untimed = sorted(self._timed), sorted(self._untimed)
        if timed[len(timed) // 4] <= untimed[3 * len(untimed) // 4]:
            return 0.0
        return timed[len(timed) // 2] / max(untimed[len(untimed) // 2], 1e-9) - 1
