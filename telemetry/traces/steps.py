"""Finds a trace's steps."""

from dataclasses import dataclass, replace

import numpy as np

from telemetry.models.counters import Floats
from telemetry.models.traced import OPTIMIZER_STEPS, PROFILER_STEPS, WHOLE_TRACE
from telemetry.traces import names
from telemetry.traces.activity import DeviceActivity
from telemetry.traces.events import Events, Kind
from telemetry.traces.intervals import NONE, Indices, Intervals

MIN_STEPS_TO_DROP_FIRST = 3
# Of the others' operators. A last `step()` opens a span that holds only the profiler's own end.
MIN_LAST_STEP_OPERATORS = 0.5
MAX_OPERATORS_UNSEEN = 0.05  # Of a step's: how many more than usual may follow its last launch.


@dataclass(frozen=True, eq=False)
class StepSpans:
    source: str
    numbers: Indices
    starts: Floats
    ends: Floats
    left_out_first: bool = False
    without_kernels: int = 0  # How many were left out for that.

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Indices) -> "StepSpans":
        return replace(
            self, numbers=self.numbers[rows], starts=self.starts[rows], ends=self.ends[rows]
        )

    @property
    def union(self) -> Intervals:
        return Intervals.union(self.starts, self.ends)

    def row_at(self, times: Floats) -> Indices:
        """Returns the step that each moment is in, or NONE."""
        rows = self.starts.searchsorted(times, "right") - 1
        return np.asarray(np.where(times < self.ends[rows], rows, NONE))

    def count_of(self, times: Floats) -> Indices:
        return np.bincount(self.row_at(times) + 1, minlength=len(self) + 1)[1:]

    def on_device(self, activity: DeviceActivity) -> "StepSpans":
        starts, ends = map(activity.on_device_clock, (self.starts, self.ends))
        return replace(self, starts=starts, ends=ends)


def find_steps(activity: DeviceActivity) -> StepSpans:
    """Returns the steps to judge by, on the host's clock.

    The first lacks the kernels that were launched before the trace began, and holds the
    profiler's start, so it is left out if two others remain.
    """
    marked = activity.on_training_thread(activity.host.named(names.PROFILER_STEP))
    if not len(marked):  # As in a trace of the GPU alone.
        marked = activity.events.of(Kind.GPU_ANNOTATION).named(names.PROFILER_STEP)
    steps = _marked_steps(marked, activity) or _updates(activity) or _whole(activity)
    steps = _with_their_kernels(steps, activity)
    if len(steps) >= MIN_STEPS_TO_DROP_FIRST:
        steps = replace(steps[1:], left_out_first=True)
    return replace(steps, numbers=steps.numbers + (steps.numbers[0] == 0))


def _with_their_kernels(steps: StepSpans, activity: DeviceActivity) -> StepSpans:
    """Leaves out the steps from the one in which the GPU's records end while the host's go on."""
    if not activity.devices or not len(activity.kernels) or len(steps) < 2:
        return steps
    launched = np.sort(activity.launches_of(activity.kernels)[0])
    last = int(np.flatnonzero(steps.count_of(launched)).max(initial=0))
    operators = np.sort(activity.operators.starts)
    last_launches = launched[np.maximum(launched.searchsorted(steps.ends) - 1, 0)]
    after = operators.searchsorted(steps.ends) - operators.searchsorted(last_launches)
    shares = after / np.maximum(steps.count_of(operators), 1)
    is_whole = not last or shares[last] <= shares[:last].max() + MAX_OPERATORS_UNSEEN
    kept = last + 1 if is_whole else last
    return replace(steps[:kept], without_kernels=len(steps) - kept)


def _marked_steps(marked: Events, activity: DeviceActivity) -> StepSpans | None:
    spans: list[list[float]] = []
    for row in np.argsort(marked.starts).tolist():
        number, start, end = (
            int(marked.name(row).partition("#")[2]),
            marked.starts[row],
            marked.ends[row],
        )
        if spans and spans[-1][0] == number and start < spans[-1][2]:  # Marked on each stream.
            spans[-1][2] = max(spans[-1][2], end)
        else:
            spans.append([number, start, end])
    if not spans:
        return None
    stated, starts, ends = np.array(spans).T
    follows = np.flatnonzero(np.isin(np.diff(stated), (0, 1)) | (ends[:-1] > starts[1:]))
    ends[follows] = starts[follows + 1]
    # A job that calls `step()` before its first batch has two steps with the first number.
    numbers = int(stated[0]) + np.arange(len(stated))
    steps = StepSpans(PROFILER_STEPS, numbers, starts, ends)
    work = steps.count_of((activity.operators or activity.kernels).starts)
    if len(steps) > 1 and work[-1] < MIN_LAST_STEP_OPERATORS * work[:-1].min():
        return steps[:-1]
    return steps if work.any() else None


def _updates(activity: DeviceActivity) -> StepSpans | None:
    """Ends a step at each optimizer's call that is the last before another backward pass."""
    ends = activity.host.named(names.UPDATE).union.ends
    if len(activity.backward.starts):
        passes_before = activity.backward.starts.searchsorted(ends)
        ends = ends[np.diff(passes_before, append=np.inf) > 0]
    if len(ends) < 2:
        return None
    return StepSpans(OPTIMIZER_STEPS, np.arange(2, len(ends) + 1), ends[:-1], ends[1:])


def _whole(activity: DeviceActivity) -> StepSpans:
    events = activity.events.of(Kind.OPERATOR, Kind.ANNOTATION, Kind.KERNEL) or activity.events
    start, end = events.starts.min(keepdims=True), events.ends.max(keepdims=True)
    return StepSpans(WHOLE_TRACE, np.array([1]), start, end)
