"""Attributes a step's time from profiler traces, which show what each device ran and when."""

from collections.abc import Iterator

import numpy as np

from telemetry.analysis import missing, thresholds
from telemetry.analysis.causes import traced_compute, traced_waits
from telemetry.analysis.causes.stragglers import find_stragglers
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.traced import TracedSteps
from telemetry.analysis.findings import Attribution, Gap
from telemetry.analysis.prediction.traced import fit_trace
from telemetry.models.diagnosis import Confidence, Verdict
from telemetry.models.traced import WHOLE_TRACE
from telemetry.text.units import counted


def attribute(evidence: Evidence) -> Attribution:
    table = evidence.table
    ranks = {rank.rank for rank in table.ranks}
    traced = TracedSteps.of(
        [each for each in evidence.run.traces if each.rank in ranks], table["step"][:, 0].tolist()
    )
    path = _critical_path(evidence, traced)
    shares = path.shares
    stragglers, uneven = find_stragglers(evidence, path)
    findings = {
        Verdict.COMPUTE: traced_compute.explain_compute(traced, path),
        Verdict.NETWORK: traced_waits.explain_exchange(traced, path),
        Verdict.IO: traced_waits.explain_input(traced, path),
    }
    return Attribution(
        shares,
        {key: each for key, each in findings.items() if shares.of(key) >= thresholds.WORTH_FIXING},
        critical_ranks=path.critical_ranks,
        advice=uneven.advice,
        context=uneven.evidence,
        stragglers=stragglers,
        fitted=fit_trace(evidence, traced, path, has_uneven_ranks=bool(uneven.evidence)),
    ).with_gaps(_gaps(evidence, traced, path))


def _critical_path(evidence: Evidence, traced: TracedSteps) -> CriticalPath:
    """Follows the rank that waited least in each step, and gives its peers its wait for them."""
    table = evidence.table
    waits = table["communication"]
    columns = np.argmin(waits - 1e-9 * table.durations, axis=1)  # If none waits, the slowest.
    is_critical = (columns[:, None] == np.arange(len(table.ranks))).astype(float)
    # Ranks start to profile at different moments, and the early ones' steps are longer by that.
    weights = is_critical * table.seconds.sum() / (table.durations * is_critical).sum() / len(table)
    parts = np.stack([table["compute"] + table["optimizer"], table["data"], table["other"]])
    on_path, waited = (parts * weights).sum(axis=1), (waits * weights).sum(axis=0)
    transfer = sum(waited[c] * traced.transfer_share(c) for c in np.unique(columns).tolist())
    for_peers = float(waited.sum() - transfer)
    # Its peers were late by what they did beyond it. Ranks that take turns did the same work.
    beyond = np.maximum(parts - (parts * is_critical).sum(axis=2, keepdims=True), 0.0).sum(axis=1)
    late = beyond if beyond.sum() >= for_peers * len(table) / 2 > 0 else parts.sum(axis=1)
    compute, loading, other = on_path + for_peers * late / (late.sum() or 1.0)
    is_python = other.sum() < thresholds.SUBSTANTIAL * table.step_seconds
    nothing = np.zeros(len(table.ranks))
    return CriticalPath(
        critical_ranks=tuple(table.ranks[column].rank for column in columns),
        waits=waits,
        seen_compute=compute,
        presumed_compute=other * is_python,
        loading=loading,
        lost_to_loaders=nothing,
        queued_behind_data=0.0,
        checkpoint=nothing,
        network=float(transfer),
        intra_node=float(transfer) * bool(traced.is_one_node and evidence.is_on_gpus),
        unexplained_wait=0.0,
        unexplained_idle=float(other.sum()) * (not is_python),
        rotating_straggler=0.0,
        pipeline_bubble=for_peers,
    )


def _deciding_step(evidence: Evidence, path: CriticalPath) -> int | None:
    """Returns the longest step, if another resource leads without it."""
    table = evidence.table
    parts, longest = table.timed_by_resource(path.critical_ranks), int(table.seconds.argmax())
    whole = parts.sum(axis=0)
    is_decisive = len(table) > 1 and (whole - parts[longest]).argmax() != whole.argmax()
    return int(table["step"][longest, 0]) if is_decisive else None


def _gaps(evidence: Evidence, traced: TracedSteps, path: CriticalPath) -> Iterator[Gap]:
    trace, steps = traced.ranks[path.busiest_column], len(traced.numbers)
    yield from missing.unread(evidence.run)
    if trace.steps_from == WHOLE_TRACE:
        yield Confidence.LOW, "Steps: call the profiler's `step()` after each, or trace several."
    elif steps < thresholds.STEPS_FOR_HIGH:
        yield (
            Confidence.LOW if steps < thresholds.STEPS_FOR_MEDIUM else Confidence.MEDIUM,
            f"More steps: {counted(steps, 'step')} cannot show what is typical. Profile "
            f"{thresholds.STEPS_FOR_HIGH + 1}, or put `telemetry run --` in front of the job.",
        )
    if (step := _deciding_step(evidence, path)) is not None:
        yield (
            Confidence.LOW,
            f"Whether step {step:,} is typical, as the verdict rests on it. It may hold an epoch's "
            "start, a checkpoint or an evaluation. A longer trace would tell.",
        )
    is_said = path.shares.network >= thresholds.WORTH_FIXING  # By the network's own finding.
    if trace.collectives and not traced.has_all_ranks and not is_said:
        yield (
            Confidence.MEDIUM,
            "How much of the time in collectives is transfer: without every rank, a wait for a "
            "slow peer cannot be told from that.",
        )
    if trace.may_hide_gpu:
        yield (
            Confidence.LOW,
            "The GPU, if the job uses one: the node has some, and the trace has only the host. "
            "Profile with `ProfilerActivity.CUDA`.",
        )
    if path.unexplained_idle:
        yield (
            Confidence.MEDIUM,
            f"What the job does for {path.shares.unexplained:.0%} of the step, outside PyTorch's "
            f"operators{traced_compute.where_idle(trace)}. `telemetry run` samples its stacks.",
        )
