"""Divides an untimed step into phases, as in the recent timed step that was most like it."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .records import CHECKPOINT, COMMUNICATION, COMPUTE, DATA, EVALUATION, OPTIMIZER, OTHER, PHASES

KEPT_STEPS = 8
MOST_STRETCH = 1.1  # Steps that differ by no more than this are taken to differ in all phases.
ESTIMATED = (COMPUTE, COMMUNICATION, OPTIMIZER, OTHER)


class Division(NamedTuple):
    """Where the time of one or more steps went. The lists are by phase."""

    seconds: list[float]
    cpu: list[float]
    local_wait: float
    is_starved: bool


class _Timed(NamedTuple):
    division: Division
    steps: int
    rest: float  # For each step: seconds in the phases that are estimated.
    hidden_fetch: float  # For each step: the host's wait for data while the GPU still had work.


class Estimates:
    def __init__(self) -> None:
        self._timed: deque[_Timed] = deque(maxlen=KEPT_STEPS)
        self.is_on_device = False

    def add_timed(self, division: Division, steps: int, fetch_seconds: float) -> None:
        seconds = division.seconds
        rest = seconds[COMPUTE] + seconds[COMMUNICATION] + seconds[OPTIMIZER] + seconds[OTHER]
        if rest > 0 and not seconds[EVALUATION]:
            hidden = max(fetch_seconds - seconds[DATA], 0.0)
            self._timed.append(_Timed(division, steps, rest / steps, hidden / steps))

    def divide(
        self, booked: Division, steps: int, fetch_seconds: float, before_forward: float
    ) -> Division:
        """Checkpoints, evaluation and data stand as measured. `fetch_seconds` is by the host.

        What a step takes beyond its likeness is a wait for peers, unless it passed before the
        forward pass or on the CPU. So the rank that knows a cause is the one that waited least.
        """
        if not self._timed:
            return booked
        seconds, cpu = booked.seconds[:], [0.0] * len(PHASES)
        rest = sum(seconds[phase] for phase in ESTIMATED)
        hidden = steps * max(each.hidden_fetch for each in self._timed)
        least_work = steps * min(
            each.division.seconds[COMPUTE] / each.steps for each in self._timed
        )
        fetch = max(min(fetch_seconds - hidden, rest - least_work / MOST_STRETCH), 0.0)
        seconds[DATA] += fetch
        rest -= fetch
        usual = steps * max(each.division.seconds[OTHER] / each.steps for each in self._timed)
        paused = min(max(before_forward - usual, 0.0), rest)
        rest -= paused
        like = min(self._timed, key=lambda each: abs(each.rest * steps - rest))
        known = like.division
        factor = min(rest / like.rest, MOST_STRETCH * steps) / like.steps
        for phase in ESTIMATED:
            seconds[phase], cpu[phase] = known.seconds[phase] * factor, known.cpu[phase] * factor
        beyond = max(rest - like.rest * like.steps * factor, 0.0)
        spare_cpu = sum(booked.cpu) - booked.cpu[CHECKPOINT] - booked.cpu[EVALUATION] - sum(cpu)
        cpu[DATA] = min(max(spare_cpu, 0.0), seconds[DATA])
        spare_cpu = max(spare_cpu - cpu[DATA], 0.0)
        own = beyond
        if known.seconds[COMMUNICATION]:  # A host that waits for its GPU spins.
            own = 0.0 if self.is_on_device else min(beyond, max(spare_cpu - paused, 0.0))
        seconds[OTHER] += paused + own
        seconds[COMMUNICATION] += beyond - own
        cpu[OTHER] = min(cpu[OTHER] + spare_cpu, seconds[OTHER])
        return Division(seconds, cpu, known.local_wait * factor, known.is_starved)
