"""The entries of the list of runs. They are small enough to be cached for every run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dashboards.failures import UNKNOWN_STATE
from telemetry.models.diagnosis import Cause, Confidence, Diagnosis, Shares, Verdict
from telemetry.models.run import RunSummary
from telemetry.sweeps.verdicts import Judged


def lost_seconds(diagnosis: Diagnosis) -> float | None:
    """Returns the time lost to the network, I/O, a straggler or a stall, or None if unknown."""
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
class ShortDiagnosis:
    """The part of a `Diagnosis` that the list shows."""

    verdict: Verdict
    cause: Cause | None
    confidence: Confidence
    shares: Shares
    seconds: float  # The time that the shares are fractions of.
    step_seconds: float | None
    lost_seconds: float | None
    ranks: int
    is_stalled: bool
    has_straggler: bool

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> ShortDiagnosis:
        return cls(
            *Judged.of(diagnosis),
            diagnosis.step_seconds.mean,
            lost_seconds(diagnosis),
            diagnosis.ranks,
            diagnosis.stall is not None,
            bool(diagnosis.stragglers),
        )


@dataclass(frozen=True)
class Entry:
    """One run or sweep in the list. Until it is read, it has no diagnosis and no problem."""

    run_id: str
    owner: str | None
    started: float
    kind: str  # The kind of store that holds it.
    stamp: str = ""  # Changes whenever the run's data does.
    summary: RunSummary | None = None
    diagnosis: ShortDiagnosis | None = None
    problem: str | None = None
    members: tuple[Entry, ...] = ()  # A sweep's experiments, newest first.

    @property
    def is_live(self) -> bool:
        return self.summary is not None and self.summary.state == "running"

    def out_of_date(self) -> Entry:
        """Returns the entry as it is shown while its store cannot say whether it still runs."""
        if not (self.summary and self.is_live):
            return self
        members = tuple(each.out_of_date() for each in self.members)
        return replace(self, summary=replace(self.summary, state=UNKNOWN_STATE), members=members)

    @property
    def is_pending(self) -> bool:
        return self.diagnosis is None and self.problem is None
