"""Puts the rules' findings together into one diagnosis."""

from dataclasses import asdict, replace

from telemetry.analysis import gaps, thresholds
from telemetry.analysis.compute import explain_compute
from telemetry.analysis.counters_only import judge_counters
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.network import explain_network
from telemetry.analysis.nodes import NodeView
from telemetry.analysis.path import critical_path
from telemetry.analysis.steps import StepTable, first_steady_row
from telemetry.analysis.storage import explain_io
from telemetry.analysis.stragglers import find_stragglers
from telemetry.analysis.traffic import describe_traffic, relate_to_traffic
from telemetry.diagnosis import (
    Confidence,
    Diagnosis,
    Network,
    OutsideSteps,
    Shares,
    Steps,
    StepSeconds,
    Verdict,
)
from telemetry.run import Run

RULES = {Verdict.COMPUTE: explain_compute, Verdict.NETWORK: explain_network, Verdict.IO: explain_io}
NAMES = {Verdict.COMPUTE: "compute", Verdict.NETWORK: "the network", Verdict.IO: "I/O"}


def diagnose(run: Run) -> Diagnosis:
    diagnosis = _without_verdict(run)
    table = StepTable.of(run)
    if not len(table):
        return _from_counters(diagnosis, run)
    start = first_steady_row(table)
    steady = table.rows(slice(start, None))
    diagnosis = replace(diagnosis, outside_steps=_outside_steps(run, table, start))
    if len(steady):
        diagnosis = replace(diagnosis, step_seconds=steady.statistics(run.step_percentiles))
    if steady.step_count < thresholds.FEWEST_STEPS or not steady.step_seconds:
        too_few = gaps.too_few_steps(steady.step_count)
        return replace(diagnosis, missing=(too_few, *diagnosis.missing))
    return _with_verdict(diagnosis, Evidence(run, steady))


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


def _from_counters(diagnosis: Diagnosis, run: Run) -> Diagnosis:
    verdict, shares, finding = judge_counters(run)
    return replace(
        diagnosis,
        verdict=verdict,
        cause=finding.cause,
        confidence=Confidence.LOW if run.warnings else finding.confidence,
        shares=shares,
        evidence=tuple(finding.evidence),
        advice=tuple(finding.advice),
        missing=(*gaps.without_steps(run), *diagnosis.missing),
    )


def _outside_steps(run: Run, table: StepTable, start: int) -> OutsideSteps:
    node = next(node for node in run.nodes if node.name in table.columns_on)
    warmup = table.rows(slice(1, start))
    return OutsideSteps(
        startup_seconds=max(table.edges(node.name)[1] - node.span.start, 0.0) if start else None,
        warmup_steps=warmup.step_count,
        warmup_seconds=float(warmup.seconds.sum()),
        evaluation_seconds=float(table["evaluation"].max(axis=1).sum()),
    )


def _with_verdict(diagnosis: Diagnosis, evidence: Evidence) -> Diagnosis:
    path = critical_path(evidence)
    shares = path.shares()
    share_of = asdict(shares)
    first, second, _ = sorted(RULES, key=share_of.__getitem__, reverse=True)
    stragglers, ranks = find_stragglers(evidence, path)
    network = relate_to_traffic(evidence)
    found_gaps = list(gaps.gaps(evidence, path))
    diagnosis = replace(
        diagnosis,
        shares=shares,
        stragglers=stragglers,
        network=network,
        nodes=tuple(
            evidence.nodes[node.name].summary() if node.name in evidence.nodes else node
            for node in diagnosis.nodes
        ),
        evidence=(*ranks.evidence, *describe_traffic(network, path)),
        advice=tuple(ranks.advice),
        missing=tuple(text for _, text in found_gaps),
    )
    if shares.unexplained >= share_of[first]:
        return diagnosis

    finding = RULES[first](evidence, path)
    sentences, advice = list(finding.evidence), list(finding.advice)
    lead = share_of[first] - max(share_of[second], shares.unexplained)
    if share_of[second] >= thresholds.WORTH_FIXING:
        beside = RULES[second](evidence, path)
        opening = "A close second is" if lead < thresholds.CLOSE_CALL else "Second is"
        sentences.append(f"{opening} {NAMES[second]}. {beside.evidence[0]}")
        advice.append(beside.advice[0])
    caps = [finding.confidence, _confidence_in(lead), *(cap for cap, _ in found_gaps)]
    return replace(
        diagnosis,
        verdict=first,
        cause=finding.cause,
        confidence=min(caps, key=list(Confidence).index),
        evidence=(*sentences, *diagnosis.evidence),
        advice=(*diagnosis.advice, *advice),
        missing=(*finding.missing, *diagnosis.missing),
    )


def _confidence_in(lead: float) -> Confidence:
    if lead >= thresholds.CLEAR_LEAD:
        return Confidence.HIGH
    return Confidence.MEDIUM if lead >= thresholds.CLOSE_CALL else Confidence.LOW
