"""Counts a CUDA graph's replays as the passes, collectives and updates that it has captured."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from .backward import BackwardHooks
from .forward import ForwardStart
from .passes import PassState
from .patches import Patcher
from .timeline import Timeline
from .traffic import ACTIVATIONS, CollectiveCall
from .updates import UpdateHooks
from .waits import WaitTracker


class CapturedGraph:
    """What one CUDA graph holds."""

    def __init__(self, backward_passes: int, launches: int) -> None:
        self.passes_before, self.launches_before = backward_passes, launches
        self.backward_passes = 0
        self.launches: list[CollectiveCall] = []
        self.optimizers: list[Callable[[], Any]] = []


class CudaGraphHooks:
    """Hooks the capture and replay of CUDA graphs.

    No event can go inside a graph, so its waits count as compute and its bytes as untimed.
    """

    def __init__(
        self,
        torch: Any,
        timeline: Timeline,
        passes: PassState,
        waits: WaitTracker,
        forward: ForwardStart,
        backward: BackwardHooks,
        updates: UpdateHooks,
    ) -> None:
        self._torch, self._timeline, self._passes = torch, timeline, passes
        self._waits, self._forward = waits, forward
        self._backward, self._updates = backward, updates
        self._known: weakref.WeakKeyDictionary[Any, CapturedGraph] = weakref.WeakKeyDictionary()
        self._capturing: CapturedGraph | None = None

    def install(self, patcher: Patcher) -> None:
        graph = self._torch.cuda.CUDAGraph
        patcher.bracket(graph, "capture_begin", self._begin_capture, self._after_begin)
        for name in ("capture_end_pre", "capture_end"):
            if hasattr(graph, name):
                patcher.bracket(graph, name, lambda *_: True, self._end_capture)
        patcher.bracket(graph, "replay", self._before_replay, self._after_replay)

    def _begin_capture(self, graph: Any, *_: Any, **__: Any) -> bool:
        self._forward.cancel()
        self._passes.has_gradients = False
        launches = len(self._timeline.traffic.launches)
        self._known[graph] = self._capturing = CapturedGraph(
            self._passes.steps.backward_passes, launches
        )
        self._set_capturing(True)
        return True

    def _after_begin(self, *_: Any) -> None:
        if not self._torch.cuda.is_current_stream_capturing():  # It failed.
            self._end_capture()

    def _end_capture(self, *_: Any) -> None:
        captured, self._capturing = self._capturing, None
        if captured is None:
            return
        steps, launches = self._passes.steps, self._timeline.traffic.launches
        captured.backward_passes = steps.backward_passes - captured.passes_before
        steps.backward_passes = captured.passes_before
        captured.optimizers = list(map(weakref.ref, self._updates.captured))
        self._updates.captured.clear()
        captured.launches = launches[captured.launches_before :]
        del launches[captured.launches_before :]
        for launch in captured.launches:
            launch.is_untimed = True
            if launch.flow.carries == ACTIVATIONS:  # The next layer needs them.
                launch.blocking_share = 1.0
        self._set_capturing(False)

    def _set_capturing(self, is_capturing: bool) -> None:
        self._passes.is_capturing = is_capturing
        if clock := self._passes.clock:
            clock.is_capturing = is_capturing
        self._waits.set_capturing(is_capturing)

    def _before_replay(self, graph: Any) -> CapturedGraph | None:
        passes, captured = self._passes, self._known.get(graph)
        if captured is None or passes.is_capturing or not passes.is_training_thread():
            return None
        if not passes.in_backward:
            if captured.backward_passes or captured.optimizers:
                passes.use_gpu(self._torch.device("cuda", self._torch.cuda.current_device()))
            if captured.backward_passes or not captured.optimizers:
                self._forward.began()
            if captured.backward_passes and not self._timeline.is_unmarked:
                self._backward.mark_start()
        return captured

    def _after_replay(self, captured: CapturedGraph, _: Any) -> None:
        for launch in captured.launches:
            self._timeline.traffic.add(launch)
        self._passes.steps.backward_passes += captured.backward_passes
        if not self._passes.in_backward:
            if captured.backward_passes:
                self._passes.is_computing = True
                self._backward.ended(may_be_step=True)
            for optimizer in filter(None, (reference() for reference in captured.optimizers)):
                self._updates.ended(optimizer)
