"""The pipeline from a run's evidence to its diagnosis. docs/method.md walks through it."""

from collections.abc import Sequence
from dataclasses import replace

from telemetry.analysis import missing, over_time, thresholds
from telemetry.analysis.allocation import describe_allocation, with_allocation
from telemetry.analysis.attribution import counters, logs, phases, traces
from telemetry.analysis.decide import decide, leader
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.pauses import find_interruptions, profiled_rows, without_pauses
from telemetry.analysis.evidence.samples import JobSamples
from telemetry.analysis.evidence.steps import StepTable
from telemetry.analysis.evidence.validation import validate
from telemetry.analysis.failures import find_failure, with_failure
from telemetry.analysis.findings import Attribution
from telemetry.analysis.hardware import with_hardware_faults
from telemetry.analysis.overview import describe_run
from telemetry.analysis.prediction.outside_steps import SUGGESTED
from telemetry.analysis.prediction.what_if import predict_each, suggest
from telemetry.analysis.segments import describe_segments, find_segments
from telemetry.analysis.stalls import find_stall, with_stall
from telemetry.analysis.throughput import measure_throughput
from telemetry.analysis.tips import Gains, foreign_lines, rank_tips
from telemetry.analysis.trace_details import describe_traces
from telemetry.analysis.wall_clock import (
    costs_outside_steps,
    divide_wall_clock,
    ordered_findings,
    with_largest_loss,
)
from telemetry.models.changes import Scenario, scenario
from telemetry.models.diagnosis import Diagnosis, Verdict, least_sure
from telemetry.models.run import Run


def diagnose(run: Run, what_if: Sequence[Scenario] = ()) -> Diagnosis:
    """Diagnoses a run. With no `what_if`, it predicts the changes that are most worth making."""
    # 1. Check the evidence, line the ranks up by step, and cut out pauses.
    checked = validate(run)
    run = checked.run
    table, samples = StepTable.of(run), JobSamples(run)
    pauses, profiled = find_interruptions(run, table.steady, samples)
    unpaused, steady = without_pauses(run, table.steady, [*pauses, *profiled])
    evidence = Evidence(unpaused, steady, samples if unpaused is run else JobSamples(unpaused))

    # 2. Divide the time among the resources, and find a candidate cause for each.
    course = _follow(evidence)
    attribution = course.attribution
    if segments := find_segments(evidence, attribution):
        attribution = phases.attribute(evidence, has_segments=True)
        attribution = replace(attribution, opening=[describe_segments(segments)])
    if profiled_rows(run, table.steady) and not profiled:
        attribution = attribution.with_gaps([missing.ONLY_PROFILED_STEPS])
    stall, failure = find_stall(run, table), find_failure(run)
    attribution = with_stall(with_failure(attribution, failure, run), stall, run, table, samples)
    stall, allocation = stall or course.stall, describe_allocation(run)
    attribution = with_allocation(attribution, run, allocation)
    attribution, hardware_faults = with_hardware_faults(attribution, run, stall)

    # 3. Choose the verdict and its confidence.
    decision = decide(replace(attribution, cap=least_sure(attribution.cap, checked.cap)))

    # 4. Divide the whole run's time, and find what is lost outside the steps.
    overview = describe_run(run, table, steady, attribution.nodes)
    clock, losses = divide_wall_clock(run, overview, table, steady, pauses, stall), []
    if clock:
        clock = clock if stall else with_largest_loss(clock, attribution.shares, run)
        losses = list(costs_outside_steps(run, clock, table, pauses, samples))

    # 5. Predict, from the model of each segment or of the whole run.
    models, step = [fitted for _, fitted in segments] or [decision.fitted], overview.step_seconds
    predictions = predict_each(models, what_if, step.mean, clock)
    if not what_if and not attribution.is_overruled:
        outside = [scenario(SUGGESTED[clock.largest_loss])] if clock and clock.largest_loss else []
        predictions = (
            *predict_each(models, outside, step.mean, clock),
            *suggest(models, step.mean),
        )
    advice = [*(each for loss in losses for each in loss.advice), *decision.finding.advice]
    tips = rank_tips(
        advice, Gains.of(models, attribution.fitted, step.mean, clock), foreign_lines(run)
    )

    return replace(
        overview,
        verdict=decision.verdict,
        cause=decision.finding.cause,
        confidence=decision.finding.confidence,
        evidence=(*checked.rejected_facts, *decision.finding.evidence),
        advice=tuple(tip.sentence for tip in tips),
        missing=(
            *missing.unseen_by_watch(run),
            *decision.finding.missing,
            *missing.unsampled_stacks(run),
            *checked.remarks,
        ),
        shares=attribution.shares,
        exposed_shares=attribution.exposed_shares or attribution.shares,
        critical_ranks=attribution.critical_ranks,
        stragglers=attribution.stragglers,
        network=attribution.network,
        link_ceiling=attribution.link_ceiling,
        segments=tuple(segment for segment, _ in segments),
        timed_segments=course.segments,
        stall=stall,
        failure=failure,
        hardware_faults=hardware_faults,
        what_if=predictions,
        functions=attribution.functions,
        findings=ordered_findings(attribution.measurements, losses, overview.steps.count),
        tips=tips,
        wall_clock=clock,
        throughput=measure_throughput(run, clock, overview.steps.count),
        trace=describe_traces(run),
        allocation=allocation,
        dropped=checked.dropped,
    )


def _follow(evidence: Evidence) -> over_time.Course:
    """Attributes the time. Where no probe would report a hang, it looks for one in the counters."""
    if evidence.run.windows.empty:
        return over_time.follow(evidence)
    found = _attribute(evidence)
    return (
        over_time.Course(found)
        if evidence.run.has_phases
        else over_time.after_steps(found, evidence)
    )


def _attribute(evidence: Evidence) -> Attribution:
    """Attributes the time by the deepest evidence that the run has enough of."""
    table = evidence.table
    if evidence.run.has_traced_steps and len(table):
        return traces.attribute(evidence)
    if table.step_count >= thresholds.MIN_STEPS and table.step_seconds:
        found = phases.attribute(evidence) if evidence.run.has_phases else logs.attribute(evidence)
        is_open = leader(found) is Verdict.INCONCLUSIVE
        if not is_open or table.step_count >= thresholds.STEPS_FOR_MEDIUM:
            return found
    return counters.attribute(evidence)
