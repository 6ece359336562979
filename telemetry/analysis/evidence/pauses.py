"""Finds one or two long waits that do not recur, and cuts them out of the run.

What remains is judged as if they had never been. A wait that recurs stays, as a cost of the steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from collectors.metrics import METRICS
from collectors.probe.records import PHASES
from collectors.run_metrics import FLOORS
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.activities import is_at_prompt
from telemetry.analysis.evidence.samples import JobSamples, seconds_in
from telemetry.analysis.evidence.steps import StepTable
from telemetry.models.counters import Counters, Floats, Span, Trace
from telemetry.models.diagnosis import Pause
from telemetry.models.run import Node, Run
from telemetry.models.stacks import SampledStack

PAUSABLE = [phase for phase in PHASES if phase not in ("checkpoint", "evaluation")]
SECONDS_COLUMNS = (
    *PAUSABLE,
    "data_cpu",
    "compute_cpu",
    "other_cpu",
    "starved",
    "local_wait",
    *FLOORS,
)


@dataclass(frozen=True)
class FoundPause:
    pause: Pause
    rows: list[int]  # Of the steady table. Peers may wait for a rank only in their next step.
    spans: list[Span]  # By rank's column: the time to cut out, by its node's clock.
    is_profiling: bool = False


def find_interruptions(
    run: Run, table: StepTable, samples: JobSamples
) -> tuple[list[FoundPause], list[FoundPause]]:
    """Returns the pauses, and the steps that a profiler slowed down. Both are to be cut out."""
    if run.has_traced_steps:
        return [], []
    rows = profiled_rows(run, table)
    may_cut = rows and len(table) - len(rows) >= thresholds.STEPS_FOR_MEDIUM  # Enough remain.
    return find_pauses(table, samples, rows), [_describe(table, rows, True)] if may_cut else []


def profiled_rows(run: Run, table: StepTable) -> list[int]:
    """Returns the windows in which a trace was taken."""
    if not run.traces or run.has_traced_steps or not len(table):
        return []
    trace, ranks = run.traces[0], [rank.rank for rank in table.ranks]
    column = ranks.index(trace.rank) if trace.rank in ranks else 0
    middles = table["end"][:, column] - table.durations[:, column] / 2
    first, after = middles.searchsorted(trace.span)
    # The step before holds the profiler's start. The next writes the trace, and its peers wait.
    return list(range(max(first - 1, 0), min(after + 2, len(table)))) if first < after else []


def find_pauses(
    table: StepTable, samples: JobSamples, explained: Sequence[int] = ()
) -> list[FoundPause]:
    """Returns the pauses among steady windows, in order, other than in the `explained` rows."""
    if len(table) < thresholds.STEPS_FOR_HIGH:
        return []
    lengths = np.asarray(sum(table[phase] for phase in PAUSABLE))
    step = float(np.median(lengths.max(axis=1) / table.steps))
    # While one rank saves or evaluates, the others wait, in that window or in one beside it.
    planned = np.pad((table["checkpoint"] + table["evaluation"]).max(axis=1), 1)
    planned = np.max([planned[:-2], planned[1:-1], planned[2:]], axis=0)
    excess = lengths.max(axis=1) - planned - step * table.steps
    least = max(thresholds.MIN_PAUSE_SECONDS, thresholds.MIN_PAUSE_STEPS * step)
    excess[list(explained)] = 0.0
    is_long = excess > least
    prompts = [
        int(row) for row in np.flatnonzero(is_long) if _is_at_prompt(table, int(row), samples)
    ]
    excess[prompts], is_long[prompts] = 0.0, False
    groups = sorted([*([row] for row in prompts), *_outliers(excess, is_long)])
    return [_describe(table, rows) for rows in groups]


def _is_at_prompt(table: StepTable, row: int, samples: JobSamples) -> bool:
    """Whether a notebook or a shell was waiting for its user, which is a pause however often."""
    rank, end = table.ranks[0], float(table["end"][row, 0])
    if (rank.node, rank.rank) not in samples.at_prompts:
        return False
    times = samples.training_thread(
        (rank.node, rank.rank), Span(end - table.durations[row, 0], end)
    )
    return seconds_in(each for each in times if is_at_prompt(each.stack)) > seconds_in(times) / 2


def _outliers(excess: Floats, is_long: NDArray[np.bool_]) -> list[list[int]]:
    """Returns the rows of the one or two waits that are far longer than any other."""
    longest_first = np.argsort(-excess)
    for count in range(2 * thresholds.MAX_PAUSES, 0, -1):
        rows = np.sort(longest_first[:count])
        next_longest = excess[longest_first[count]]
        groups = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        is_few = len(groups) <= thresholds.MAX_PAUSES and max(map(len, groups)) <= 2
        if (
            is_few
            and is_long[rows].all()
            and excess[rows].min() > thresholds.PAUSE_GAP * next_longest
        ):
            return [group.tolist() for group in groups]
    return []


def _usual(table: StepTable, name: str, rows: list[int], is_profiling: bool) -> Floats:
    """Returns what a column would hold in these rows, at the pace of the median window."""
    order = np.argsort(table.durations.mean(axis=1) / table.steps)
    if is_profiling:  # Those rows may be most of a short run's.
        order = order[~np.isin(order, rows)]
    middle = order[len(order) // 4 : -len(order) // 4]
    return np.outer(table.steps[rows], table[name][middle].sum(axis=0) / table.steps[middle].sum())


def _describe(table: StepTable, rows: list[int], is_profiling: bool = False) -> FoundPause:
    excess = np.array([table[p][rows] - _usual(table, p, rows, is_profiling) for p in PAUSABLE])
    by_row, by_phase = excess.sum(axis=0), excess.sum(axis=1)
    seconds = np.maximum(by_row.sum(axis=0), 0.0)
    worst_rows = np.array(rows)[by_row.argmax(axis=0)]
    starts = (table["end"] - table.durations)[worst_rows, np.arange(len(seconds))]
    spans = [Span(float(start), float(start + s)) for start, s in zip(starts, seconds, strict=True)]
    own = np.where(np.array(PAUSABLE)[:, None] == "communication", 0.0, by_phase)
    holding_up = np.flatnonzero(own.sum(axis=0) > seconds.max() / 2)
    rank = table.ranks[holding_up[0]].rank if len(holding_up) == 1 < len(table.ranks) else None
    phase = PAUSABLE[int(own[:, holding_up[0]].argmax())] if len(holding_up) else "communication"
    step = int(table["step"][rows[0], 0])
    return FoundPause(Pause(step, float(seconds.max()), rank, phase), rows, spans, is_profiling)


def without_pauses(
    run: Run, table: StepTable, pauses: Sequence[FoundPause]
) -> tuple[Run, StepTable]:
    """Returns the run's nodes and stacks and its steady table, with the pauses' time cut out."""
    columns = {name: values.copy() for name, values in table.columns.items()} if pauses else {}
    # The later first, so that the earlier one's times still hold.
    for found in sorted(pauses, key=lambda each: -each.rows[0]):
        for name in SECONDS_COLUMNS:
            columns[name][found.rows] = _usual(table, name, found.rows, found.is_profiling)
        cuts = {node: found.spans[own[0]] for node, own in table.columns_on.items()}
        for column, span in enumerate(found.spans):
            columns["end"][:, column] = _shifted(columns["end"][:, column], span)
        run = replace(
            run,
            nodes=tuple(cut_node(node, cuts.get(node.name, found.spans[0])) for node in run.nodes),
            stacks=tuple(_cut_stack(s, cuts.get(s.node, found.spans[0])) for s in run.stacks),
        )
    return run, replace(table, columns=columns) if pauses else table


def _shifted(times: Floats, cut: Span) -> Floats:
    return np.asarray(times - np.clip(times - cut.start, 0.0, cut.seconds))


def _is_kept(times: Floats, cut: Span) -> NDArray[np.bool_]:
    return np.asarray((times <= cut.start) | (times > cut.end))


def cut_node(node: Node, cut: Span) -> Node:
    """Returns the node as if a stretch of time had never been."""
    traces = {}
    for series, trace in node.counters.traces.items():
        times, values = trace
        if series.name in METRICS and METRICS[series.name].is_counter:
            values = trace.cumulative()
            increase = np.diff(np.interp(cut, times, values))
            values = values - increase * (times > cut.end)
        if (kept := _is_kept(times, cut)).any():
            traces[series] = Trace(_shifted(times[kept], cut), values[kept])
    span = Span(*_shifted(np.array(node.span), cut).tolist())
    return Node(node.name, span, Counters(traces))


def _cut_stack(stack: SampledStack, cut: Span) -> SampledStack:
    kept = _is_kept(stack.times, cut)
    return replace(stack, times=_shifted(stack.times[kept], cut), seconds=stack.seconds[kept])
