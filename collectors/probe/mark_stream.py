"""Timestamps what the training thread does, and passes each mark on to the phase timer."""

from __future__ import annotations

from _thread import get_ident
from time import perf_counter, sleep, thread_time, time
from typing import TYPE_CHECKING, Any, Callable

from .faults import log_error, raise_if_from_signal_handler, warn
from .phase_timer import PhaseTimer
from .traffic import Traffic

if TYPE_CHECKING:
    from .device import AsyncClock

MAX_MARKS_PER_STEP = 20_000
LAST_EVENTS_SECONDS = 2.0  # How long an ending job waits for the GPU to pass its last marks.


class MarkStream:
    """Delivers marks to a `PhaseTimer` in order, each with its time on the host or on the GPU.

    A mark is a call of one of the timer's methods, such as "a backward pass began". With a GPU it
    is delivered later, once the GPU has reached that point in its work.

    `Timeline` inherits this instead of holding one, which would add a call to every mark.
    """

    def __init__(self) -> None:
        self.on_stop: list[Callable[[], None]] = []
        self.device: AsyncClock | None = None
        self._inherited: list[AsyncClock] = []

    def _reset_marks(self, timer: PhaseTimer) -> None:
        if self.device is not None:
            self._inherited.append(self.device)  # Freeing its events would call CUDA after a fork.
        self.device = None
        self.timer = timer
        self.thread = get_ident()
        self.stopped = False
        self.is_unmarked = False  # The step is not timed, and the timer awaits no mark in it.
        self.traffic = Traffic()
        self.unmarked_batches = 0  # Fetched with no mark, since the counts were last posted.
        self._cpu_clock: Callable[[], float] = thread_time
        self._device_epoch = time() - perf_counter()  # A device's clock starts from the host's.
        self._marks = self._marks_before = 0  # In all, and before the present step.
        # Steps that will share a record: how many, and their start, end and wait for data.
        self._shared = 0
        self._shared_from = self._shared_until = self._shared_fetch = 0.0

    def stop(self, error: Exception) -> None:
        """Ends this rank's recording after a fault in the probe. The job goes on."""
        raise_if_from_signal_handler(error)
        log_error(error)
        self.stopped = True
        for action in self.on_stop:
            action()
        warn(f"steps are no longer recorded, as the probe failed: {error!r}. The job goes on.")

    def mark(self, entry: Callable[..., None], *arguments: Any) -> None:
        """Calls a method of the timer, once the time of this moment is known."""
        if self.stopped:
            return
        self._marks += 1
        self.is_unmarked = False
        try:
            if self.device is not None and self.device.capturing():
                return
            if self._shared:
                self._end_shared_steps(self._shared_until - self._shared_from)
            is_own_thread = get_ident() == self.thread
            cpu = self._cpu_clock() if is_own_thread else None
            if self.device is None:
                self.timer.advance(perf_counter(), cpu)
                entry(self.timer, *arguments)
            else:
                self.device.stamp((cpu, entry, arguments))
                if is_own_thread:
                    self._deliver_reached()
        except Exception as error:
            self.stop(error)

    def post(self, entry: Callable[..., None], *arguments: Any) -> None:
        """Calls a method of the timer after all earlier marks, without reading a clock."""
        try:
            if self.device is None:
                entry(self.timer, *arguments)
            elif not self.device.capturing():
                self.device.append((None, entry, arguments))
        except Exception as error:
            self.stop(error)

    def has_marks_left(self) -> bool:
        """False once this step has used up its marks, which bounds the cost of an endless step."""
        return self._marks - self._marks_before < MAX_MARKS_PER_STEP

    def is_own_thread(self) -> bool:
        return get_ident() == self.thread

    def use_cpu_clock(self, clock: Callable[[], float], max_cores: int | None) -> None:
        """Switches the CPU clock. `max_cores` caps one that counts many threads."""
        self.mark(PhaseTimer.change_cpu_clock, clock(), max_cores)
        self._cpu_clock = clock

    def _deliver_reached(self) -> None:
        """Delivers the marks that the device has passed."""
        for now, (cpu, entry, arguments) in self.device.reached() if self.device else ():
            self.timer.advance(now, cpu)
            if entry in (PhaseTimer.end_step, PhaseTimer.end_earlier_steps):
                arguments = (arguments[0], self._to_unix_time(now, arguments[1]), *arguments[2:])
            entry(self.timer, *arguments)

    def _to_unix_time(self, device_time: float, launched: float) -> float:
        """Converts a device's time to Unix time, kept between the host's launch and the present."""
        unix_time = min(max(device_time + self._device_epoch, launched), time())
        self._device_epoch = unix_time - device_time
        return unix_time

    def _end_shared_steps(self, seconds: float) -> None:
        """Writes one record for the short untimed steps that were set aside."""
        steps, fetch_seconds = self._shared, self._shared_fetch
        self._shared, self._shared_fetch = 0, 0.0
        self._post_counts()
        ended = time() - (perf_counter() - self._shared_until)
        self.mark(PhaseTimer.end_earlier_steps, steps, ended, fetch_seconds, seconds)

    def _post_counts(self) -> None:
        self.post(PhaseTimer.add_counts, self.unmarked_batches, self.traffic.take())
        self.unmarked_batches = 0

    def _await_last_events(self) -> None:
        """Waits for the device's last marks. It polls, as a synchronization could hang."""
        deadline = perf_counter() + LAST_EVENTS_SECONDS
        self._deliver_reached()
        while self.device and self.device.last_mark() and perf_counter() < deadline:
            sleep(0.005)
            self._deliver_reached()
