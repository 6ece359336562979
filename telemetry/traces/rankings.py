"""Ranks a trace's kernels and operators by their time, and the host's code by the GPU's wait."""

from collections.abc import Callable

import numpy as np

from telemetry.models.counters import Floats
from telemetry.models.trace_details import TimedName
from telemetry.models.traced import BACKWARD_PASS, UNMARKED
from telemetry.traces import names
from telemetry.traces.activity import DeviceActivity, enclosing
from telemetry.traces.events import Events, Kind
from telemetry.traces.intervals import NONE, Indices, Innermost
from telemetry.traces.steps import StepSpans

KEPT_NAMES = 20
LONGEST_NAME = 120


def _longest(timed: list[TimedName]) -> tuple[TimedName, ...]:
    ranked = sorted(timed, key=lambda each: -each.seconds_per_step)
    return tuple(each for each in ranked[:KEPT_NAMES] if each.seconds_per_step > 0)


def _by_name(
    events: Events, seconds: Floats, steps: int, rename: Callable[[str], str | None] = str
) -> list[TimedName]:
    totals, counts = np.bincount(events.name_ids, seconds), np.bincount(events.name_ids)
    summed: dict[str, Floats] = {}
    for name_id in np.flatnonzero(counts).tolist():
        name = (rename(events.names[name_id]) or "")[:LONGEST_NAME]
        summed[name] = summed.get(name, 0.0) + np.array([totals[name_id], counts[name_id]]) / steps
    return [TimedName(name, *values.tolist()) for name, values in summed.items()]


def _by_caller(callers: Events, rows: Indices, seconds: Floats, steps: int) -> list[TimedName]:
    """Sums seconds by the name of the caller in each of `rows`, and counts each caller once."""
    called, places = np.unique(rows[rows != NONE], return_inverse=True)
    sums = np.asarray(np.bincount(places, seconds[rows != NONE]), float)
    return _by_name(callers[called], sums, steps)


def _kernels_in(activity: DeviceActivity, steps: StepSpans) -> Events:
    return activity.kernels[steps.row_at(activity.kernels.starts) != NONE]


def longest_kernels(activity: DeviceActivity, steps: StepSpans) -> tuple[TimedName, ...]:
    if not activity.devices:
        return ()
    kernels = _kernels_in(activity, steps)
    seconds = kernels.ends - kernels.starts
    return _longest(_by_name(kernels, seconds, len(steps), names.short_kernel_name))


def longest_operators(activity: DeviceActivity, steps: StepSpans) -> tuple[TimedName, ...]:
    """Ranks operators by the kernels that they launch themselves, or on a CPU by their own time."""
    kernels = _kernels_in(activity, steps)
    if not activity.devices:
        own = Innermost.of(kernels.starts, kernels.ends).own_seconds(
            activity.computing, len(kernels)
        )
        return _longest(_by_name(kernels, own, len(steps)))
    rows = enclosing(activity.operators, *activity.launches_of(kernels))
    return _longest(_by_caller(activity.operators, rows, kernels.ends - kernels.starts, len(steps)))


def synchronizations(activity: DeviceActivity, on_host: StepSpans) -> tuple[TimedName, ...]:
    """Ranks the operators in which the host waits for its GPU, by how long it waits."""
    waits = activity.events.of(Kind.LAUNCH).named(names.SYNCHRONIZATION)
    waits = waits[on_host.row_at(waits.starts) != NONE]
    callers = activity.operators.named(names.SYNCHRONIZING_OPERATOR)
    rows = enclosing(callers, (waits.starts + waits.ends) / 2, waits.thread_ids)
    seconds, is_direct = waits.ends - waits.starts, rows == NONE
    direct = _by_name(waits[is_direct], seconds[is_direct], len(on_host))
    return _longest([*_by_caller(callers, rows, seconds, len(on_host)), *direct])


def idle_places(activity: DeviceActivity, steps: StepSpans) -> tuple[TimedName, ...]:
    """Ranks the innermost annotations and user's functions by the device's idle time under them.

    Time in a fetch is left out. The backward pass runs on a thread of its own.
    """
    idle = steps.union - (activity.busy | activity.fetches.union)
    passes = activity.backward
    in_backward = float(idle.within(passes.starts, passes.ends).sum())
    idle -= passes
    events = activity.on_training_thread(activity.events)
    called = np.unique(events.of(Kind.PYTHON).name_ids).tolist()
    own = [name_id for name_id in called if names.user_function(events.names[name_id])]
    is_annotation = np.isin(events.numbers, activity.annotations.numbers)
    places = events[is_annotation | np.isin(events.name_ids, own)]
    seconds = Innermost.of(places.starts, places.ends).own_seconds(idle, len(places))
    timed = _by_name(places, seconds, len(steps), lambda name: names.user_function(name) or name)
    unmarked = float(idle.within(steps.starts, steps.ends).sum() - seconds.sum())
    return _longest(
        [
            *(TimedName(each.name, each.seconds_per_step) for each in timed),
            TimedName(BACKWARD_PASS, in_backward / len(steps)),
            TimedName(UNMARKED, round(unmarked / len(steps), 9)),
        ]
    )
