"""Notices when a forward pass begins, in a job whose batches come from no `DataLoader`."""

from __future__ import annotations

import sys
from typing import Any

from .imports import after_import
from .passes import PassState
from .patches import Patcher
from .phase_timer import PhaseTimer
from .timeline import Timeline

DYNAMO = "torch._dynamo.eval_frame"
LOGGING_NODES = 16  # Autograd also records the few operations with which a loop logs its outputs.
HOOK_KEY = -1  # PyTorch numbers its own hooks from 0.


def _do_nothing(*_: Any) -> None:
    pass


class ForwardStart:
    """Detects a forward pass with a global module hook, set between passes and used once.

    torch.compile must never see the hook, or it would warn and compile again.
    """

    def __init__(self, torch: Any, timeline: Timeline, passes: PassState) -> None:
        self._torch, self._timeline, self._passes = torch, timeline, passes
        self._hooks: dict[int, Any] = {}
        self._hook: Any = None
        self._has_compiled = False
        self._sees_compiled_calls = True
        self.is_awaited = False

    def install(self, patcher: Patcher) -> None:
        modules = self._torch.nn.modules.module
        self._hooks = modules._global_forward_pre_hooks
        self._hook = patcher.bracketed(_do_nothing, self._saw_module)
        self._timeline.after_step_end.append(self._expect_next_step)
        self._timeline.on_stop.append(self.cancel)
        if hasattr(modules, "_has_any_global_hook"):  # A compiled module asks before it warns.
            patcher.bracket(modules, "_has_any_global_hook", self._before_compiled_module)

        def hook_dynamo(module: Any) -> None:
            self._sees_compiled_calls = hasattr(module, "_callback_from_stance")
            if self._sees_compiled_calls:
                patcher.watch_argument(module, "_callback_from_stance", self._before_compiled_call)

        after_import(DYNAMO, hook_dynamo)

    def expect(self) -> None:
        """Begins to wait for the next forward pass, unless a fetch will show when it can start."""
        timeline, passes = self._timeline, self._passes
        if (
            passes.fetched_at >= timeline.steps - 1
            or timeline.has_marked_data
            or passes.is_capturing
        ):
            return
        self.is_awaited = True
        if self._hook and self._sees_compiled_calls and not self._is_inside_compiled_call():
            self._hooks[HOOK_KEY] = self._hook

    def cancel(self) -> None:
        self.is_awaited = False
        self._hooks.pop(HOOK_KEY, None)

    def began(self, has_traced_input: bool = False) -> None:
        """Marks the start, unless the pass began unseen, with operations outside any module."""
        if self.is_awaited:
            self.cancel()
            if not (has_traced_input or self._passes.in_forward(LOGGING_NODES)):
                self._passes.is_computing = True
                self._timeline.mark(PhaseTimer.began_forward)

    def _expect_next_step(self) -> None:
        """Awaits the next forward pass, even in an untimed step.

        A rare slow batch would otherwise be taken for a wait for peers.
        """
        if self._timeline.is_timed or not self._timeline.has_short_steps():
            self.expect()

    def _saw_module(self, module: Any, inputs: tuple[Any, ...]) -> None:
        # torchvision's transforms are modules too, but have no parameters.
        if self._timeline.is_own_thread() and next(module.parameters(), None) is not None:
            tensors = (each for each in inputs if isinstance(each, self._torch.Tensor))
            self.began(any(tensor.grad_fn is not None for tensor in tensors))

    def _before_compiled_module(self) -> None:
        self._hooks.pop(HOOK_KEY, None)

    def _before_compiled_call(self, _: Any) -> None:
        self._has_compiled = True
        self._hooks.pop(HOOK_KEY, None)
        if self._timeline.is_own_thread():
            self.began()

    def _is_inside_compiled_call(self) -> bool:
        frame: Any = sys._getframe() if self._has_compiled else None
        while frame is not None and frame.f_globals.get("__name__") != DYNAMO:
            frame = frame.f_back
        return frame is not None
