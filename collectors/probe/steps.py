"""Decides which optimizer calls end a step."""

from __future__ import annotations

import weakref
from typing import Any, Callable


class StepCounter:
    """A step runs from one update by the leading optimizer to its next.

    A call is an update only if a backward pass came since that optimizer's last call. That
    discounts calls for each parameter group and optimizers that wrap others. The first optimizer to
    update leads, until it is gone or another updates twice without it.
    """

    def __init__(self) -> None:
        self.backward_passes = 0
        self._lead: Callable[[], Any] = lambda: None
        # Not by `id`: a new optimizer may get the address of one that was freed.
        self._called_at: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._updated: weakref.WeakSet[Any] = weakref.WeakSet()

    def steps_ended(self, optimizer: Any) -> int:
        """Returns how many steps this optimizer call ends: 0, 1, or 2 if it takes the lead."""
        # Gradients may come from `autograd.grad`, with no backward pass to go by.
        if self.backward_passes and self._called_at.get(optimizer) == self.backward_passes:
            return 0
        self._called_at[optimizer] = self.backward_passes
        lead = self._lead()
        if lead is optimizer:
            self._updated.clear()
            return 1
        has_updated = optimizer in self._updated
        if lead is not None and not has_updated:
            self._updated.add(optimizer)
            return 0
        self._lead = weakref.ref(optimizer)
        self._called_at = weakref.WeakKeyDictionary({optimizer: self.backward_passes})
        self._updated.clear()
        return 2 if has_updated else 1
