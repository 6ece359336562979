"""Checks each window of steps against its rank's clock, and against the windows around it.

A value that cannot be true is replaced, and its window stays. Ranks are joined by step, so a gap
in one would cost every other rank that step, and counters would be shared among too few.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from collectors.probe.records import PHASES
from collectors.run_metrics import FLOORS
from collectors.storage.step_formats import MAY_BE_UNKNOWN
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.faults import Fault, Reason
from telemetry.models.counters import Floats, Span
from telemetry.models.run import WINDOW_COLUMNS, Node, Run
from telemetry.models.windows import NOT_SUMMED
from telemetry.text.units import figure

Mask = NDArray[np.bool_]
Repair = tuple[str, Mask, Floats]  # A column, its bad rows, and a value to use for every row.

PARTS_OF_PHASES = ("data_cpu", "compute_cpu", "other_cpu", "starved", "local_wait", *FLOORS)
COUNTS = [
    name
    for name in WINDOW_COLUMNS
    if name not in ("rank", "step", "steps", "end", *PHASES, *PARTS_OF_PHASES)
]
SUBJECTS = {"step": "step number", "steps": "count of steps", "end": "end of a step"}
ROUNDING_SECONDS = 1e-3
LARGEST = {"step": 2**32 - 2, "steps": 2**32 - 2, "end": 4e9, **dict.fromkeys(PHASES, 1e8)}
LARGEST_COUNT = 2.0**47  # In one step. It is the least of the numbers that stand for a blank.


@dataclass(frozen=True)
class _Windows:
    """The columns of `Run.windows`, with each rank's rows together and in their order."""

    columns: dict[str, Floats]
    run: Run

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    @cached_property
    def is_first(self) -> Mask:
        return np.asarray(np.diff(self["rank"], prepend=np.nan) != 0)

    @cached_property
    def is_last(self) -> Mask:
        return np.roll(self.is_first, -1)

    @cached_property
    def group(self) -> NDArray[np.intp]:
        return np.cumsum(self.is_first) - 1

    def before(self, values: Floats) -> Floats:
        """Returns for each row the value of the same rank's previous window, or NaN."""
        return np.where(self.is_first, np.nan, np.roll(values, 1))

    def after(self, values: Floats) -> Floats:
        return np.where(self.is_last, np.nan, np.roll(values, -1))

    def total(self, values: Floats) -> Floats:
        """Returns for each row the sum over its rank's other windows."""
        return np.asarray(np.bincount(self.group, values)[self.group] - values)

    def usual(self, name: str, rows: Mask) -> Floats:
        """Returns what these rows would hold, by the median of their ranks' other windows."""
        steps = np.ones(len(rows)) if name in (*NOT_SUMMED, "steps") else self["steps"]
        found, each = np.zeros(len(rows)), self[name] / steps
        starts = np.append(np.flatnonzero(self.is_first), len(rows))
        for group in np.unique(self.group[rows]):
            own = slice(starts[group], starts[group + 1])
            others = each[own][~rows[own] & np.isfinite(each[own])]
            found[own] = np.median(others) if others.size else 0.0
        return found * steps

    def seconds(self) -> Floats:
        return np.asarray(sum(self[phase] for phase in PHASES))

    def elapsed(self) -> Floats:
        """Returns each window's length by the clock. NaN where steps before it are missing."""
        follows = self["step"] - self["steps"] == self.before(self["step"])
        return np.where(follows, self["end"] - self.before(self["end"]), np.nan)


def check_windows(run: Run) -> tuple[Run, list[Fault]]:
    if run.windows.empty:
        return run, []
    order = _order_of_recording(run)
    columns = {str(name): run.windows[name].to_numpy(float)[order] for name in run.windows}
    windows, faults, nodes = _Windows(columns, run), list[Fault](), run.nodes
    with np.errstate(all="ignore"):  # Any value may be NaN or infinite until it is replaced.
        for check in (_step_counts, _step_numbers, _phases_out_of_range, _ends, _phases, _others):
            for name, is_bad, values in check(windows):
                if is_bad.any():
                    faults += _faults(windows, name, is_bad)
                    if name == "end":
                        nodes = tuple(_narrowed(node, windows, is_bad, values) for node in nodes)
                    columns[name] = np.where(is_bad, values, columns[name])
    if not faults:
        return run, []
    back = np.argsort(order)
    repaired = run.windows.assign(**{fault.name: columns[fault.name][back] for fault in faults})
    return replace(run, windows=repaired, nodes=nodes), faults


def _order_of_recording(run: Run) -> NDArray[np.intp]:
    """Orders the rows by rank. They keep their order within one, which gives a stray step away.

    Only where step and time go back together are the rows themselves out of order.
    """
    rank, step, end = (run.windows[name].to_numpy(float) for name in ("rank", "step", "end"))
    order = np.argsort(rank, kind="stable")
    later, earlier = order[1:], order[:-1]
    goes_back = (step[later] < step[earlier]) & (end[later] < end[earlier])
    return np.lexsort((step, rank)) if goes_back[rank[later] == rank[earlier]].any() else order


def _is_out_of_range(windows: _Windows, name: str, lowest: float) -> Mask:
    return ~((windows[name] >= lowest) & (windows[name] <= LARGEST[name]))


def _step_counts(windows: _Windows) -> Iterator[Repair]:
    """Finds a count that is below 1, or reaches back into the window before."""
    step, steps = windows["step"], windows["steps"]
    since = step - windows.before(step)
    is_in_order = ~(windows.before(since) <= 0) & (since > 0) & ~(windows.after(since) <= 0)
    # A step number that is wrong leaves a gap on one side, as wide as the overlap on the other.
    gap = since - steps
    is_shifted = (windows.before(gap) > 0) | (windows.after(gap) > 0)
    is_bad = _is_out_of_range(windows, "steps", 1) | (is_in_order & (gap < 0) & ~is_shifted)
    is_bad |= windows.is_first & (steps > step + 1) & (windows.after(gap) == 0)
    if is_bad.any():
        usual = np.maximum(np.fmin(windows.usual("steps", is_bad), np.abs(step)), 1)
        yield "steps", is_bad, np.where(is_in_order, since, usual)


def _step_numbers(windows: _Windows) -> Iterator[Repair]:
    """Finds a number that its neighbours rule out, or that skips steps in no time at an end."""
    step, steps = windows["step"], windows["steps"]
    from_before, from_after = windows.before(step) + steps, windows.after(step - steps)
    is_bad = _is_out_of_range(windows, "step", 0) | (
        (from_before == from_after) & (step != from_after)
    )
    gap = step - from_before
    spare = windows["end"] - windows.before(windows["end"]) - windows.seconds()
    needed = gap * windows.seconds() / steps
    least = thresholds.MAX_UNANNOUNCED if windows.run.has_phases else 1.0  # A log may skip rows.
    is_leap = (gap < 0) | ((gap > least * windows.total(steps)) & (spare < needed / 2))
    is_bad |= windows.is_last & is_leap & (windows.before(gap) == 0)
    is_bad |= windows.is_first & np.roll(is_leap, -1) & (windows.after(windows.after(gap)) == 0)
    yield "step", is_bad, np.nan_to_num(np.where(windows.is_first, from_after, from_before), nan=1)


def _phases_out_of_range(windows: _Windows) -> Iterator[Repair]:
    for phase in PHASES:
        if (is_bad := _is_out_of_range(windows, phase, -ROUNDING_SECONDS)).any():
            rest = windows.elapsed() - sum(windows[other] for other in PHASES if other != phase)
            yield phase, is_bad, _by_clock(rest, windows.usual(phase, is_bad), windows.elapsed())


def _by_clock(left: Floats, usual: Floats, elapsed: Floats) -> Floats:
    """Returns the time that the clock leaves for a phase, or its usual one if that is as good."""
    differs = np.abs(left - usual) > thresholds.NOTICEABLE * elapsed
    return np.where(differs & (left >= 0) & (left <= elapsed), left, usual)


def _ends(windows: _Windows) -> Iterator[Repair]:
    """Finds a time that is out of order, or that leaves the first or last window far apart."""
    end, seconds = windows["end"], windows.seconds()
    before, after = windows.before(end), windows.after(end)
    spare = windows.elapsed() - seconds
    slack = thresholds.MAX_STEP_CLOCK_GAP_SECONDS
    is_explained = np.abs(spare + windows.after(spare)) < np.abs(spare) / 2
    is_bad = (before <= after) & ((end < before) | (end > after)) & is_explained
    whole = windows.total(seconds)
    is_before_sound = ~np.roll(is_bad, 1) & (np.abs(windows.before(spare)) < np.abs(spare) / 2)
    # A log's last row may follow a long pause, and start-up may follow any job's first step.
    most = (thresholds.MAX_UNANNOUNCED * whole if windows.run.has_phases else whole) + slack
    is_bad |= windows.is_last & is_before_sound & ((end < before) | (spare > most))
    started = min(node.span.start for node in windows.run.nodes)
    is_early = (end < started - whole) | (windows.after(spare) > thresholds.STRAY_COUNT * whole)
    is_bad |= (
        windows.is_first & ~np.roll(is_bad, -1) & ((end > after) | is_early) & (after > started)
    )
    is_bad |= _is_out_of_range(windows, "end", -LARGEST["end"])
    dated = np.where(windows.is_first, after - windows.after(seconds), before + seconds)
    yield "end", is_bad, np.where(np.isfinite(dated), dated, started + seconds)


def _phases(windows: _Windows) -> Iterator[Repair]:
    """Finds a phase that takes longer than its window, or reads 0 and leaves its time missing."""
    seconds, elapsed = windows.seconds(), windows.elapsed()
    excess = seconds - elapsed
    # A coarse clock gives one window the time of the next, which evens out over the three.
    around = excess + np.nan_to_num(windows.before(excess)) + np.nan_to_num(windows.after(excess))
    errors = np.abs(excess[np.isfinite(excess)])
    jitter = np.quantile(errors, 1 - thresholds.MAX_JUMPS, method="lower") if errors.size else 0.0
    slack = thresholds.STRAY_TIME * jitter + ROUNDING_SECONDS
    is_off = np.abs(excess) > thresholds.MIN_STEP_CLOCK_ERROR * np.abs(elapsed) + slack
    is_off &= (around / excess > 0.5) & (elapsed > 0)
    is_off |= np.isnan(elapsed) & (seconds > windows.total(seconds) + windows.run.seconds)
    if not is_off.any():
        return
    usual = np.array([windows.usual(phase, is_off) for phase in PHASES])
    times = np.array([windows[phase] for phase in PHASES])
    for row, phase in enumerate(PHASES):
        beyond = times[row] - usual[row]
        # The phase is to blame if the window would be right with its usual time.
        is_cause = np.abs(excess - beyond) < np.abs(excess) / 2
        is_cause |= np.isnan(elapsed) & (beyond > seconds / 2) & (usual.sum(axis=0) > 0)
        is_rest_usual = seconds >= (usual.sum(axis=0) - usual[row]) / 2
        is_bad = is_off & is_cause & ((beyond > 0) | ((times[row] == 0) & is_rest_usual))
        yield phase, is_bad, _by_clock(times[row] - excess, usual[row], elapsed)


def _others(windows: _Windows) -> Iterator[Repair]:
    """Finds a count or a CPU time that is negative, blank, or alone far above all others."""
    longest = thresholds.CAPACITY_TOLERANCE * windows.seconds()
    for name in windows.columns.keys() & {*COUNTS, *PARTS_OF_PHASES}:
        each = windows[name] if name in NOT_SUMMED else windows[name] / windows["steps"]
        is_bad = (each < -ROUNDING_SECONDS) | (each >= LARGEST_COUNT)
        if name not in (*MAY_BE_UNKNOWN, *FLOORS) and not np.isnan(each).all():
            is_bad |= np.isnan(each)
        later = np.where(is_bad | np.isnan(each), 0.0, each)
        top = int(later.argmax())
        highest, later[top] = later[top], 0.0
        second = later.max()
        if name in PARTS_OF_PHASES:
            is_stray = (
                highest > thresholds.STRAY_TIME * second and windows[name][top] > longest[top]
            )
        else:
            is_stray = highest > thresholds.STRAY_COUNT * second > 0
        is_start_up = windows["step"][top] == windows["steps"][top] and name not in NOT_SUMMED
        is_bad[top] |= is_stray and not is_start_up and len(each) >= thresholds.MIN_SAMPLES
        if is_bad.any():
            yield name, is_bad, windows.usual(name, is_bad)


def _narrowed(node: Node, windows: _Windows, is_bad: Mask, repaired: Floats) -> Node:
    """Takes back what stray times added to a node's span, as a store makes it hold every step."""
    ends = np.where(is_bad, repaired, windows["end"])
    sampled = [trace.times for trace in node.counters.traces.values()]
    first = min([float((ends - windows.seconds()).min()), *(times[0] for times in sampled)])
    last = max([float(ends.max()), *(times[-1] for times in sampled)])
    (start, end), strays = node.span, windows["end"][is_bad]
    is_early, is_late = ((start <= strays) & (strays < first)), ((last < strays) & (strays <= end))
    return replace(
        node, span=Span(first if is_early.any() else start, last if is_late.any() else end)
    )


def _faults(windows: _Windows, name: str, is_bad: Mask) -> Iterator[Fault]:
    nodes = {rank.rank: rank.node for rank in windows.run.ranks}
    is_time = name in (*PHASES, *PARTS_OF_PHASES)
    subject = SUBJECTS.get(name, f"a step's {name.replace('_', ' ')}{' time' * is_time}")
    rows = np.flatnonzero(is_bad)
    ranks, firsts, counts = np.unique(windows["rank"][rows], return_index=True, return_counts=True)
    for rank, row, count in zip(ranks, rows[firsts], counts, strict=True):
        example = f"{figure(windows[name][row])}{' s' * is_time}"
        example += f" in step {windows['step'][row]:,.0f}" * (name != "step")
        node = nodes.get(int(rank), windows.run.nodes[0].name)
        yield Fault(Reason.WINDOW, node, name, subject, int(count), example)
