"""A small thread-safe cache, so that viewers and callbacks share one reading of a run."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dashboards.pacing import Pacing

T = TypeVar("T")


@dataclass
class _Slot(Generic[T]):
    pacing: Pacing
    making: threading.Lock = field(default_factory=threading.Lock)
    value: T | None = None
    fresh_until: float = 0.0


class ResultCache(Generic[T]):
    """Keeps the `size` most recently used results, each fresh for at least `fresh_seconds`."""

    def __init__(self, size: int, fresh_seconds: float) -> None:
        self._size, self._fresh_seconds = size, fresh_seconds
        self._slots: dict[Hashable, _Slot[T]] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        slot = self._slots.get(key)
        return slot is not None and slot.value is not None

    def get(self, key: Hashable, make: Callable[[T | None], T], renew: bool = True) -> T:
        """Returns the cached value, or calls `make` with the stale one to get a new one.

        While one caller is in `make`, the others get the stale value and do not wait.
        """
        with self._lock:
            slot = self._slots.pop(key, _Slot(Pacing(self._fresh_seconds)))
            self._slots[key] = slot
            for oldest in list(self._slots)[: -self._size]:
                del self._slots[oldest]
        if slot.value is not None and (slot.making.locked() or not renew):
            return slot.value
        with slot.making:
            started = time.monotonic()
            if slot.value is None or started >= slot.fresh_until:
                slot.value = make(slot.value)
                took = time.monotonic() - started
                slot.fresh_until = started + took + slot.pacing.pause_after(took)
            return slot.value
