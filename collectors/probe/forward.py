"""Notices when a forward pass begins, in a job whose batches come from no `DataLoader`."""

from __future__ import annotations

import sys
from typing import Any

from .imports import after_import
from .ledger import Ledger
from .passes import Passes
from .patches import Patcher
from .timeline import Timeline

DYNAMO = "torch._dynamo.eval_frame"
HOOK_KEY = -1  # PyTorch numbers its own hooks from 0.


class ForwardStart:
    """A global hook on modules is set between passes, and taken out by the first that is called.

    torch.compile must never see it, or it would warn and compile again.
    """

    def __init__(self, torch: Any, timeline: Timeline, passes: Passes) -> None:
        self._torch, self._timeline, self._passes = torch, timeline, passes
        self._hooks: dict[int, Any] = {}
        self._hook: Any = None
        self._has_compiled = False
        self._sees_compiled_calls = True
        self.is_awaited = False

    def install(self, patcher: Patcher) -> None:
        modules = self._torch.nn.modules.module
        self._hooks, self._hook = modules._global_forward_pre_hooks, patcher.hook(self._saw_module)
        if hasattr(modules, "_has_any_global_hook"):  # A compiled module asks before it warns.
            patcher.bracket(modules, "_has_any_global_hook", self._before_compiled_module)

        def hook_dynamo(module: Any) -> None:
            self._sees_compiled_calls = hasattr(module, "_callback_from_stance")
            if self._sees_compiled_calls:
                patcher.bracket(module, "_callback_from_stance", self._before_compiled_call)

        after_import(DYNAMO, hook_dynamo)

    def expect(self) -> None:
        """Begins to wait for the next forward pass."""
        if self._timeline.has_marked_data or self._passes.is_capturing:
            return
        self.is_awaited = True
        if self._hook and self._sees_compiled_calls and not self._is_inside_compiled_call():
            self._hooks[HOOK_KEY] = self._hook

    def cancel(self) -> None:
        self.is_awaited = False
        self._hooks.pop(HOOK_KEY, None)

    def began(self) -> None:
        """Marks the start, unless autograd has recorded work already: then it began unseen."""
        if self.is_awaited:
            self.cancel()
            if not self._passes.in_forward():
                self._passes.is_computing = True
                self._timeline.mark(Ledger.began_forward)

    def _saw_module(self, module: Any) -> None:
        # torchvision's transforms are modules too, but have no parameters.
        if self._timeline.is_own_thread() and next(module.parameters(), None) is not None:
            self.began()

    def _before_compiled_module(self) -> None:
        self._hooks.pop(HOOK_KEY, None)

    def _before_compiled_call(self, callback: Any) -> None:
        if callback is not None:  # Or it is a function that is kept from the compiler.
            self._has_compiled = True
            self._hooks.pop(HOOK_KEY, None)
            if self._timeline.is_own_thread():
                self.began()

    def _is_inside_compiled_call(self) -> bool:
        frame: Any = sys._getframe() if self._has_compiled else None
        while frame is not None and frame.f_globals.get("__name__") != DYNAMO:
            frame = frame.f_back
        return frame is not None
