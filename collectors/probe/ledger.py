"""Books every moment of a rank's time to one phase, and closes the books at each step."""

from __future__ import annotations

from typing import Callable, NamedTuple

from .records import CHECKPOINT, COMPUTE, DATA, EVALUATION, OPTIMIZER, OTHER, PHASES

MOST_OPEN_PASSES = 16


class _Books(NamedTuple):
    seconds: list[float]
    cpu: list[float]
    batches: int
    workers: int
    collectives: int
    payload_bytes: float


class Ledger:
    """Has no clock: it is told the time, which for a GPU is known only later.

    Some time can be named only afterwards. It was a forward pass if a backward pass follows, and
    an evaluation if none does.
    """

    def __init__(
        self, on_step: Callable[[tuple[float, ...]], None], on_note: Callable[..., None]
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
        self._has_batch = self._in_backward = False
        self._workers = 0
        self._evaluated = False
        self._before_evaluation = (0, 0, OTHER, False)
        self._open_books()

    def _open_books(self) -> None:
        self._seconds = [0.0] * len(PHASES)
        self._cpu = [0.0] * len(PHASES)
        self._passes: dict[int, _Books] = {}
        self._between: _Books | None = None
        self._collectives = self._batches = 0
        self._payload_bytes = 0.0
        self._starved: bool | None = None
        self._evaluated_last_step, self._evaluated = self._evaluated, False

    def _books(self) -> _Books:
        counts = (self._batches, self._workers, self._collectives, self._payload_bytes)
        return _Books(self._seconds[:], self._cpu[:], *counts)

    @property
    def phase(self) -> int:
        return (self._entered[-1:] or [self._ambient])[0]

    def is_computing(self) -> bool:
        """If so, a backward pass can begin or end without moving any time to another phase."""
        return self._has_batch and self._ambient == self._after_backward == COMPUTE

    def advance(self, now: float, cpu: float | None) -> None:
        """`cpu` is the training thread's CPU time, or None when another thread reports."""
        phase = self._entered[-1] if self._entered else self._ambient
        if self._now is not None:
            seconds = now - self._now if now > self._now else 0.0
            self._seconds[phase] += seconds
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

    def enter_collective(self, phase: int, payload_bytes: float) -> None:
        self.enter(phase)
        self._collectives += 1
        self._payload_bytes += payload_bytes

    def enter_flush(self) -> None:
        """An fsync belongs to a checkpoint if this step has saved one."""
        self.enter(CHECKPOINT if self._seconds[CHECKPOINT] else self.phase)

    def got_batch(self, workers: int) -> None:
        self.leave()
        self._ambient, self._has_batch, self._workers = COMPUTE, True, workers
        self._batches += 1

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
            self._move(OTHER, COMPUTE, self._seconds[OTHER])
            self._cpu[COMPUTE] += self._cpu[OTHER]
            self._cpu[OTHER] = 0.0
        self._after_backward = OPTIMIZER if self._ambient == OPTIMIZER else COMPUTE
        self._ambient, self._in_backward = COMPUTE, True

    def ended_backward(self) -> None:
        self._ambient, self._in_backward = self._after_backward, False

    def saw_device(self, idle: bool) -> None:
        """A step is starved if the GPU had caught up with the host at every look."""
        self._starved = idle and self._starved is not False

    def began_optimizer(self) -> None:
        self._ambient, self._optimizer_seconds_before = OPTIMIZER, self._seconds[OPTIMIZER]

    def ended_optimizer(self) -> None:
        """Some jobs update each parameter during the backward pass, which then goes on."""
        self._ambient, self._has_batch = COMPUTE if self._in_backward else OTHER, False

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
        return self._last_payload_bytes < half and not between.payload_bytes < half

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
        self._collectives -= books.collectives
        self._payload_bytes -= books.payload_bytes
        self._passes.clear()

    def note_exit(self, has_failed: bool) -> None:
        self._on_note("exit", self._step, failed=has_failed, **self._outside_steps(self._seconds))

    @staticmethod
    def _outside_steps(seconds: list[float]) -> dict[str, float]:
        return {PHASES[phase]: seconds[phase] for phase in (EVALUATION, CHECKPOINT)}

    def end_step(self, steps: int, unix_time: float) -> None:
        self._step += steps
        seconds, cpu = self._seconds, self._cpu
        self._on_step(
            (
                self._step,
                steps,
                unix_time,
                *seconds,
                cpu[DATA],
                cpu[COMPUTE] + cpu[OPTIMIZER],
                cpu[OTHER],
                seconds[COMPUTE] if self._starved else 0.0,
                self._collectives,
                self._payload_bytes,
                self._gradient_bytes,
                self._batches,
                min(self._workers, 255),
                min(steps, 255),
                *(0.0,) * 5,
            )
        )
        self._last_payload_bytes = self._payload_bytes
        self.ended_optimizer()
        self._open_books()

    def _move(self, source: int, target: int, seconds: float) -> None:
        seconds = max(seconds, 0.0)
        self._seconds[source] -= seconds
        self._seconds[target] += seconds
