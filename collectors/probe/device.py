"""Time as a GPU's compute stream sees it, from events that are recorded now and read later."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol


class Clock(Protocol):
    """Gives each note the time at which a device had done all that was asked of it before."""

    def capturing(self) -> bool: ...
    def follow_current_stream(self) -> None: ...
    def stamp(self, note: Any) -> None: ...
    def last_note(self) -> Any: ...
    def reached(self) -> Iterator[tuple[float, Any]]: ...


class DeviceClock:
    """The host runs ahead of the GPU, so only the stream knows what a wait really cost.

    Only the training thread touches events: a query from any other would break a graph capture.
    """

    def __init__(self, cuda: Any, device: Any, now: float) -> None:
        self._cuda = cuda
        self._device = device
        self._stream = cuda.current_stream(device)
        self._pending: deque[tuple[Any, Any]] = deque()
        self._spare: list[Any] = []
        self._newest: Any = None
        self._now = now

    def uuid(self) -> str | None:
        """Spelled as NVML spells it. Indexes differ between the two."""
        uuid = getattr(self._cuda.get_device_properties(self._device), "uuid", None)
        return None if uuid is None else "GPU-" + str(uuid).removeprefix("GPU-")

    def follow_current_stream(self) -> None:
        self._stream = self._cuda.current_stream(self._device)

    def on_compute_stream(self) -> bool:
        return bool(self._cuda.current_stream(self._device) == self._stream)

    def capturing(self) -> bool:
        return bool(self._cuda.is_current_stream_capturing())

    def has_caught_up(self) -> bool:
        return bool(self._stream.query())

    def stamp(self, note: Any) -> None:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        self._pending.append((event, note))

    def last_note(self) -> Any:
        """The newest that the stream has not been seen to pass, or None."""
        try:
            return self._pending[-1][1]
        except IndexError:
            return None

    def reached(self) -> Iterator[tuple[float, Any]]:
        """The notes that the stream has passed, in order, each with its time. Never waits."""
        while self._pending and self._pending[0][0].query():
            event, note = self._pending.popleft()
            if self._newest is not None:
                self._now += self._newest.elapsed_time(event) / 1e3
                self._spare.append(self._newest)
            self._newest = event
            yield self._now, note
