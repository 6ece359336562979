"""Books every moment of a rank's time to one phase, and closes the books at each step."""

from __future__ import annotations

from typing import Callable

from .records import CHECKPOINT, COMPUTE, DATA, EVALUATION, OPTIMIZER, OTHER, PHASES

MOST_OPEN_PASSES = 16


class Ledger:
    """Has no clock: it is told the time, which for a GPU is known only later.

    Some time can be named only afterwards. It was a forward pass if a backward pass follows, and
    an evaluation if none does.
    """

    def __init__(self, on_step: Callable[[tuple[float, ...]], None]) -> None:
        self.gradient_bytes = 0
        self._on_step = on_step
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
        self._open_books()

    def _open_books(self) -> None:
        self._seconds = [0.0] * len(PHASES)
        self._cpu = [0.0] * len(PHASES)
        self._passes: dict[int, tuple[list[float], list[float], int, int]] = {}
        self._collectives = self._batches = 0
        self._payload_bytes = 0.0
        self._starved: bool | None = None
        self._evaluated_last_step, self._evaluated = self._evaluated, False

    @property
    def phase(self) -> int:
        return (self._entered[-1:] or [self._ambient])[0]

    def advance(self, now: float, cpu: float | None) -> None:
        """`cpu` is the training thread's CPU time, or None when another thread reports."""
        phase = self._entered[-1] if self._entered else self._ambient
        if self._now is not None:
            self._seconds[phase] += max(now - self._now, 0.0)
            if cpu is not None:
                self._cpu[phase] += max(cpu - self._cpu_now, 0.0)
        self._now = now
        if cpu is not None:
            self._cpu_now = cpu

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
        self._passes[key] = (self._seconds[:], self._cpu[:], self._batches, self._workers)

    def close_pass(self, key: int) -> None:
        if key not in self._passes:
            return
        seconds, cpu, batches, workers = self._passes.pop(key)
        self._evaluated = True
        if self._evaluated_last_step:
            return  # What happens in every step, such as a teacher's pass, is part of the step.
        for phase in range(len(PHASES)):
            if phase not in (CHECKPOINT, EVALUATION):
                self._move(phase, EVALUATION, self._seconds[phase] - seconds[phase])
                self._cpu[phase] = min(self._cpu[phase], cpu[phase])
        self._batches, self._workers = batches, workers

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
                self.gradient_bytes,
                self._batches,
                self._workers,
            )
        )
        self.ended_optimizer()
        self._open_books()

    def _move(self, source: int, target: int, seconds: float) -> None:
        seconds = max(seconds, 0.0)
        self._seconds[source] -= seconds
        self._seconds[target] += seconds
