"""One verdict for many experiments, in which a long one counts for more."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import astuple
from typing import NamedTuple, TypeVar

import numpy as np

from telemetry.analysis import thresholds
from telemetry.models.diagnosis import Cause, Confidence, Diagnosis, Shares, Verdict, least_sure

H = TypeVar("H", bound=Hashable)


class Judged(NamedTuple):
    verdict: Verdict
    cause: Cause | None
    confidence: Confidence
    shares: Shares
    seconds: float  # The time that the shares divide. Never 0.

    @classmethod
    def of(cls, found: Diagnosis) -> "Judged":
        seconds = steady_steps(found) * (found.step_seconds.mean or 0.0) or found.seconds
        return cls(found.verdict, found.cause, found.confidence, found.shares, seconds or 1e-9)


def steady_steps(found: Diagnosis) -> int:
    outside = found.outside_steps
    early = (outside.startup_seconds is not None) + (outside.warmup_steps or 0)
    return max((found.steps.count or 0) - early, 1) if found.step_seconds.mean else 0


def combined(parts: Sequence[Judged]) -> Judged:
    """An experiment without a verdict explains nothing."""
    rows = [astuple(Shares() if p.verdict is Verdict.INCONCLUSIVE else p.shares) for p in parts]
    weights = [each.seconds for each in parts]
    shares = Shares(*np.average(rows, 0, weights).tolist())
    (first, verdict), (second, _), *_ = sorted(zip(astuple(shares), Verdict, strict=True))[::-1]
    agreeing = [each for each in parts if each.verdict is verdict]
    if verdict is Verdict.INCONCLUSIVE or not agreeing:
        return Judged(verdict, None, Confidence.LOW, shares, sum(weights))

    def commonest(key: Callable[[Judged], H]) -> H:
        seconds: dict[H, float] = defaultdict(float)
        for each in agreeing:
            seconds[key(each)] += each.seconds
        return max(seconds, key=seconds.__getitem__)

    leads = (thresholds.CLOSE_CALL, thresholds.CLEAR_LEAD)
    by_lead = list(Confidence)[sum(first - second >= lead for lead in leads)]
    confidence = least_sure(by_lead, commonest(lambda each: each.confidence))
    return Judged(verdict, commonest(lambda each: each.cause), confidence, shares, sum(weights))
