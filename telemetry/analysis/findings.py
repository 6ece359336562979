"""The records that the stages of the analysis pass on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from telemetry.analysis.prediction.model import FittedStep
from telemetry.models.diagnosis import (
    Cause,
    Confidence,
    FunctionTime,
    LinkCeiling,
    Measurement,
    Network,
    NodeSummary,
    Shares,
    Straggler,
    Verdict,
    least_sure,
)

Gap = tuple[Confidence, str]  # The most confidence that a lack allows, and what would fill it.


class Advice(NamedTuple):
    """One thing to do. Its gain is that of `change`, or follows from `saves`, or is `speedup`."""

    text: str
    change: str | None = None  # As `--what-if` takes it.
    fix: str | None = None  # A name for the kind of change, if it is a definite one.
    line: str | None = None  # To paste.
    saves: float | None = None  # A share of the step.
    speedup: float | None = None
    assumes: str | None = None  # What the gain rests on, if the advice does not ensure it.
    relieves_loader: bool = False  # Otherwise a loader in the background limits what it saves.
    is_urgent: bool = False


@dataclass(frozen=True)
class Finding:
    """What one rule says about one resource. The first sentence of each list is the main one."""

    cause: Cause | None
    evidence: Sequence[str] = ()
    advice: Sequence[Advice] = ()
    missing: Sequence[str] = ()
    confidence: Confidence = Confidence.HIGH
    ceiling: LinkCeiling | None = None  # If its sentences give one.


@dataclass(frozen=True)
class Attribution:
    """How one kind of evidence divides the time. `decide` turns it into a verdict."""

    shares: Shares = field(default_factory=Shares)
    # What to say if a verdict is chosen. A resource that has no finding cannot be chosen.
    findings: Mapping[Verdict, Finding] = field(default_factory=dict)
    cap: Confidence = Confidence.HIGH
    critical_ranks: tuple[int, ...] = ()  # By window: the rank that the others waited for.
    is_estimated: bool = False  # The shares come from counters or arithmetic, and not from timing.
    is_overruled: bool = False  # Something outside the steps, such as a stall, matters more.
    # Twice the share of the step that doubling each resource's speed saves, where that is known.
    gains: Mapping[Verdict, float] = field(default_factory=dict)
    background: Verdict | None = None  # Its work spans the step, so other shares are no rivals.
    # Sentences that hold whatever the verdict: those before the finding's, then those after.
    opening: Sequence[str] = ()
    advice: Sequence[Advice] = ()
    context: Sequence[str] = ()
    missing: Sequence[str] = ()
    # Passed on to the diagnosis and the predictions.
    exposed_shares: Shares | None = None
    stragglers: tuple[Straggler, ...] = ()
    network: Network = field(default_factory=Network)
    nodes: tuple[NodeSummary, ...] = ()
    fitted: FittedStep | None = None
    functions: tuple[FunctionTime, ...] = ()
    measurements: tuple[Measurement, ...] = ()

    @property
    def link_ceiling(self) -> LinkCeiling | None:
        return next((each.ceiling for each in self.findings.values() if each.ceiling), None)

    def with_gaps(self, gaps: Iterable[Gap]) -> "Attribution":
        """Adds what was not measured, and caps the confidence by it."""
        gaps = list(gaps)
        cap = least_sure(self.cap, *(cap for cap, _ in gaps))
        return replace(self, cap=cap, missing=[*self.missing, *(text for _, text in gaps)])
