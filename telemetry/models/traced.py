"""What a profiler trace shows of one rank. The field names are stored keys."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from telemetry.models.counters import Floats, Span
from telemetry.models.probed import Setup
from telemetry.models.trace_details import TimedName

IN_PROCESS, WORKERS = "in-process", "workers"
PROFILER_STEPS, OPTIMIZER_STEPS, WHOLE_TRACE = "ProfilerStep", "Optimizer.step", "whole trace"
BACKWARD_PASS, UNMARKED = "the backward pass", "unmarked code"  # Among `idle_places`.


@dataclass(frozen=True)
class TracedStep:
    """One step, on its device's clock. The first four kinds of seconds add up to it.

    On a CPU, the training thread's operators stand for kernels.
    """

    number: int
    end: float  # Unix time, if the trace has a date.
    compute: float  # In kernels other than collectives.
    exposed: float  # In collectives, while no other kernel runs.
    copy: float  # In copies, while no kernel runs.
    idle: float
    communication: float  # In collectives, hidden or not.
    copy_to_device: float  # The part of `copy` that is from the host.
    idle_in_loader: float  # The part of `idle` in which the host fetches a batch,
    loader_operators: float  # and the part of that in which it runs PyTorch's operators.
    idle_in_long_gaps: float  # The part of `idle` in which it is long outside PyTorch.
    fetch: float  # The host's time in the loader, hidden or not.
    optimizer: float  # The part of the step that is the update, less its collectives.
    kernels: int

    @property
    def seconds(self) -> float:
        return self.compute + self.exposed + self.copy + self.idle

    @property
    def idle_for_host(self) -> float:
        return self.idle - self.idle_in_loader


@dataclass(frozen=True, eq=False)
class TracedCollectives:
    """The collectives of one kind in one process group. Each array has an item for each call."""

    kind: str  # Such as "all-reduce".
    group: str  # Its ranks, as the trace spells them. Empty if it does not say.
    size: int | None
    carries: str  # "gradients", "parameters" or "activations".
    bits: int | None
    steps: Floats
    seconds: Floats
    exposed: Floats
    payload_bytes: Floats  # 0 where the trace does not say.


@dataclass(frozen=True, eq=False, kw_only=True)
class TracedRank:
    rank: int
    world_size: int | None  # None if the trace does not say.
    states_rank: bool = True  # Otherwise it is 0, until the trace is joined to others.
    host: str | None = None
    process: str = ""
    device: str  # "cpu" or "cuda", which includes AMD's GPUs.
    device_index: int | None = None
    model: str | None = None  # Of the GPU.
    may_hide_gpu: bool = False  # The node has GPUs, and the trace has nothing from them.
    has_host: bool = True  # Its operators were traced.
    has_date: bool = True
    has_stacks: bool = False  # Recording Python's calls slows the host a lot.
    steps_from: str = PROFILER_STEPS
    loader: str | None = None  # IN_PROCESS or WORKERS, if a DataLoader is seen.
    setup: Setup = field(default_factory=Setup)
    steps: tuple[TracedStep, ...]
    collectives: tuple[TracedCollectives, ...] = ()
    # Each of these has the longest few, in order.
    kernels: tuple[TimedName, ...] = ()
    operators: tuple[TimedName, ...] = ()  # By the time of the kernels that they launch.
    idle_places: tuple[TimedName, ...] = ()  # Where the host is while its device idles.
    synchronizations: tuple[TimedName, ...] = ()  # Operators in which the host waits for it.
    notes: tuple[str, ...] = ()
    windows: int = 1  # How many profiling windows are joined in it.
    file: str | None = None  # Where a recording keeps the trace itself.

    @property
    def span(self) -> Span:
        return Span(self.steps[0].end - self.steps[0].seconds, self.steps[-1].end)

    def only_in(self, numbers: Collection[int]) -> "TracedRank":
        """Returns the trace with these of its steps, and their collectives."""

        def calls_in(flow: TracedCollectives) -> TracedCollectives:
            rows = np.isin(flow.steps, list(numbers))
            columns = ("steps", "seconds", "exposed", "payload_bytes")
            return replace(flow, **{name: getattr(flow, name)[rows] for name in columns})

        steps = tuple(step for step in self.steps if step.number in numbers)
        return replace(self, steps=steps, collectives=tuple(map(calls_in, self.collectives)))

    def shifted(self, seconds: float, steps: int = 0) -> "TracedRank":
        """Returns the trace with its steps later by so many seconds and numbers."""
        moved = (replace(s, end=s.end + seconds, number=s.number + steps) for s in self.steps)
        flows = (replace(flow, steps=flow.steps + steps) for flow in self.collectives)
        return replace(self, steps=tuple(moved), collectives=tuple(flows))

    def mean(self, name: str) -> float:
        """Returns the mean of one of `TracedStep`'s figures."""
        return float(sum(getattr(step, name) for step in self.steps) / len(self.steps))
