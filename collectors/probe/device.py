"""Time as a GPU's compute stream sees it, from events that are recorded now and read later."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol

MOST_HELD = 256


class Clock(Protocol):
    """Gives each note the time at which a device had done all that was asked of it before."""

    def capturing(self) -> bool: ...
    def follow_current_stream(self) -> None: ...
    def hold(self, is_holding: bool) -> None: ...
    def stamp(self, note: Any) -> None: ...
    def append(self, note: Any) -> None: ...
    def last_note(self) -> Any: ...
    def reached(self) -> Iterator[tuple[float, Any]]: ...


class DeviceClock:
    """The host runs ahead of the GPU, so only the stream knows what a wait really cost.

    Only the training thread reads events: a query from any other would break a graph capture.
    """

    def __init__(self, torch: Any, device: Any, now: float) -> None:
        # Then a timing event would hold later kernels back until a running collective has ended.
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
        """Spelled as NVML spells it. Indexes differ between the two."""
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
        """While it holds, no event is recorded. Notes made meanwhile share the next one."""
        self.is_holding = is_holding
        if self._held and not is_holding and not self.capturing():
            self._record()

    def stamp(self, note: Any) -> None:
        self._held.append(note)
        if not self.is_holding or len(self._held) > MOST_HELD:
            self._record()

    def append(self, note: Any) -> None:
        """Adds a note that needs no time of its own."""
        if self._held:
            self._held.append(note)
        else:
            self._pending.append((None, note))

    def last_note(self) -> Any:
        """The newest that the stream has not been seen to pass, or None."""
        try:
            return self._pending[-1][1]
        except IndexError:
            return None

    def reached(self) -> Iterator[tuple[float, Any]]:
        """The notes that the stream has passed, in order, each with its time. Never waits."""
        while self._pending:
            event, note = self._pending[0]
            if event is not None:
                if not event.query():
                    return
                if self._newest is not None:
                    self._now += self._newest.elapsed_time(event) / 1e3
                    self._spare.append(self._newest)
                self._newest = event
            self._pending.popleft()
            yield self._now, note

    def _record(self) -> None:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        self._torch._C._CudaEventBase.record(event, self._stream)  # Not through our own wrapper.
        for note in self._held:
            self._pending.append((event, note))
            event = None
        self._held.clear()
