"""A run: all the evidence about one attempt of one job. Stores make it, and analysis reads it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from collectors.metrics import LINK_BYTES, LINK_SPEED, LOOPBACK
from collectors.probe.records import PHASES
from telemetry.models.counters import Counters, Floats, Span, Trace
from telemetry.models.environment import Environment
from telemetry.models.failure import Failure
from telemetry.models.given import Given
from telemetry.models.job import ScheduledJob
from telemetry.models.probed import CollectiveWait, Overhead, Setup
from telemetry.models.stacks import SampledStack
from telemetry.models.traced import TracedRank
from telemetry.models.windows import WINDOW_COLUMNS as WINDOW_COLUMNS


def no_windows() -> pd.DataFrame:
    """`Run.windows` for a run without steps."""
    return pd.DataFrame(columns=list(WINDOW_COLUMNS), dtype=float)


@dataclass(frozen=True)
class Rank:
    rank: int
    node: str
    device: str | None = None  # "cpu" or "cuda"; None where the probe could not tell.
    gpu: str | None = None  # Its UUID.
    threads: int | None = None


@dataclass(frozen=True)
class Node:
    name: str
    span: Span
    counters: Counters

    @property
    def parallel_links(self) -> int:
        """How many links carry at least half as much as the busiest, and at least 1."""
        links = (link for link in self.counters.labels(LINK_BYTES, "link") if link != LOOPBACK)
        rates = [self.counters.rate(LINK_BYTES, self.span, link=link) or 0.0 for link in links]
        return max(sum(2 * rate >= max(rates) > 0 for rate in rates), 1)


@dataclass(frozen=True)
class Curve:
    """A value that the job reported as it trained, in the order of its steps and with no NaN."""

    name: str  # As the job spelt it.
    kind: str  # "loss", "score" (higher is better), "error" (lower is) or "learning-rate".
    is_evaluation: bool
    steps: Floats
    values: Floats
    # The step from which every later value was NaN or infinite. None if the last one was finite.
    nan_from_step: int | None = None

    @property
    def prominence(self) -> tuple[bool, int, str]:
        """A sort key that puts a total before its parts, as their names suggest."""
        return "total" not in self.name.lower(), len(self.name), self.name


@dataclass(frozen=True)
class Checkpoint:
    """What the ranks saved after one step."""

    step: int
    files: tuple[tuple[str, int], ...]  # Each one's path, as it was written, and its bytes.
    seconds: float | None = None  # On the slowest rank. None if it was saved in the background.


@dataclass(frozen=True)
class TrainingSet:
    samples: int | None
    size_bytes: int | None = None  # Known only where it is held in arrays.


@dataclass(frozen=True)
class CollectiveTraffic:
    """One rank's collectives of one kind, over one process group."""

    kind: str  # Such as "all-reduce".
    ranks: str  # The group's, such as "0-7".
    size: int
    leaves_node: bool | None  # None where the probe could not tell.
    carries: str  # "gradients", "parameters" or "activations".
    calls_per_step: float
    bytes_per_step: float
    bits: int | None = None  # Of each number.


@dataclass(frozen=True)
class Watch:
    """What was seen of a job that was recorded from outside."""

    ranks: int
    world_size: int  # 0 if it is not known.
    unreadable: tuple[str, ...] = ()  # The nodes where it is another user's.
    has_log: bool = False
    steps_inferred_from: str | None = None  # A link, whose traffic gave the steps.


@dataclass(frozen=True)
class Launch:
    """What the wrappers knew of a job's nodes, whether or not those were recorded."""

    launcher: str | None = None
    hosts: tuple[str, ...] = ()  # As the launcher was given them. It may not have used them all.
    tasks: tuple[int, ...] = ()  # The launcher's tasks that were recorded, by number.
    task_count: int = 0
    has_guests: bool = False  # The launcher carried the run to at least one of its tasks.
    home: str | None = None  # Of the recording, if it is not the default.


@dataclass(frozen=True)
class StepsAround:
    """What a span of a run keeps of the steps outside it. All are None if none of them was read."""

    last_step: int | None = None  # The last to end before the span does. 0 in start-up.
    step_seconds: float | None = None  # The median.
    has_later_steps: bool | None = None

    @classmethod
    def of(cls, windows: pd.DataFrame, span: Span) -> "StepsAround":
        """Describes one rank's windows."""
        if windows.empty:
            return cls()
        is_later = windows["end"] > span.end
        seconds = windows[list(PHASES)].sum(axis=1) / windows["steps"]
        unread = max((windows["step"] - windows["steps"]).min(), 0)  # Before the first window.
        last = int(windows["step"][~is_later].to_numpy().max(initial=unread))
        return cls(last, float(seconds.median()), bool(is_later.any()))


@dataclass(frozen=True)
class Run:
    """All the evidence about one attempt of one job.

    `windows` has a row for each rank and stretch of steps, with these columns:

    - `rank`; `step`, the window's last; `steps`, how many it holds; `end`, by its node's clock;
    - seconds in each phase: `data`, `compute`, `communication`, `optimizer`, `checkpoint`,
      `evaluation`, `other`;
    - the training thread's CPU seconds: `data_cpu`, `compute_cpu` (optimizer too), `other_cpu`;
    - `starved`, compute seconds in steps where the GPU was waiting for the host;
    - `collectives` that were timed, and their `payload_bytes` (NaN if unknown);
    - `gradient_bytes` (0 if unknown), `batches` fetched, and the loader's `workers`;
    - `timed_steps`, how many had their phases timed. The others have their own length, fetches,
      checkpoints and evaluation, and the rest is divided as in a like timed step;
    - `local_wait`, the part of `communication` spent in collectives within the node;
    - `sent_bytes`, in collectives whose group leaves the node, or in all if the job has one node;
      its parts `sent_gradient_bytes`, and `blocking_bytes`, which no compute could overlap;
    - `untimed_bytes`, the part of the payload whose waits no event could time;
    - where a store has summed many records, `communication_floor`, `data_floor` and
      `compute_floor`: the phase's seconds with each record counted at the least of the last few.
      Otherwise NaN.

    `local_wait` and the four after it are NaN if unknown, as in format 1 and in logs. Ranks may cut
    their windows at different steps: `telemetry.models.windows.aligned` lines them up.
    """

    run_id: str
    nodes: tuple[Node, ...]
    ranks: tuple[Rank, ...]
    world_size: int
    windows: pd.DataFrame
    attempt: int = 1
    attempts: int = 1
    warnings: tuple[str, ...] = ()  # What the store could not read.
    step_percentiles: tuple[float, float] | None = None  # 50th and 95th, if windows hide them.
    coverage: float | None = None  # The share of its time that scrapes cover.
    is_wrapped: bool = True  # False for an import, or a stretch of time on some nodes or pods.
    is_imported: bool = False
    is_finished: bool = True  # False while it runs, if it failed or was killed, and in a cut span.
    failure: Failure | None = field(default=None, kw_only=True)
    # Without phases, as from a log, `other` holds a window's time and CPU seconds mean nothing.
    has_phases: bool = True
    given: Given = field(default_factory=Given)
    curves: tuple[Curve, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    training_set: TrainingSet | None = None
    # One rank's step times by when they ended, where windows sum many and would hide a slow one.
    single_steps: Trace | None = None
    watch: Watch | None = None
    launch: Launch = field(default_factory=Launch)
    collectives: tuple[CollectiveTraffic, ...] = ()  # Of the lowest rank that reported any.
    collective_waits: tuple[CollectiveWait, ...] = ()
    overheads: tuple[Overhead, ...] = ()
    setup: Setup = field(default_factory=Setup)
    stacks: tuple[SampledStack, ...] = ()
    stacks_refused: tuple[tuple[str, tuple[str, ...]], ...] = ()  # Each reason, with its nodes.
    folder: str = ""  # The job's working folder, if its stacks were sampled.
    restart_seconds: float = 0.0  # Lost between a failed attempt and this one's start.
    earlier_seconds: float = 0.0  # How long that attempt had run.
    traces: tuple[TracedRank, ...] = ()  # From the PyTorch profiler, in the order of their ranks.
    has_traced_steps: bool = False  # The windows come from those, and not from the probe or a log.
    job: ScheduledJob | None = None  # If it was found by its scheduler's id.
    environment: Environment = field(default_factory=Environment)
    around: StepsAround | None = None  # Only if this is a span of the run, and not all of it.

    @property
    def seconds(self) -> float:
        return max((node.span.seconds for node in self.nodes), default=0.0)

    @property
    def last_step(self) -> int | None:
        """The last step that had ended by the end, or 0. None if a span of the run cannot tell."""
        if not self.windows.empty:
            return int(self.windows["step"].max())
        return self.around.last_step if self.around else 0

    @property
    def has_inferred_steps(self) -> bool:
        return bool(self.watch and self.watch.steps_inferred_from)

    @property
    def nan_loss(self) -> Curve | None:
        """The main training loss, if it ends in NaN. A part of it may be NaN and do no harm."""
        losses = (each for each in self.curves if each.kind == "loss" and not each.is_evaluation)
        main = min(losses, key=lambda each: each.prominence, default=None)
        return main if main and main.nan_from_step is not None else None

    def with_link_rate(self, bytes_per_second: float) -> "Run":
        """Returns the run with a stated rate for each link, in place of its reported speed.

        A rate that nccl-tests measured is that of all the links that share a node's traffic.
        """

        def rated(node: Node) -> Node:
            rate = bytes_per_second / (node.parallel_links if self.given.is_link_measured else 1)
            speed = Trace(np.linspace(*node.span, 1000), np.full(1000, rate))
            links = node.counters.labels(LINK_BYTES, "link")
            speeds = {LINK_SPEED.series(link=link): speed for link in links if link != LOOPBACK}
            return replace(node, counters=Counters({**node.counters.traces, **speeds}))

        return replace(self, nodes=tuple(map(rated, self.nodes)))

    @property
    def clock(self) -> Node:
        """The node by whose clock a span of the whole run is given: that of the lowest rank."""
        name = self.ranks[0].node if self.ranks else None
        return next((node for node in self.nodes if node.name == name), self.nodes[0])

    def during(self, part: Span) -> "Run":
        """Returns the steps that ended in a part of the run. Ranks are cut by step, not clock."""
        windows = self.windows
        lowest = windows[windows["rank"] == windows["rank"].min()]
        steps = lowest["step"][lowest["end"].between(*part)]
        nodes = (
            replace(node, span=Span(*np.clip(part, *node.span).tolist())) for node in self.nodes
        )
        is_cut, around = part.end < self.clock.span.end, StepsAround.of(lowest, part)
        curves = (
            replace(each, nan_from_step=None)
            if is_cut and (each.nan_from_step or 0) > (around.last_step or 0)
            else each
            for each in self.curves
        )
        return replace(
            self,
            nodes=tuple(nodes),
            curves=tuple(curves),
            windows=windows[windows["step"].between(steps.min(), steps.max())],
            step_percentiles=None,
            restart_seconds=self.restart_seconds if part.start <= self.clock.span.start else 0.0,
            failure=self.failure if part.end >= self.clock.span.end else None,
            is_finished=self.is_finished and not is_cut,
            around=around,
        )


@dataclass(frozen=True)
class RunSummary:
    """What a store can say about a run without reading it."""

    run_id: str
    started: float
    seconds: float
    nodes: int
    steps: int
    attempts: int
    # "running", "finished", "failed", "killed", "imported", or "lost" from sight while it ran.
    state: str
    owner: str | None = None
    experiments: int = 0  # Of a sweep, whose `steps` are their sum.
    scheduler: str | None = None  # Of a job that was found by its id, whose `steps` are not known.


NOW_SECONDS = 15  # What a node did in this long is its state at present.


@dataclass(frozen=True)
class NodeState:
    """A node at present. Its span is the last few samples."""

    node: Node
    runs: tuple[tuple[str, str | None], ...] = ()  # The id and owner of each that is running.
    is_down: bool = False
    silent_seconds: float | None = None  # Of one that is down. None if it was never heard.
    has_collector: bool = True  # Otherwise only a job's own recorder speaks for it.
    is_recorded: bool = False  # A job is being recorded on it, whatever its collector does.
    stale_seconds: float | None = None  # The age of all this, if it could not be read again.
