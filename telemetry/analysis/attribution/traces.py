"""Attributes a step's time from profiler traces, which show what each device ran and when."""

from collections.abc import Iterator
from dataclasses import replace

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
    stragglers, uneven = find_stragglers(evidence, replace(path, pipeline_bubble=0.0))
    in_turn = traced_waits.explain_turns(traced, path)
    findings = {
        Verdict.COMPUTE: traced_compute.explain_compute(traced, path),
        Verdict.NETWORK: traced_waits.explain_exchange(traced, path),
        Verdict.IO: traced_waits.explain_input(traced, path),
    }
    return Attribution(
        shares,
        {key: each for key, each in findings.items() if shares.of(key) >= thresholds.WORTH_FIXING},
        critical_ranks=path.critical_ranks,
        advice=[*uneven.advice, *in_turn.advice],
        context=[*uneven.evidence, *in_turn.evidence],
        stragglers=stragglers,
        fitted=fit_trace(evidence, traced, path, has_uneven_ranks=bool(uneven.evidence)),
    ).with_gaps(_gaps(evidence, traced, path))


def _critical_path(evidence: Evidence, traced: TracedSteps) -> CriticalPath:
    """Follows the rank that waited least for its peers in each step, and gives them that wait."""
    table = evidence.table
    waits = table["communication"]
    transfers = waits * [traced.transfer_share(column) for column in range(len(table.ranks))]
    least = waits - transfers if traced.has_all_ranks else waits
    columns = np.argmin(least - 1e-9 * table.durations, axis=1)  # If none waits, the slowest.
    is_critical = (columns[:, None] == np.arange(len(table.ranks))).astype(float)
    # Ranks start to profile at different moments, and the early ones' steps are longer by that.
    weights = is_critical * table.seconds.sum() / (table.durations * is_critical).sum() / len(table)
    parts = np.stack([table["compute"] + table["optimizer"], table["data"], table["other"]])
    on_path, waited = (parts * weights).sum(axis=1), float((waits * weights).sum())
    # It cannot have waited for more work than its peers did.
    peers_work = float((parts * (1 - is_critical)).sum()) / len(table)
    for_peers = min(waited - float((transfers * weights).sum()), peers_work)
    transfer = waited - for_peers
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
        network=transfer,
        intra_node=transfer * bool(traced.is_one_node and evidence.is_on_gpus),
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
    for_peers = path.pipeline_bubble
    if (
        for_peers >= thresholds.WORTH_FIXING * evidence.table.step_seconds
        and not traced.pairs_calls
    ):
        may_be_network = path.network + for_peers > max(path.compute - for_peers, path.io)
        yield (
            Confidence.LOW if may_be_network else Confidence.MEDIUM,
            "Which rank each wait was for, as the traces do not say. One link or group that is "
            "slower than the rest would look the same: `telemetry run` measures each link.",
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
