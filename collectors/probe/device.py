"""Measures time on a GPU's compute stream, with events that are recorded now and read later."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol

MAX_HELD = 256


class AsyncClock(Protocol):
    """Gives each mark the time at which a device had finished all work queued before it."""

    def capturing(self) -> bool: ...
    def follow_current_stream(self) -> None: ...
    def hold(self, is_holding: bool) -> None: ...
    def stamp(self, mark: Any) -> None: ...
    def append(self, mark: Any) -> None: ...
    def last_mark(self) -> Any: ...
    def reached(self) -> Iterator[tuple[float, Any]]: ...


class DeviceClock:
    """An `AsyncClock` for CUDA. The host runs ahead, so only the stream knows what a wait cost.

    Only the training thread reads events: a query from any other would break a graph capture.
    """

    def __init__(self, torch: Any, device: Any, now: float) -> None:
        # With one hardware queue, a timing event holds later kernels back until a collective ends.
        self.has_single_queue = os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1"
        self.is_capturing = False
        self._torch, self._cuda, self._device = torch, torch.cuda, device
        self._pending: deque[tuple[Any, Any]] = deque()
        self._held: list[Any] = []
        self.is_holding = False
        self._spare: list[Any] = []
        self._newest: Any = None
        self._now = now
        self.compute_stream_id = -1
        self.follow_current_stream()

    def uuid(self) -> str | None:
        """Returns the GPU's UUID as NVML spells it. CUDA's and NVML's indexes differ."""
        uuid = getattr(self._cuda.get_device_properties(self._device), "uuid", None)
        return None if uuid is None else "GPU-" + str(uuid).removeprefix("GPU-")

    def current_stream_id(self) -> int:
        return int(self._torch._C._cuda_getCurrentStream(self._device.index)[0])

    def follow_current_stream(self) -> None:
        if (current := self.current_stream_id()) != self.compute_stream_id:
            self._stream, self.compute_stream_id = self._cuda.current_stream(self._device), current

    def capturing(self) -> bool:
        return self.is_capturing or bool(self._cuda.is_current_stream_capturing())

    def has_caught_up(self) -> bool:
        return bool(self._stream.query())

    def hold(self, is_holding: bool) -> None:
        """Pauses or resumes the recording of events. Marks made meanwhile share the next event."""
        self.is_holding = is_holding
        if self._held and not is_holding and not self.capturing():
            self._record()

    def stamp(self, mark: Any) -> None:
        self._held.append(mark)
        if not self.is_holding or len(self._held) > MAX_HELD:
            self._record()

    def append(self, mark: Any) -> None:
        """Adds a mark that needs no time of its own."""
        if self._held:
            self._held.append(mark)
        else:
            self._pending.append((None, mark))

    def last_mark(self) -> Any:
        """Returns the newest mark that the stream has not been seen to pass, or None."""
        try:
            return self._pending[-1][1]
        except IndexError:
            return None

    def reached(self) -> Iterator[tuple[float, Any]]:
        """Yields the marks that the stream has passed, in order, with their times. Never waits."""
        while self._pending:
            event, mark = self._pending[0]
            if event is not None:
                if not event.query():
                    return
                if self._newest is not None:
                    self._now += self._newest.elapsed_time(event) / 1e3
                    self._spare.append(self._newest)
                self._newest = event
            self._pending.popleft()
            yield self._now, mark

    def _record(self) -> None:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        self._torch._C._CudaEventBase.record(event, self._stream)  # Not through our own wrapper.
        for mark in self._held:
            self._pending.append((event, mark))
            event = None
        self._held.clear()
