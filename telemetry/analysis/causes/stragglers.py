"""Ranks that keep the others waiting."""

from dataclasses import replace

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.activities import Activity
from telemetry.analysis.evidence.steps import StepTable
from telemetry.analysis.findings import Advice, Finding
from telemetry.analysis.hotspots import distinctive
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import Straggler
from telemetry.text.units import duration, listed

WHERE = {"data": "waiting for data", "compute": "compute", "other": "time between steps"}


def _roles(table: StepTable) -> Floats:
    """Returns a number for each rank, the same for ranks that do the same work."""
    traits = (
        table.per_step("batches") > 0,
        np.round(np.log2(table.per_step("collectives") + 1)),
        table["gradient_bytes"].max(axis=0),
    )
    return np.unique(np.stack(traits, axis=1), axis=0, return_inverse=True)[1].ravel().astype(float)


def _lag(seconds: Floats, roles: Floats) -> Floats:
    """Returns how far each rank is behind the median of its role. Of two, that is the quicker."""
    lag = np.zeros_like(seconds)
    for role in np.unique(roles):
        peers = seconds[:, roles == role]
        lag[:, roles == role] = peers - np.quantile(peers, 0.5, 1, method="lower", keepdims=True)
    return lag


def find_stragglers(
    evidence: Evidence, path: CriticalPath, has_uneven_stages: bool = False
) -> tuple[tuple[Straggler, ...], Finding]:
    """Returns the ranks that are steadily slow, and what to say of them or of uneven ranks."""
    table = evidence.table
    # One rank often saves and evaluates for all, which is no fault of its own.
    own = table.durations - path.waits - table["checkpoint"] - table["evaluation"]
    if table.are_all_loaders_behind:
        own = own - table["data"]
    roles = _roles(table)
    lag, least = _lag(own, roles), thresholds.STRAGGLER_LAG * table.step_seconds
    mean_lag = lag.sum(axis=0) / table.step_count
    # A window's sum hides whether a rank was late in all of its steps, and its floors do not.
    steadily = _lag(table["compute_floor"] + table["data_floor"], roles)
    is_late = np.where(np.isfinite(steadily) & ~table["workers"].astype(bool), steadily, lag)
    late = (is_late / table.steps[:, None] > least / 3).T @ table.steps / table.step_count
    # Tasks that never wait, as in a sweep under one srun, hold nobody up.
    is_awaited = (mean_lag >= least) & bool(path.waits.any())
    columns = np.flatnonzero(is_awaited & (late >= thresholds.STRAGGLER_CONSTANCY))
    columns = columns[np.argsort(-mean_lag[columns])]
    stragglers = tuple(
        Straggler(table.ranks[c].rank, table.ranks[c].node, float(mean_lag[c])) for c in columns
    )
    if stragglers and not has_uneven_stages:
        worst = stragglers[0]
        phase = max(WHERE, key=lambda name: _lag(table[name], roles)[:, columns[0]].sum())
        is_blocked = evidence.moved.blocked[columns[0]] > worst.seconds_per_step / 2
        where = "a call that blocks" if is_blocked else WHERE[phase]
        others = listed([f"rank {other.rank}" for other in stragglers[1:]])
        sentence = (
            f"Rank {worst.rank} on {worst.node} is {duration(worst.seconds_per_step)} a step "
            f"slower than the rest, mostly in {where}, and they wait for it."
            + (f" Also slow: {others}." if others else "")
        )
        return stragglers, _with_own_code(evidence, worst, sentence)
    if path.pipeline_bubble >= least:
        sentence = (
            f"Ranks work in turn, as in a pipeline: for {duration(path.pipeline_bubble)} a step "
            "even the busiest waits for another's work, while the link is idle."
        )
        saves = path.pipeline_bubble / 2 / table.step_seconds
        advice = Advice(
            "Keep all ranks busy at once: use twice as many micro-batches.",
            saves=saves,
            assumes="each takes half as long",
        )
        return stragglers, Finding(None, [sentence], [advice])
    rotating = float(lag.max(axis=1).sum()) / table.step_count + 2 * path.rotating_straggler
    if rotating < 1.5 * least or not path.waits.any() or has_uneven_stages:
        return stragglers, Finding(None)
    sentence = (
        f"Ranks take turns to be slow: the slowest of each step costs the rest "
        f"{duration(rotating)}. No one rank is to blame, and that wait is not the network's."
    )
    text = "Even out the work in each step: batch by length or size, and align pauses such as GC."
    return (), Finding(None, [sentence], [Advice(text, "stragglers=none")])


def _with_own_code(evidence: Evidence, slow: Straggler, sentence: str) -> Finding:
    """Says what a straggler does that the others do not, if its stacks and theirs were sampled."""
    sampled = [each for each in evidence.profiles if each and not each.is_borrowed]
    own = next((each for each in sampled if each.rank == slow.rank), None)
    other = next((each for each in reversed(sampled) if each is not own), None)
    look = (
        f"Look at rank {slow.rank} on {slow.node} first: its share of the data, its "
        "clocks, and what else runs there. If it stays slow, swap the node."
    )
    usual = Finding(None, [sentence], [Advice(look, "stragglers=none")])
    if own is None or other is None:
        lack = f"What rank {slow.rank} does that the others do not: too few stacks were sampled."
        return replace(usual, missing=[lack] * bool(sampled))
    own_costs, other_costs = (each.with_producers(each.costs) for each in (own, other))
    found = distinctive(own_costs, other_costs, evidence.samples.traits.loops)
    if found is None or found[1] < slow.seconds_per_step / 2:
        return usual
    spot, more = found
    sentence += f" It spends {duration(more)} more than rank {other.rank} in {spot.description}."
    if spot.activity in (Activity.BLOCKED, Activity.LOGGING):
        return Finding(None, [sentence])  # The call has advice of its own.
    if more < spot.seconds * thresholds.MIN_OWN_CODE_SHARE:  # The same code, only slower.
        return replace(usual, evidence=[sentence])
    advice = f"Share the work of {spot.name} among the ranks, or move it out of the step."
    return Finding(None, [sentence], [Advice(advice, "stragglers=none")])
