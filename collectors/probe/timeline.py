"""Counts a rank's steps, chooses which of them are timed, and writes their records."""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Mapping
from time import perf_counter, time
from typing import TYPE_CHECKING, Any, Callable

from .environment import describe_environment
from .experiments import Experiments
from .faults import warn
from .mark_stream import MarkStream
from .notes import NoteQueue, spacing
from .overheads import Overheads
from .phase_timer import PhaseTimer
from .records import CHECKPOINT, COMMUNICATION, DATA, EVALUATION, FIRST_PHASE_FIELD, OTHER, PHASES
from .sampling import Sampling

if TYPE_CHECKING:
    from .spool import SpoolWriter
    from .spool_lookup import LateSpool

SHORT_STEP_SECONDS = 0.005  # Untimed steps that are shorter share a record,
SHARED_RECORD_SECONDS = 0.1  # up to this length.


class Timeline(MarkStream):
    """The state of one rank's steps, to which every framework hook and manual mark reports.

    In a step that is not timed, frequent hooks only count, and rare ones mark as in any other.
    Copies of `telemetry/marks.py` in users' projects call `step`, `experiment`, `enter_phase` and
    `leave_phase`, so those must keep their names.
    """

    def __init__(self, spool: str | LateSpool) -> None:
        super().__init__()
        self.spool = spool if isinstance(spool, str) else ""
        self._make_spool = None if isinstance(spool, str) else spool
        # Each returns facts about this rank, for the header of its steps file.
        self.header_sources: list[Callable[[], dict[str, Any]]] = []
        # Called after a step now and then, and told whether it was an experiment's first.
        self.reporters: list[Callable[[bool], None]] = []
        self.is_compiling: Callable[[], bool] = bool  # True while a compiler traces the caller.
        self.after_step_end: list[Callable[[], None]] = []
        self.after_every_step: Callable[[], None] | None = None  # Even one that shares a record.
        self.reset()

    def reset(self) -> None:
        """Starts afresh, as a forked child does. It writes nothing until it takes a step."""
        self.notes = NoteQueue()
        self.overheads = Overheads(self.notes)
        self._reset_marks(PhaseTimer(self._write, self.notes.add))
        self.experiments = Experiments(self._begin_experiment, self._rejoin)
        self.steps = 0  # That the host has seen end. A device, and so the timer, may be behind.
        self.has_trainer = False  # It counts the steps, and optimizers do not.
        self.is_saving = False
        self._next_report = 0
        self._may_have_begun: float | None = None
        self._has_rejoined = False
        self._marked_by_hand = False
        self._steps_found = 0
        self._writer: SpoolWriter | None = None
        self.may_sample = False  # Only PyTorch's hooks know how to leave a step untimed.
        self.is_timed = True
        self.has_marked_data = False
        self.host_phase: int | None = None  # What an untimed step is waiting for, if anything.
        self.fetch_seconds = 0.0  # The wait for data in this step, by the host's clock.
        self._sampling = Sampling()
        self._next_timed = 0

    def found_steps(self, steps: int, by_trainer: bool = False) -> bool:
        """Ends steps that a framework's hooks saw, and returns whether they counted.

        A trainer overrules the optimizer's hooks, and manual marks overrule both.
        """
        counts = not self._marked_by_hand and (by_trainer or not self.has_trainer)
        if counts:
            self._steps_found += steps
            self._end_step(steps)
        return counts

    def step(self) -> None:
        """Ends a step, for `telemetry.step()`."""
        if self.is_compiling():
            return
        self.thread = get_ident()
        counted_already = self._steps_found and not self._marked_by_hand
        self._marked_by_hand = True
        if not counted_already:
            self._end_step(1)

    def experiment(self) -> None:
        """Begins an experiment, for `telemetry.experiment()`."""
        if not self.is_compiling():
            self.experiments.begin_by_hand(self.steps)
            self.may_begin_experiment()
            self.mark(PhaseTimer.begin_experiment, time(), True, False)
            self.report_soon()

    def has_short_steps(self) -> bool:
        return self._sampling.step_seconds <= SHORT_STEP_SECONDS

    def may_begin_experiment(self) -> None:
        """Marks where a new experiment would begin, as when an optimizer is made."""
        if self.is_own_thread():
            self._post_counts()
            self.mark(PhaseTimer.may_begin_experiment)
        self._may_have_begun = time()

    def report_soon(self) -> None:
        self._next_report = 0

    def set_gradient_bytes(self, size: int) -> None:
        self.post(PhaseTimer.set_gradient_bytes, size)

    def report(self, values: Mapping[Any, Any], is_evaluation: bool = False) -> None:
        """Adds losses, scores or rates, as they stand after the newest step."""
        self.notes.add_values(self.steps, self.experiments.began, values, is_evaluation)

    def enter_phase(self, name: str) -> bool:
        """Enters a phase for `telemetry.phase()`, and returns whether it did.

        A background thread does not, as what it waits for costs the step nothing.
        """
        if self.is_compiling() or get_ident() != self.thread:
            return False
        if name not in PHASES:
            warn(f"phase {name!r} is booked as other. The phases are {', '.join(PHASES[:-1])}.")
            self.mark(PhaseTimer.enter, OTHER)
        elif name == PHASES[COMMUNICATION]:
            self.traffic.add_unknown()
            self.mark(PhaseTimer.enter_wait, False, None)
        else:
            self.has_marked_data |= name == PHASES[DATA]
            self.mark(PhaseTimer.enter, PHASES.index(name))
        return True

    def leave_phase(self) -> None:
        self.mark(PhaseTimer.leave)

    def _progress(self) -> tuple[int, str]:
        """Returns a count that rises while the job works, and the present phase.

        It runs on the spool's thread, which may not ask the GPU how far it has come.
        """
        progress, phase = self._marks + self.steps, self.host_phase
        mark = self.device.last_mark() if self.device else None
        if phase is None and mark is not None:
            _, entry, arguments = mark
            entered = arguments[0] if entry is PhaseTimer.enter else None
            phase = COMMUNICATION if entry is PhaseTimer.enter_wait else entered
        elif phase is None and not (self.device and self.is_unmarked):
            phase = self.timer.phase
        return progress, "gpu" if phase is None else PHASES[phase]

    def _begin_experiment(self) -> None:
        began = self._may_have_begun or time()
        self.mark(PhaseTimer.begin_experiment, began, False, self._has_rejoined)
        self._next_timed = 0
        self.report_soon()

    def _rejoin(self, since: int) -> None:
        self._has_rejoined = True
        self.notes.add("rejoined", self.steps, since=since)

    def _end_step(self, steps: int) -> None:
        try:
            if self.stopped or (self.device is not None and self.device.capturing()):
                return
            if self.device is not None and self._marked_by_hand:
                self.device.follow_current_stream()  # Graphs warm up on another.
            if self._writer is None:
                self._open_spool()
            if self.experiments.new_learners:
                self.experiments.assign_new_learners(self.steps)
            self._may_have_begun = None
            self.steps += steps
            if self.steps >= self._next_report:
                taken = self.steps - self.experiments.began
                self._next_report = self.steps + spacing(taken)
                self.overheads.report(self.steps, is_first_step=taken == steps)
                for reporter in self.reporters:
                    reporter(taken == steps)
            if not (self.is_unmarked and self._shares_record(steps)):
                self._record_step(steps)
            if self.after_every_step is not None:
                self.after_every_step()
        except Exception as error:
            self.stop(error)

    def _shares_record(self, steps: int) -> bool:
        """Sets a short untimed step aside for a record of many. A slow one gets its own."""
        now = perf_counter()
        if max(now - self._shared_until, self._sampling.step_seconds) > SHORT_STEP_SECONDS:
            return False
        self._shared += steps
        self._shared_until = now
        self._shared_fetch += self.fetch_seconds
        self.fetch_seconds = 0.0
        if self.steps + 1 >= self._next_timed or now - self._shared_from > SHARED_RECORD_SECONDS:
            self._end_shared_steps(float("inf"))
            self._begin_step()
        return True

    def _record_step(self, steps: int) -> None:
        self._post_counts()
        self.mark(PhaseTimer.end_step, steps, time(), self.fetch_seconds, self.is_timed)
        self.fetch_seconds = 0.0
        self._begin_step()

    def _begin_step(self) -> None:
        if self.may_sample and self.is_timed:
            began, marks = self.experiments.began, self._marks - self._marks_before
            on_device = self.device is not None
            taken = self._sampling.next_timed(self.steps - began, marks, on_device)
            self._next_timed = began + taken
        self.is_timed = self.steps + 1 >= self._next_timed
        self.is_unmarked, self._marks_before = not self.is_timed, self._marks
        self._shared_from = self._shared_until = perf_counter()
        for action in self.after_step_end:
            action()

    def _open_spool(self) -> None:
        """Opens the spool as the host ends its first step. The GPU may get there too late."""
        from .exits import ExitWatch
        from .identity import identify
        from .ptrace import allow_stack_sampler
        from .spool import SpoolWriter, at_exit

        facts = identify()
        for describe in self.header_sources:
            facts.update(describe())
        if self._make_spool:
            self.spool = self._make_spool(facts)
        self.notes.rank = facts["rank"]
        self._exit = ExitWatch()
        self._writer = SpoolWriter(self.spool, facts, self._progress, self.notes.queue)
        at_exit(self.finish)
        allow_stack_sampler(self.spool)
        if self.notes.is_first_rank:
            self.notes.add("environment", 0, **describe_environment())

    def _write(self, record: tuple[float, ...], is_timed: bool) -> None:
        if self.may_sample:
            seconds = record[FIRST_PHASE_FIELD : FIRST_PHASE_FIELD + len(PHASES)]
            regular = sum(seconds) - seconds[CHECKPOINT] - seconds[EVALUATION]
            self._sampling.saw(regular / record[1], is_timed)
        if self._writer is not None:
            self._writer.add(record)

    def finish(self) -> None:
        """Writes the last steps and how the rank ended. Later calls do nothing."""
        if self._writer is None or self._writer.is_closing:  # A forked child has no writer.
            return
        try:
            if self._shared:
                self._end_shared_steps(self._shared_until - self._shared_from)
            if not self.stopped:
                self._await_last_events()
            self.overheads.report(self.steps, is_last=True)
            self.timer.report_exit(self._exit.has_failed())
        except Exception as error:
            self.stop(error)
        self._writer.close()
