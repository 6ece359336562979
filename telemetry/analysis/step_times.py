"""The verdict for a run whose steps have times but no phases: counters must divide them."""

from dataclasses import replace

from telemetry.analysis import gaps, thresholds
from telemetry.analysis.counters_only import judge_counters
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.judgement import Judgement
from telemetry.analysis.model import StepModel
from telemetry.analysis.traffic import describe_traffic, relate_to_traffic
from telemetry.analysis.what_if import Basis
from telemetry.diagnosis import Cause, Confidence, Verdict, least_sure


def judge_step_times(evidence: Evidence) -> Judgement:
    table, run = evidence.table, evidence.run
    nodes = [replace(node, span=evidence.nodes[node.name].span) for node in run.nodes]
    verdict, shares, finding = judge_counters(nodes)
    network, step = relate_to_traffic(evidence), table.step_seconds
    found_gaps = [*gaps.store_gaps(run), *gaps.few_steps(table.step_count)]
    waited = None if verdict is Verdict.INCONCLUSIVE else shares.network * step
    finding = replace(
        finding,
        evidence=[*finding.evidence, *describe_traffic(network, waited)],
        missing=[gaps.NO_PHASES, *gaps.counters_lacking(run), *(text for _, text in found_gaps)],
        confidence=least_sure(finding.confidence, Confidence.MEDIUM, *(c for c, _ in found_gaps)),
    )
    if verdict is Verdict.INCONCLUSIVE:
        return Judgement(verdict, shares, finding, network=network)
    model = StepModel(
        shares.compute * step, loading=shares.io * step, other=shares.unexplained * step
    )
    exposed = shares.network * step
    basis = Basis(
        model.with_exchange(exposed, evidence.own_wire_seconds or exposed),
        table.step_count,
        max(table.noise, thresholds.NOTICEABLE),
        len(run.nodes),
        max(run.world_size, len(run.nodes)),
        link_rate=evidence.link_rate,
        reads_remotely=finding.cause is Cause.REMOTE_STORAGE,
    )
    return Judgement(verdict, shares, finding, network=network, basis=basis)
