"""One verdict for many experiments, in which a long one counts for more."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from telemetry.analysis.decide import decide
from telemetry.analysis.evidence.steps import weighted_quantiles
from telemetry.analysis.findings import Attribution, Finding
from telemetry.models.diagnosis import RESOURCES, Cause, Confidence, Diagnosis, Shares, Verdict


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
    """Decides on the experiments' mean shares. One without a verdict counts as unexplained."""
    rows = [astuple(Shares() if p.verdict is Verdict.INCONCLUSIVE else p.shares) for p in parts]
    weights = [each.seconds for each in parts]
    shares = Shares(*np.average(rows, 0, weights).tolist())
    findings = {
        resource: _commonest_finding([each for each in parts if each.verdict is resource])
        for resource in RESOURCES
    }
    decision = decide(Attribution(shares, findings))
    finding = decision.finding
    return Judged(decision.verdict, finding.cause, finding.confidence, shares, sum(weights))


def _commonest_finding(agreeing: Sequence[Judged]) -> Finding:
    """Returns the cause with the most time, and the confidence that half of the time reaches."""
    if not agreeing:
        return Finding(None, confidence=Confidence.LOW)
    by_cause: dict[Cause | None, float] = defaultdict(float)
    for each in agreeing:
        by_cause[each.cause] += each.seconds
    levels = np.array([list(Confidence).index(each.confidence) for each in agreeing], float)
    (median,) = weighted_quantiles(levels, np.array([p.seconds for p in agreeing]), np.array([0.5]))
    cause = max(by_cause, key=by_cause.__getitem__)
    return Finding(cause, confidence=list(Confidence)[int(median)])
