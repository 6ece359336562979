"""Tracks where a PyTorch job is in its step, as the host sees it. All hooks share this state."""

from __future__ import annotations

from _thread import get_ident
from time import perf_counter
from typing import Any

from .device import DeviceClock
from .phase_timer import PhaseTimer
from .steps import StepCounter
from .timeline import Timeline


class PassState:
    def __init__(self, torch: Any, timeline: Timeline) -> None:
        self._torch, self._timeline = torch, timeline
        # Counts the autograd nodes that this thread has made, so it moves only in a forward pass.
        self._nodes_made = getattr(torch._C._autograd, "_get_sequence_nr", int)
        self.reset()

    def reset(self) -> None:
        self.steps = StepCounter()
        self.clock: DeviceClock | None = None  # The timeline keeps a parent's alive.
        self.on_cpu = self.in_backward = self.has_gradients = self.is_capturing = False
        self.in_update = self.in_eval_mode = False
        self.fetched_at = -2  # The steps that had ended by the last fetch from a `DataLoader`.
        self.is_computing = False  # The timer has been told that a forward pass is under way.
        self._nodes_before = self._nodes_made()

    def is_training_thread(self) -> bool:
        """True on the training thread, and on autograd's own thread during its backward pass."""
        return get_ident() == self._timeline.thread or (
            self.in_backward and self._torch._C._current_graph_task_id() != -1
        )

    def in_forward(self, min_nodes: int = 1) -> bool:
        """Whether autograd has recorded `min_nodes` since the last backward pass or update."""
        return not self.in_backward and abs(self._nodes_made() - self._nodes_before) >= min_nodes

    def ended_backward(self) -> None:
        self.in_backward, self.has_gradients = False, True
        self._nodes_before = self._nodes_made()

    def ended_update(self) -> None:
        self.has_gradients = self.is_computing = self.in_update = self.in_eval_mode = False
        self._nodes_before = self._nodes_made()

    def check_device_idle(self) -> None:
        """Tells the timer whether the GPU has run all that the host has launched."""
        if self._timeline.is_timed and (clock := self.clock) and not clock.capturing():
            self._timeline.post(PhaseTimer.saw_device, clock.has_caught_up())

    def use_device_of(self, loss: Any) -> None:
        if getattr(loss, "is_cuda", False):
            self.use_gpu(loss.device)
        else:
            self.on_cpu = getattr(loss, "is_cpu", False)

    def use_gpu(self, device: Any) -> None:
        """Makes this device's current stream the compute stream, on which phases are timed."""
        if self.is_capturing or self._torch.cuda.is_current_stream_capturing():
            return
        self.clock = self.clock or DeviceClock(self._torch, device, perf_counter())
        self.clock.follow_current_stream()
        self._timeline.device, self._timeline.timer.estimator.is_on_device = self.clock, True
