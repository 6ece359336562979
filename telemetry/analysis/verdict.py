"""Chooses the depth of evidence, and puts the findings together into one diagnosis."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from telemetry.analysis import gaps, thresholds
from telemetry.analysis.counters_only import judge_counters
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.judgement import NAMES, Judgement, judge_phases
from telemetry.analysis.nodes import NodeView
from telemetry.analysis.segments import stretches
from telemetry.analysis.stalls import describe_stall, find_stall
from telemetry.analysis.stated import believed
from telemetry.analysis.step_times import judge_step_times
from telemetry.analysis.steps import StepTable, first_steady_row
from telemetry.analysis.what_if import Basis, predict, suggest, with_all_together
from telemetry.models.changes import Scenario
from telemetry.models.diagnosis import (
    Confidence,
    Diagnosis,
    Network,
    OutsideSteps,
    Segment,
    Shares,
    Stall,
    Steps,
    StepSeconds,
    Verdict,
    least_sure,
)
from telemetry.models.run import Run
from telemetry.text.units import duration, listed


def diagnose(run: Run, what_if: Sequence[Scenario] = ()) -> Diagnosis:
    """With no changes asked about, it predicts those that are most worth making."""
    run, doubts = believed(run)
    table = StepTable.of(run)
    if len(table):
        diagnosis, bases = _of_steps(run, table)
    else:
        diagnosis, bases = _of_counters(run, _without_verdict(run), gaps.without_steps(run)), []
    if len(table) and (stall := find_stall(run, table)):
        diagnosis = _stalled(diagnosis, stall, float(table.seconds[1:].sum()))
    diagnosis = replace(diagnosis, evidence=(*doubts, *diagnosis.evidence))
    if what_if:
        step = diagnosis.step_seconds.mean
        predictions = (predict(bases, changes, step) for changes in with_all_together(what_if))
        return replace(diagnosis, what_if=tuple(predictions))
    return diagnosis


def _of_counters(run: Run, diagnosis: Diagnosis, lacking: Iterable[str]) -> Diagnosis:
    verdict, shares, finding = judge_counters(run.nodes)
    # Idle CPUs say nothing of a job that is known to be on GPUs which give no figures.
    is_on_gpus = any(rank.device == "cuda" for rank in run.ranks)
    is_doubtful = is_on_gpus and all(node.gpu_utilization is None for node in diagnosis.nodes)
    is_doubtful |= any(gaps.store_gaps(run))
    finding = replace(
        finding,
        missing=[*lacking, *diagnosis.missing],
        confidence=Confidence.LOW if is_doubtful else finding.confidence,
    )
    return _with(diagnosis, Judgement(verdict, shares, finding))


def _of_steps(run: Run, table: StepTable) -> tuple[Diagnosis, list[Basis]]:
    start = first_steady_row(table)
    steady = table.rows(slice(start, None))
    diagnosis = replace(_without_verdict(run), outside_steps=_outside_steps(run, table, start))
    if len(steady):
        diagnosis = replace(diagnosis, step_seconds=steady.statistics(run.step_percentiles))
    if steady.step_count < thresholds.FEWEST_STEPS or not steady.step_seconds:
        return _of_counters(run, diagnosis, [gaps.too_few_steps(steady.step_count)]), []

    evidence = Evidence(run, steady)
    parts = _segments(evidence) if run.has_phases else []
    whole = judge_phases(evidence, not parts) if run.has_phases else judge_step_times(evidence)
    if whole.verdict is Verdict.INCONCLUSIVE and steady.step_count < thresholds.STEPS_FOR_MEDIUM:
        return _of_counters(run, diagnosis, [gaps.too_few_steps(steady.step_count)]), []
    summaries = {name: view.summary() for name, view in evidence.nodes.items()}
    nodes = tuple(summaries.get(node.name, node) for node in diagnosis.nodes)
    diagnosis = replace(_with(diagnosis, whole), nodes=nodes)
    if parts:
        diagnosis = _with_segments(diagnosis, parts)
    found = [each.basis for _, each in parts] or [whole.basis]
    bases = [basis for basis in found if basis] if all(found) else []
    if bases:
        suggestions = suggest(bases, steady.step_seconds, whole.has_uneven_ranks)
        diagnosis = replace(diagnosis, what_if=tuple(suggestions))
    return diagnosis, bases


def _segments(evidence: Evidence) -> list[tuple[StepTable, Judgement]]:
    """Empty unless at least two stretches clearly differ in their verdicts."""

    def judged(rows: slice) -> tuple[StepTable, Judgement]:
        table = evidence.table.rows(rows)
        return table, judge_phases(Evidence(evidence.run, table))

    found = stretches(evidence.table)
    if len(found) < 2:
        return []
    merged: list[tuple[slice, Verdict | None]] = []
    for rows in found:
        judgement = judged(rows)[1]
        is_clear = judgement.finding.confidence is not Confidence.LOW
        verdict = judgement.verdict if is_clear else None
        if merged and (verdict is None or merged[-1][1] in (verdict, None)):
            merged[-1] = (slice(merged[-1][0].start, rows.stop), merged[-1][1] or verdict)
        else:
            merged.append((rows, verdict))
    return [judged(rows) for rows, _ in merged] if len(merged) > 1 else []


def _with_segments(diagnosis: Diagnosis, parts: list[tuple[StepTable, Judgement]]) -> Diagnosis:
    segments = tuple(
        Segment(
            first_step=int(table["step"][0, 0] - table.steps[0]) + 1,
            last_step=int(table["step"][-1, 0]),
            verdict=each.verdict,
            cause=each.finding.cause,
            confidence=each.finding.confidence,
            step_seconds=table.step_seconds,
            shares=each.shares,
        )
        for table, each in parts
    )
    story = [
        f"{NAMES.get(each.verdict, 'unclear')} in steps {each.first_step:,} to {each.last_step:,} "
        f"({duration(each.step_seconds)} a step)"
        for each in segments
    ]
    sentence = f"The bottleneck changes: {listed(story, 4)}. The verdict is for the whole run."
    return replace(diagnosis, segments=segments, evidence=(sentence, *diagnosis.evidence))


def _stalled(diagnosis: Diagnosis, stall: Stall, stepping_seconds: float) -> Diagnosis:
    """The steps before a stall keep their verdict, unless the stall has outlasted them."""
    sentence, advice = describe_stall(stall)
    diagnosis = replace(
        diagnosis,
        stall=stall,
        confidence=least_sure(diagnosis.confidence, Confidence.MEDIUM),
        evidence=(sentence, *diagnosis.evidence),
        advice=(advice, *diagnosis.advice),
    )
    if stall.seconds < stepping_seconds:
        return diagnosis
    return replace(
        diagnosis,
        verdict=Verdict.INCONCLUSIVE,
        cause=None,
        confidence=Confidence.LOW,
        advice=(advice,),
        what_if=(),
    )


def _with(diagnosis: Diagnosis, judgement: Judgement) -> Diagnosis:
    finding = judgement.finding
    return replace(
        diagnosis,
        verdict=judgement.verdict,
        cause=finding.cause,
        confidence=finding.confidence,
        shares=judgement.shares,
        exposed_shares=judgement.exposed_shares or judgement.shares,
        stragglers=judgement.stragglers,
        network=judgement.network,
        evidence=tuple(finding.evidence),
        advice=tuple(finding.advice),
        missing=tuple(finding.missing),
    )


def _without_verdict(run: Run) -> Diagnosis:
    steps = Steps(0 if run.is_wrapped else None)
    if not run.windows.empty:
        first = int((run.windows["step"] - run.windows["steps"]).min()) + 1
        last = int(run.windows["step"].max())
        steps = Steps(last - first + 1, first, last)
    return Diagnosis(
        run_id=run.run_id,
        verdict=Verdict.INCONCLUSIVE,
        cause=None,
        confidence=Confidence.LOW,
        attempt=run.attempt,
        attempts=run.attempts,
        ranks=len(run.ranks),
        seconds=max((node.span.seconds for node in run.nodes), default=0.0),
        coverage=run.coverage,
        steps=steps,
        step_seconds=StepSeconds(),
        outside_steps=OutsideSteps(),
        shares=Shares(),
        stragglers=(),
        network=Network(),
        nodes=tuple(NodeView(n.name, n.counters, n.span, 1).summary() for n in run.nodes),
        evidence=(),
        advice=(),
        missing=tuple(text for _, text in gaps.store_gaps(run)),
    )


def _outside_steps(run: Run, table: StepTable, start: int) -> OutsideSteps:
    node = next((node for node in run.nodes if node.name in table.columns_on), run.nodes[0])
    warmup = table.rows(slice(1, start))
    return OutsideSteps(
        startup_seconds=max(table.edges(node.name)[1] - node.span.start, 0.0) if start else None,
        warmup_steps=warmup.step_count,
        warmup_seconds=float(warmup.seconds.sum()),
        evaluation_seconds=float(table["evaluation"].max(axis=1).sum()),
    )
