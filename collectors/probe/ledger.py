"""Books every moment of a rank's time to one phase, and closes the books at each step."""

from __future__ import annotations

from typing import Callable, NamedTuple

from .estimates import Division, Estimates
from .records import CHECKPOINT, COMMUNICATION, COMPUTE, DATA, EVALUATION, OPTIMIZER, OTHER, PHASES
from .traffic import NO_TRAFFIC, Totals

MOST_OPEN_PASSES = 16
LARGEST_BYTE = 255


class _Books(NamedTuple):
    seconds: list[float]
    cpu: list[float]
    batches: int
    workers: int
    traffic: Totals


class Ledger:
    """Has no clock: it is told the time, which for a GPU is known only later.

    Some time can be named only afterwards. It was a forward pass if a backward pass follows, and
    an evaluation if none does.
    """

    def __init__(
        self, on_step: Callable[[tuple[float, ...], bool], None], on_note: Callable[..., None]
    ) -> None:
        self._on_step, self._on_note = on_step, on_note
        self._gradient_bytes = 0
        self._last_payload_bytes = 0.0
        self._most_cores: int | None = None
        self._step = 0
        self._now: float | None = None
        self._cpu_now = 0.0
        self._entered: list[int] = []
        self._ambient = OTHER  # The phase while none is entered.
        self._after_backward = COMPUTE
        self._optimizer_seconds_before = 0.0
        self._has_batch = self._in_backward = self._is_local_wait = False
        self.estimates = Estimates()
        self._workers = 0
        self._evaluated = False
        self._before_evaluation = (0, 0, OTHER, False)
        self._open_books()

    def _open_books(self) -> None:
        self._seconds = [0.0] * len(PHASES)
        self._cpu = [0.0] * len(PHASES)
        self._passes: dict[int, _Books] = {}
        self._between: _Books | None = None
        self._batches = 0
        self._traffic = NO_TRAFFIC
        self._local_wait = self._before_forward = 0.0
        self._other_before = (0.0, 0.0)  # Seconds and CPU seconds, as the last update ended.
        self._compute_before: tuple[float, float] | None = None  # As a backward pass ended.
        self._starved: bool | None = None
        self._evaluated_last_step, self._evaluated = self._evaluated, False

    def _books(self) -> _Books:
        return _Books(self._seconds[:], self._cpu[:], self._batches, self._workers, self._traffic)

    @property
    def phase(self) -> int:
        return (self._entered[-1:] or [self._ambient])[0]

    def advance(self, now: float, cpu: float | None) -> None:
        """`cpu` is the training thread's CPU time, or None when another thread reports."""
        phase = self._entered[-1] if self._entered else self._ambient
        if self._now is not None:
            seconds = now - self._now if now > self._now else 0.0
            self._seconds[phase] += seconds
            if phase == COMMUNICATION and self._is_local_wait:
                self._local_wait += seconds
            if cpu is not None:
                if self._most_cores is not None:
                    self._cpu_now = max(self._cpu_now, cpu - seconds * self._most_cores)
                if cpu > self._cpu_now:
                    self._cpu[phase] += cpu - self._cpu_now
        self._now = now
        if cpu is not None:
            self._cpu_now = cpu

    def change_cpu_clock(self, cpu: float, most_cores: int | None) -> None:
        self._cpu_now, self._most_cores = cpu, most_cores

    def set_gradient_bytes(self, size: int) -> None:
        self._gradient_bytes = size

    def enter(self, phase: int) -> None:
        """What a loader, a checkpoint or an evaluation does inside is part of its cost."""
        outer = self._entered[-1] if self._entered else OTHER
        absorbed = outer in (DATA, CHECKPOINT) or (outer == EVALUATION and phase != CHECKPOINT)
        self._entered.append(outer if absorbed else phase)

    def leave(self) -> None:
        if self._entered:
            self._entered.pop()

    def enter_wait(self, is_local: bool) -> None:
        """`is_local` if it is for ranks on this node alone."""
        self.enter(COMMUNICATION)
        self._is_local_wait = is_local

    def add_counts(self, batches: int, traffic: Totals) -> None:
        self._batches += batches
        if traffic is not NO_TRAFFIC:
            self._traffic = self._traffic.plus(traffic)

    def enter_flush(self) -> None:
        """An fsync belongs to a checkpoint if this step has saved one."""
        self.enter(CHECKPOINT if self._seconds[CHECKPOINT] else self.phase)

    def got_batch(self, workers: int) -> None:
        self.leave()
        self._ambient, self._has_batch, self._workers = COMPUTE, True, workers
        self._batches += 1
        self._compute_before = None

    def move_to_data(self, seconds: float) -> None:
        """Books a fetch whose own marks took no time, out of the phases around it."""
        for phase in (OTHER, COMPUTE):
            taken = min(seconds, self._seconds[phase])
            self._move(phase, DATA, taken)
            seconds -= taken

    def began_forward(self) -> None:
        """What came since the last update or backward pass is `other`: it is neither pass."""
        if self._compute_before is not None:
            seconds, cpu = self._compute_before
            self._move(COMPUTE, OTHER, self._seconds[COMPUTE] - seconds, self._cpu[COMPUTE] - cpu)
        self._ambient, self._has_batch, self._compute_before = COMPUTE, True, None
        self._before_forward = self._seconds[OTHER]

    def open_pass(self, key: int) -> None:
        """Starts what will have been an evaluation if it closes before any backward pass."""
        if len(self._passes) >= MOST_OPEN_PASSES:
            del self._passes[next(iter(self._passes))]
        self._passes[key] = self._books()

    def close_pass(self, key: int) -> None:
        if key not in self._passes:
            return
        seconds, cpu, batches, workers, *_ = self._passes.pop(key)
        self._evaluated = True
        if self._evaluated_last_step:
            return  # What happens in every step, such as a teacher's pass, is part of the step.
        for phase in range(len(PHASES)):
            if phase not in (CHECKPOINT, EVALUATION):
                self._move(phase, EVALUATION, self._seconds[phase] - seconds[phase])
                self._cpu[phase] = min(self._cpu[phase], cpu[phase])
        self._batches, self._workers = batches, workers

    def forget_passes(self) -> None:
        self._passes.clear()

    def enter_evaluation(self) -> None:
        """One that a trainer declares, so that nothing has to be inferred."""
        if EVALUATION not in self._entered:
            self._before_evaluation = (self._batches, self._workers, self._ambient, self._has_batch)
        self.enter(EVALUATION)

    def leave_evaluation(self) -> None:
        self.leave()
        self.forget_passes()
        self._batches, self._workers, self._ambient, self._has_batch = self._before_evaluation

    def began_backward(self) -> None:
        self._passes.clear()
        if self._ambient == OPTIMIZER:  # A closure: its forward pass ran inside `step`.
            forward = self._seconds[OPTIMIZER] - self._optimizer_seconds_before
            self._move(OPTIMIZER, COMPUTE, forward)
        elif not self._has_batch:
            seconds, cpu = self._other_before
            self._move(OTHER, COMPUTE, self._seconds[OTHER] - seconds, self._cpu[OTHER] - cpu)
        self._compute_before = None
        self._after_backward = OPTIMIZER if self._ambient == OPTIMIZER else COMPUTE
        self._ambient, self._in_backward = COMPUTE, True

    def ended_backward(self) -> None:
        self._ambient, self._in_backward = self._after_backward, False
        self._compute_before = (self._seconds[COMPUTE], self._cpu[COMPUTE])

    def saw_device(self, idle: bool) -> None:
        """A step is starved if the GPU had caught up with the host at every look."""
        self._starved = idle and self._starved is not False

    def began_optimizer(self) -> None:
        self._ambient, self._optimizer_seconds_before = OPTIMIZER, self._seconds[OPTIMIZER]

    def ended_optimizer(self) -> None:
        """Some jobs update each parameter during the backward pass, which then goes on."""
        self._ambient, self._has_batch = COMPUTE if self._in_backward else OTHER, False
        self._other_before, self._compute_before = (self._seconds[OTHER], self._cpu[OTHER]), None

    def may_begin(self) -> None:
        """If the step under way turns out to be a new experiment's first, it began here."""
        self._between = self._books()

    def begin_experiment(self, unix_time: float, by_hand: bool, is_in_doubt: bool) -> None:
        """What came between the experiments leaves the books, unless they may prove to be one."""
        between, self._between = self._between, None
        if between and not by_hand and self._were_weights_exchanged(between):
            return
        after = self._outside_steps(between.seconds if between else [0.0] * len(PHASES))
        self._on_note("experiment", self._step, time=unix_time, by_hand=by_hand, **after)
        if between and not is_in_doubt:
            self._drop(between)

    def _were_weights_exchanged(self, between: _Books) -> bool:
        """Local steps and then an exchange are a federated round, even with a new model."""
        half = self._gradient_bytes / 2
        return self._last_payload_bytes < half and not between.traffic.payload_bytes < half

    def _drop(self, books: _Books) -> None:
        left = [now - then for now, then in zip(self._seconds, books.seconds)]
        renamed = -sum(seconds for seconds in left if seconds < 0)
        for phase in (EVALUATION, COMPUTE):  # Where time goes that is named afterwards.
            taken = max(min(renamed, left[phase]), 0.0)
            left[phase] -= taken
            renamed -= taken
        self._seconds = [max(seconds, 0.0) for seconds in left]
        cpu = zip(self._cpu, books.cpu, self._seconds)
        self._cpu = [min(max(now - then, 0.0), most) for now, then, most in cpu]
        self._batches = max(self._batches - books.batches, 0)
        self._traffic = self._traffic.plus(books.traffic, -1)
        self._passes.clear()

    def note_exit(self, has_failed: bool) -> None:
        self._on_note("exit", self._step, failed=has_failed, **self._outside_steps(self._seconds))

    @staticmethod
    def _outside_steps(seconds: list[float]) -> dict[str, float]:
        return {PHASES[phase]: seconds[phase] for phase in (EVALUATION, CHECKPOINT)}

    def end_step(self, steps: int, unix_time: float, fetch_seconds: float, is_timed: bool) -> None:
        """`fetch_seconds` is the host's wait for those batches that were not marked."""
        division = Division(self._seconds, self._cpu, self._local_wait, bool(self._starved))
        if not is_timed:
            division = self.estimates.divide(division, steps, fetch_seconds, self._before_forward)
        elif self._step:  # The first is start-up.
            self.estimates.add_timed(division, steps, fetch_seconds)
        self._write(division, steps, unix_time, is_timed)
        self.ended_optimizer()
        self._open_books()

    def end_earlier_steps(
        self, steps: int, unix_time: float, fetch_seconds: float, seconds: float
    ) -> None:
        """Ends untimed steps that took the first `seconds` since the last mark."""
        whole, cpu = self._seconds[OTHER], self._cpu[OTHER]
        share = min(seconds / whole, 1.0) if whole else 1.0
        self._seconds[OTHER], self._cpu[OTHER] = share * whole, share * cpu
        self.end_step(steps, unix_time, fetch_seconds, False)
        self._seconds[OTHER], self._cpu[OTHER] = (1 - share) * whole, (1 - share) * cpu

    def _write(self, division: Division, steps: int, unix_time: float, is_timed: bool) -> None:
        self._step += steps
        seconds, cpu, traffic = division.seconds, division.cpu, self._traffic
        self._on_step(
            (
                self._step,
                steps,
                unix_time,
                *seconds,
                cpu[DATA],
                cpu[COMPUTE] + cpu[OPTIMIZER],
                cpu[OTHER],
                seconds[COMPUTE] if division.is_starved else 0.0,
                int(traffic.collectives),
                traffic.payload_bytes,
                self._gradient_bytes,
                self._batches,
                min(self._workers, LARGEST_BYTE),
                min(steps, LARGEST_BYTE) if is_timed else 0,
                min(division.local_wait, seconds[COMMUNICATION]),
                traffic.sent_bytes,
                traffic.gradient_bytes,
                traffic.untimed_bytes,
                traffic.blocking_bytes,
            ),
            is_timed,
        )
        self._last_payload_bytes = traffic.payload_bytes

    def _move(self, source: int, target: int, seconds: float, cpu: float = 0.0) -> None:
        seconds, cpu = max(seconds, 0.0), max(cpu, 0.0)
        self._cpu[source] -= cpu
        self._cpu[target] += cpu
        self._seconds[source] -= seconds
        self._seconds[target] += seconds
