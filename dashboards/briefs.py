"""What the list shows of a run: small enough to keep for every run there is."""

from dataclasses import dataclass, replace
from typing import Any

from telemetry.models.diagnosis import Cause, Confidence, Diagnosis, Shares, Verdict
from telemetry.models.run import RunSummary
from telemetry.sweeps.verdicts import Judged


def lost_seconds(diagnosis: Diagnosis) -> float | None:
    """Time spent waiting for the network, I/O, a straggler or a stall. None if it is not known."""
    stalled = diagnosis.stall.seconds if diagnosis.stall else 0.0
    if diagnosis.verdict is Verdict.INCONCLUSIVE:
        return stalled or None
    shares, step = diagnosis.shares, diagnosis.step_seconds.mean
    share = shares.network + shares.io
    if step and diagnosis.stragglers and diagnosis.verdict is Verdict.COMPUTE:
        share += min(diagnosis.stragglers[0].seconds_per_step / step, shares.compute)
    stepping = step * (diagnosis.steps.count or 0) if step else diagnosis.seconds
    return min(share * stepping + stalled, diagnosis.seconds)


@dataclass(frozen=True)
class Brief:
    verdict: Verdict
    cause: Cause | None
    confidence: Confidence
    shares: Shares
    seconds: float  # That the shares divide.
    step_seconds: float | None
    lost_seconds: float | None
    ranks: int
    is_stalled: bool
    has_straggler: bool

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "Brief":
        return cls(
            *Judged.of(diagnosis),
            diagnosis.step_seconds.mean,
            lost_seconds(diagnosis),
            diagnosis.ranks,
            diagnosis.stall is not None,
            bool(diagnosis.stragglers),
        )

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Brief":
        typed: dict[str, Any] = {
            "verdict": Verdict(saved["verdict"]),
            "cause": saved["cause"] and Cause(saved["cause"]),
            "confidence": Confidence(saved["confidence"]),
            "shares": Shares(**saved["shares"]),
        }
        return cls(**(saved | typed))


@dataclass(frozen=True)
class Entry:
    """With neither a brief nor a problem, the run has yet to be read."""

    run_id: str
    owner: str | None
    started: float
    kind: str  # Of its store.
    stamp: str = ""  # Of the run as it was read.
    summary: RunSummary | None = None
    brief: Brief | None = None
    problem: str | None = None
    members: tuple["Entry", ...] = ()  # Of a sweep: its experiments, the newest first.

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Entry":
        summary, brief = RunSummary(**saved["summary"]), Brief.from_json(saved["brief"])
        members = tuple(map(cls.from_json, saved["members"]))
        return replace(cls(**saved), summary=summary, brief=brief, members=members)

    @property
    def is_live(self) -> bool:
        return self.summary is not None and self.summary.state == "running"

    @property
    def is_pending(self) -> bool:
        return self.brief is None and self.problem is None
