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
        self._called_at: dict[int, int] = {}
        self._updated: set[int] = set()

    def steps_ended(self, optimizer: Any) -> int:
        """Returns how many steps this optimizer call ends: 0, 1, or 2 if it takes the lead."""
        key = id(optimizer)
        # Gradients may come from `autograd.grad`, with no backward pass to go by.
        if self.backward_passes and self._called_at.get(key) == self.backward_passes:
            return 0
        self._called_at[key] = self.backward_passes
        lead = self._lead()
        if lead is not None and lead is not optimizer and key not in self._updated:
            self._updated.add(key)
            return 0
        steps = 2 if key in self._updated else 1
        if lead is not optimizer:
            self._lead = weakref.ref(optimizer)
            self._called_at = {key: self.backward_passes}
        self._updated.clear()
        return steps
