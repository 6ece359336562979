"""Follows a run that has no steps over time: its hangs, and the changes of its bottleneck."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.attribution import counters
from telemetry.analysis.decide import NAMES, decide, leader
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.hangs import Hang, find_hangs
from telemetry.analysis.evidence.load_changes import steady_stretches
from telemetry.analysis.evidence.pauses import cut_node
from telemetry.analysis.findings import Advice, Attribution
from telemetry.models.counters import Span
from telemetry.models.diagnosis import Confidence, Shares, Stall, TimedSegment, Verdict, least_sure
from telemetry.models.run import Node
from telemetry.text.units import counted, duration, listed

Stretch = tuple[Span, Attribution]


@dataclass(frozen=True)
class Course:
    attribution: Attribution
    segments: tuple[TimedSegment, ...] = ()
    stall: Stall | None = None


def follow(evidence: Evidence) -> Course:
    """Attributes the time outside any hang, stretch by stretch where the bottleneck changes."""
    run = evidence.run
    whole, hangs = run.clock.span, find_hangs(run.nodes)
    final = next((hang for hang in hangs if hang.is_last), None)
    working = Span(whole.start, final.span.start) if final else whole
    stretches = _merged(run.nodes, steady_stretches(run.nodes, working), hangs)
    if stretches:
        found = _combined(stretches, whole.start)
    else:
        found = _divide(run.nodes, working, hangs) if hangs else counters.divide(run.nodes)
    found = counters.completed(found, evidence)
    segments = tuple(_segment(each, found.cap, whole.start) for each in stretches)
    found = _as_earlier(found) if final else found
    for hang in reversed(hangs):
        found = _with_hang(found, hang, whole.start)
    return Course(found, segments, _stall(final, whole.start) if final else None)


def after_steps(attribution: Attribution, evidence: Evidence) -> Course:
    """Adds a hang that began with the last step of a log, which cannot report one itself."""
    run = evidence.run
    final = next((hang for hang in find_hangs(run.nodes) if hang.is_last), None)
    if final is None or run.windows["end"].max() > final.span.start + final.span.seconds / 2:
        return Course(attribution)
    start = run.clock.span.start
    stall = replace(_stall(final, start), step=int(run.windows["step"].max()))
    has_outlasted = stall.seconds >= evidence.table.seconds.sum()
    found = replace(_with_hang(attribution, final, start), is_overruled=has_outlasted)
    return Course(found, stall=stall)


def _as_earlier(found: Attribution) -> Attribution:
    """Withholds the verdict on a span that ends in a hang, and says what it was before."""
    opening, before = list(found.opening), decide(found)
    if before.verdict in NAMES:
        cause = f" ({before.finding.cause})" if before.finding.cause else ""
        opening.insert(0, f"Until then, its limit was {NAMES[before.verdict]}{cause}.")
    return replace(found, findings={}, shares=Shares(), is_overruled=True, opening=opening)


def _stall(hang: Hang, start: float) -> Stall:
    node, gpu = hang.idle_gpus[0] if hang.idle_gpus else (None, None)
    return Stall(hang.span.seconds, None, None, node, None, gpu, hang.span.start - start)


def _divide(nodes: Sequence[Node], span: Span, hangs: Sequence[Hang]) -> Attribution:
    parts = [replace(node, span=span) for node in nodes]
    for hang in reversed(hangs):  # The later first, so that the earlier one's times still hold.
        parts = [cut_node(node, hang.span) for node in parts]
    return counters.divide(parts)


def _merged(nodes: Sequence[Node], spans: list[Span], hangs: Sequence[Hang]) -> list[Stretch]:
    """Returns the stretches that clearly differ in their verdicts. Alike neighbours are joined."""
    merged: list[tuple[Span, Verdict | None]] = []
    for span in spans if len(spans) > 1 else ():
        found = _divide(nodes, span, hangs)
        first = leader(found)
        is_clear = first in NAMES and found.shares.of(first) >= thresholds.MIN_SEGMENT_LEAD
        verdict = first if is_clear else None
        if merged and verdict == merged[-1][1]:
            merged[-1] = (Span(merged[-1][0].start, span.end), verdict)
        else:
            merged.append((span, verdict))
    if len({verdict for _, verdict in merged} - {None}) < 2:
        return []
    return [(span, _divide(nodes, span, hangs)) for span, _ in merged]


def _combined(stretches: list[Stretch], start: float) -> Attribution:
    """Weights the stretches' shares by time. Each resource has its longest stretch's finding."""
    weights = [span.seconds for span, _ in stretches]
    shares = np.average([astuple(found.shares) for _, found in stretches], 0, weights)
    parts = [
        f"{NAMES.get(leader(found), 'unclear')} {_when(span, start)}" for span, found in stretches
    ]
    findings = {}
    for span, found in sorted(stretches, key=lambda each: each[0].seconds):
        if (verdict := leader(found)) in NAMES:
            main, *rest = found.findings[verdict].evidence
            dated = f"{main.removesuffix('.')} ({_when(span, start)})."
            findings[verdict] = replace(found.findings[verdict], evidence=[dated, *rest])
    opening = f"The bottleneck changes: {listed(parts, 4)}. Together they give the verdict."
    return Attribution(Shares(*shares.tolist()), findings, is_estimated=True, opening=[opening])


def _segment(stretch: Stretch, cap: Confidence, start: float) -> TimedSegment:
    span, found = stretch
    decision = decide(replace(found, cap=cap))
    answer = decision.verdict, decision.finding.cause, decision.finding.confidence
    return TimedSegment(span.start - start, span.end - start, *answer, found.shares)


def _when(span: Span, start: float) -> str:
    began = duration(span.start - start) if span.start > start else "the start"
    return f"from {began} to {duration(span.end - start)}"


def _with_hang(found: Attribution, hang: Hang, start: float) -> Attribution:
    """Puts a hang's description and its advice before all others."""
    drawn = f" at {hang.watts:,.0f} W" if hang.watts else ""
    quiet = ", and the links and disks are quiet" * hang.is_traffic_known
    sentences = [
        f"The job hangs {_when(hang.span, start)}: {counted(hang.spinning_gpus, 'GPU')} read"
        f"{'s' * (hang.spinning_gpus == 1)} busy{drawn} with no real work, as in a collective that "
        f"does not end{quiet}."
    ]
    advice = (
        "Look for a link that is down, or for ranks that call different collectives: run with "
        "NCCL_DEBUG=INFO and TORCH_DISTRIBUTED_DEBUG=DETAIL."
    )
    if hang.idle_gpus:
        suspects = listed([f"GPU {index} on {node}" for node, index in hang.idle_gpus], 3)
        sentences.append(f"The others may be waiting for {suspects}, which fell to 0%.")
        node, index = hang.idle_gpus[0]
        advice = (
            f"See what the rank with GPU {index} waits for, with `py-spy dump` on {node}, and look "
            "for Xid errors in `dmesg` there."
        )
    if not hang.is_traffic_known:
        sentences.append("Not every link is measured, so a very slow exchange would look the same.")
    if not hang.is_last:
        sentences.append("It went on afterwards, and is judged without that time.")
    return replace(
        found,
        cap=least_sure(found.cap, Confidence.MEDIUM),
        opening=[" ".join(sentences), *found.opening],
        advice=[Advice(advice, is_urgent=True), *found.advice],
    )
