"""Times the compute stream's waits for collectives, wherever those were launched."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .passes import PassState
from .patches import Patcher
from .phase_timer import PhaseTimer
from .records import COMMUNICATION
from .timeline import Timeline
from .traffic import GRADIENTS, PARAMETERS, CollectiveCall, WaitSite

MAX_IN_FLIGHT = 4096
FOLLOWS = "_telemetry_follows"  # On a job's event: the collectives that end before it.


class WaitTracker:
    """Tracks the collectives in flight, and marks the compute stream's waits for them.

    A collective is in flight from its asynchronous launch until the compute waits for it.
    """

    def __init__(self, timeline: Timeline, passes: PassState) -> None:
        self._timeline, self._passes = timeline, passes
        self.reset()

    def reset(self) -> None:
        self._in_flight: dict[CollectiveCall, bool] = {}  # True while kernels may yet overlap it.
        self._by_handle: dict[int, list[CollectiveCall]] = {}
        # What each side stream has waited for.
        self._by_stream: dict[int, list[CollectiveCall]] = {}
        self.has_launches = False  # Since the last step's end, or still in flight.
        self._carried_over: set[CollectiveCall] = set()
        self._capture_stream_id: int | None = None

    def install(self, torch: Any, patcher: Patcher) -> None:
        cuda = torch.cuda
        patcher.bracket(cuda.Event, "record", self._before_record)
        patcher.bracket(cuda.Event, "wait", self._before_event_wait, self.end)
        patcher.bracket(cuda.Event, "synchronize", self._before_event_synchronize, self.end)
        patcher.bracket(cuda.Stream, "synchronize", self._before_stream_synchronize, self.end)
        for module in (cuda, getattr(torch, "accelerator", None)):
            if hasattr(module, "synchronize"):
                patcher.bracket(module, "synchronize", self._before_synchronize, self.end)

    def side_stream(self) -> int | None:
        """The id of the current stream, unless it is the compute stream."""
        if (clock := self._passes.clock) is None:
            return None
        return self._unless_compute(clock.current_stream_id())

    def set_capturing(self, is_capturing: bool) -> None:
        """Treats the stream on which a graph is captured as the compute stream, until that ends."""
        clock = self._passes.clock
        self._capture_stream_id = clock.current_stream_id() if clock and is_capturing else None

    def launched(self, launches: list[CollectiveCall], handle: int | None) -> None:
        """Registers collectives in flight.

        `handle` is what the job will wait on. With none, the current side stream waits.
        """
        if len(self._in_flight) < MAX_IN_FLIGHT:
            self.has_launches = True
            self._in_flight.update(dict.fromkeys(launches, True))
            if handle is not None:
                self._by_handle[handle] = launches
            elif (stream := self.side_stream()) is not None:
                self._follow(stream, launches)
            self._hold_events()

    def begin_for(self, handle: int) -> bool | None:
        """Begins a wait on a handle, which may be one that was never seen."""
        if not self._passes.is_training_thread():
            return None
        launches = self._by_handle.pop(handle, [])
        if (stream := self.side_stream()) is not None:
            self._follow(stream, launches)
            return None
        return self.begin(launches)

    def begin(self, launches: list[CollectiveCall], site: WaitSite | None = None) -> bool:
        """Begins a wait of the compute for these, and says whether it is timed. `end` follows."""
        timeline, clock = self._timeline, self._passes.clock
        self._mark_waited(launches)
        if clock is None:
            timeline.host_phase = COMMUNICATION
        elif clock.is_holding or not timeline.has_marks_left():
            for launch in launches:
                launch.is_untimed = True
            return False
        if timeline.is_timed:
            is_local = bool(launches) and all(launch.flow.is_local for launch in launches)
            if launches:
                site = max(launches, key=lambda launch: launch.payload_bytes).site
            timeline.mark(PhaseTimer.enter_wait, is_local, site)
        return timeline.is_timed

    def end(self, is_timed: bool, *_: Any) -> None:
        self._timeline.host_phase = None
        if is_timed:
            self._timeline.mark(PhaseTimer.leave)

    def ended_backward(self) -> list[CollectiveCall]:
        """Returns the gradients in flight, which no further kernel can now overlap."""
        if not self._in_flight:
            return []
        gradients = [launch for launch in self._in_flight if launch.flow.carries == GRADIENTS]
        if gradients and self._in_flight[(last := gradients[-1])] and not last.blocking_share:
            last.blocking_share = 1.0
        self._in_flight.update(dict.fromkeys(gradients, False))
        self._hold_events()
        return gradients

    def ended_step(self) -> None:
        """Forgets the collectives in flight, but for parameters sent for the next forward pass."""
        if self._in_flight:
            late = [each for each in self._in_flight if each not in self._carried_over]
            self._carried_over = {
                each for each in late if each.blocking_share and each.flow.carries == PARAMETERS
            }
            self._mark_waited([each for each in self._in_flight if each not in self._carried_over])
        if not self._in_flight:
            self.has_launches = False
            self._by_handle.clear()
            self._by_stream.clear()

    def _unless_compute(self, stream_id: int) -> int | None:
        clock, compute = self._passes.clock, self._capture_stream_id
        compute = clock.compute_stream_id if clock and compute is None else compute
        return None if stream_id == compute else stream_id

    def _follow(self, stream_id: int, launches: list[CollectiveCall]) -> None:
        self._by_stream[stream_id] = self._unwaited(
            [*self._by_stream.get(stream_id, ()), *launches]
        )

    @staticmethod
    def _unwaited(launches: Iterable[CollectiveCall]) -> list[CollectiveCall]:
        return [launch for launch in launches if not launch.is_waited]

    def _mark_waited(self, launches: list[CollectiveCall]) -> None:
        for launch in launches:
            launch.is_waited = True
            self._in_flight.pop(launch, None)
        self._hold_events()

    def _hold_events(self) -> None:
        if (clock := self._passes.clock) and clock.has_single_queue:
            clock.hold(any(self._in_flight.values()))

    def _begin_if_any(self, launches: Iterable[CollectiveCall]) -> bool | None:
        unwaited = self._unwaited(launches)
        return self.begin(unwaited) if unwaited and self._passes.is_training_thread() else None

    def _stream_id(self, stream: Any) -> int | None:
        return self.side_stream() if stream is None else self._unless_compute(stream.stream_id)

    def _before_record(self, event: Any, stream: Any = None) -> None:
        if self._by_stream:
            stream_id = self._stream_id(stream)
            launches = None if stream_id is None else self._by_stream.get(stream_id)
            if launches or hasattr(event, FOLLOWS):
                setattr(event, FOLLOWS, launches or ())

    def _before_event_wait(self, event: Any, stream: Any = None) -> bool | None:
        launches = getattr(event, FOLLOWS, ())
        if not launches:
            return None
        if (stream_id := self._stream_id(stream)) is None:
            return self._begin_if_any(launches)
        self._follow(stream_id, list(set(launches) - set(self._by_stream.get(stream_id, ()))))
        return None

    # While the host waits for a collective, the compute stream runs out of work.

    def _before_event_synchronize(self, event: Any) -> bool | None:
        return self._begin_if_any(getattr(event, FOLLOWS, ()))

    def _before_stream_synchronize(self, stream: Any) -> bool | None:
        return self._begin_if_any(self._by_stream.get(stream.stream_id, ()))

    def _before_synchronize(self, *_: Any, **__: Any) -> bool | None:
        return self._begin_if_any(list(self._in_flight)) if self._passes.clock else None
