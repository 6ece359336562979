"""Chooses the steps whose phases are timed."""

from __future__ import annotations

import math
from collections import deque

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples never line up with a cycle in the job.
# Pairs of a step number and the largest share of steps that is timed up to it, by clock.
HOST_SHARES = ((math.inf, 1.0),)
DEVICE_SHARES = ((64, 1 / 2), (256, 1 / 4), (math.inf, 1 / 8))
FIRST_HOST_STEPS, FIRST_DEVICE_STEPS = 100, 12  # All timed, so that a short run gets a verdict.
HOST_MARK_SECONDS, DEVICE_MARK_SECONDS = 6e-6, 25e-6  # Allowed for reading a clock once.
MAX_OVERHEAD = 0.005  # Of the job's time.
MIN_SHARE = 1 / 256
COMPARED_STEPS, MIN_COMPARED = 16, 6


class Sampling:
    """Chooses timed steps by their numbers alone, so that ranks agree without communicating.

    A rank that backs off further than the others times a subset of their steps.
    """

    def __init__(self) -> None:
        self.step_seconds = math.inf  # The shortest of the recent ones.
        self._timed: deque[float] = deque(maxlen=COMPARED_STEPS)
        self._untimed: deque[float] = deque(maxlen=COMPARED_STEPS)

    def saw(self, seconds: float, is_timed: bool) -> None:
        """Records a step's length, without its checkpoint and evaluation."""
        (self._timed if is_timed else self._untimed).append(seconds)
        if is_timed:
            self.step_seconds = min(self._timed)

    def next_timed(self, taken: int, marks: int, on_device: bool) -> int:
        """Returns the first timed step after step `taken`, which read a clock `marks` times."""
        if taken < (FIRST_DEVICE_STEPS if on_device else FIRST_HOST_STEPS):
            return taken + 1
        shares = DEVICE_SHARES if on_device else HOST_SHARES
        share = next(share for last, share in shares if taken < last)
        cost = marks * (DEVICE_MARK_SECONDS if on_device else HOST_MARK_SECONDS)
        overhead = max(cost / max(self.step_seconds, 1e-9), self._slowdown())
        while share > MIN_SHARE and share * overhead > MAX_OVERHEAD:
            share /= 2
        step = taken + 1
        while step * GOLDEN_RATIO % 1 >= share:
            step += 1
        return step

    def _slowdown(self) -> float:
        """Returns by what share timed steps are slower than the rest, or 0 if within noise."""
        if min(len(self._timed), len(self._untimed)) < MIN_COMPARED:
            return 0.0
        timed, untimed = sorted(self._timed), sorted(self._untimed)
        if timed[len(timed) // 4] <= untimed[3 * len(untimed) // 4]:
            return 0.0
        return timed[len(timed) // 2] / max(untimed[len(untimed) // 2], 1e-9) - 1
