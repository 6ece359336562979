"""Finds the steps at which a run's bottleneck changes."""

import itertools

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.attribution import phases
from telemetry.analysis.decide import NAMES, decide
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.steps import StepTable
from telemetry.analysis.findings import Attribution
from telemetry.analysis.prediction.model import FittedStep
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import Confidence, Segment, Verdict
from telemetry.text.units import duration, listed

MAX_BLOCKS = 200
MAX_STRETCHES = 12

FittedSegment = tuple[Segment, FittedStep | None]


def find_segments(evidence: Evidence, whole: Attribution) -> list[FittedSegment]:
    """Returns the stretches of steps that clearly differ in their verdicts, or none."""
    if not whole.critical_ranks or evidence.run.has_traced_steps:
        return []
    stretches = _stretches(evidence.table, evidence.table.timed_by_resource(whole.critical_ranks))
    merged: list[tuple[slice, Verdict | None]] = []
    for rows in stretches if len(stretches) > 1 else ():
        segment, _ = _segment(evidence, rows)
        verdict = None if segment.confidence is Confidence.LOW else segment.verdict
        if merged and (verdict is None or merged[-1][1] in (verdict, None)):
            merged[-1] = (slice(merged[-1][0].start, rows.stop), merged[-1][1] or verdict)
        else:
            merged.append((rows, verdict))
    return [_segment(evidence, rows) for rows, _ in merged] if len(merged) > 1 else []


def describe_segments(segments: list[FittedSegment]) -> str:
    parts = [
        f"{NAMES.get(each.verdict, 'unclear')} in steps {each.first_step:,} to {each.last_step:,} "
        f"({duration(each.step_seconds)} a step)"
        for each, _ in segments
    ]
    return f"The bottleneck changes: {listed(parts, 4)}. The verdict is for the whole run."


def _segment(evidence: Evidence, rows: slice) -> FittedSegment:
    table = evidence.table.rows(rows)
    attribution = phases.attribute(Evidence(evidence.run, table, evidence.samples))
    decision = decide(attribution)
    first, last = int(table["step"][0, 0] - table.steps[0]) + 1, int(table["step"][-1, 0])
    answer = decision.verdict, decision.finding.cause, decision.finding.confidence
    return Segment(first, last, *answer, table.step_seconds, attribution.shares), decision.fitted


def _stretches(table: StepTable, parts: Floats) -> list[slice]:
    """Returns the rows in which one of `parts` leads throughout. A rare event splits nothing."""
    # Loader workers deliver in turn, so a block spans a round of them.
    size = max(thresholds.BLOCK_STEPS, table["workers"].max(), table.step_count / MAX_BLOCKS)
    _, starts = np.unique((np.cumsum(table.steps) - table.steps) // size, return_index=True)
    leaders = np.add.reduceat(parts, starts).argmax(axis=1)
    shortest = max(thresholds.MIN_BLOCKS, len(starts) // (3 * MAX_STRETCHES))
    runs = [
        list(blocks) for _, blocks in itertools.groupby(range(len(starts)), leaders.__getitem__)
    ]
    shares = np.add.reduceat(table.seconds, starts) / table.seconds.sum()
    lasting = [
        blocks
        for blocks in runs
        if len(blocks) >= shortest
        or (len(blocks) >= thresholds.MIN_BLOCKS and shares[blocks].sum() > thresholds.SUBSTANTIAL)
    ]
    cuts = [0]
    for before, after in itertools.pairwise(lasting):
        old, new = leaders[before[0]], leaders[after[0]]
        if old != new:
            first, last = starts[before[-1]], starts[after[1]]
            lead = np.sign(parts[first:last, old] - parts[first:last, new])
            cuts.append(int(first + np.cumsum(lead).argmax()) + 1)
    if len(cuts) > MAX_STRETCHES:
        return [slice(None)]  # A regular alternation is the run's nature, and no change in it.
    return [slice(*pair) for pair in itertools.pairwise([*cuts, len(table)])]
