"""Stamps what the training thread does with the right clock, and passes it to the ledger."""

from __future__ import annotations

from _thread import get_ident
from time import perf_counter, thread_time, time
from typing import TYPE_CHECKING, Any, Callable

from .faults import warn
from .ledger import Ledger
from .records import COMMUNICATION, OTHER, PHASES

if TYPE_CHECKING:
    from .device import DeviceClock
    from .spool import SpoolWriter


class Timeline:
    def __init__(self, spool: str) -> None:
        self._spool = spool
        self.describe: Callable[[], dict[str, Any]] = dict  # A framework's facts about this rank.
        self.is_compiling: Callable[[], bool] = bool  # True while a compiler traces the caller.
        self.device: DeviceClock | None = None
        self._inherited: list[DeviceClock] = []
        self.reset()

    def reset(self) -> None:
        """A forked child starts afresh. It writes nothing unless it takes steps of its own."""
        if self.device is not None:
            self._inherited.append(self.device)  # Freeing its events would call CUDA after a fork.
        self.device = None
        self.ledger = Ledger(self._write)
        self.thread = get_ident()
        self.stopped = False
        self._marks = 0
        self._marked_by_hand = False
        self._steps_found = 0
        self._writer: SpoolWriter | None = None

    def stop(self, error: Exception) -> None:
        self.stopped = True
        warn(f"steps are no longer recorded, as the probe failed: {error!r}. The job goes on.")

    def mark(self, entry: Callable[..., None], *arguments: Any) -> None:
        """Calls a method of the ledger, once the time of this moment is known."""
        if self.stopped:
            return
        self._marks += 1
        try:
            cpu = thread_time() if get_ident() == self.thread else None
            if self.device is None:
                self.ledger.advance(perf_counter(), cpu)
                entry(self.ledger, *arguments)
            elif not self.device.capturing():
                self.device.stamp((cpu, entry, arguments))
                self._settle()
        except Exception as error:
            self.stop(error)

    def found_steps(self, steps: int) -> None:
        """A framework's hooks saw a step end. Marks made by hand overrule them."""
        if not self._marked_by_hand:
            self._steps_found += steps
            self._end_step(steps)

    def step(self) -> None:
        if self.is_compiling():
            return
        self.thread = get_ident()
        counted_already = self._steps_found and not self._marked_by_hand
        self._marked_by_hand = True
        if not counted_already:
            self._end_step(1)

    def enter_phase(self, name: str) -> bool:
        """False in a background thread: what it waits for costs the step nothing."""
        if self.is_compiling() or get_ident() != self.thread:
            return False
        if name not in PHASES:
            warn(f"phase {name!r} is booked as other. The phases are {', '.join(PHASES[:-1])}.")
            self.mark(Ledger.enter, OTHER)
        elif name == PHASES[COMMUNICATION]:
            self.mark(Ledger.enter_collective, COMMUNICATION, float("nan"))
        else:
            self.mark(Ledger.enter, PHASES.index(name))
        return True

    def leave_phase(self) -> None:
        self.mark(Ledger.leave)

    def _progress(self) -> tuple[int, str]:
        """For another thread, which may not ask the GPU how far it has come."""
        note = self.device.last_note() if self.device else None
        if note is None:
            return self._marks, PHASES[self.ledger.phase]
        _, entry, arguments = note
        entered = entry in (Ledger.enter, Ledger.enter_collective)
        return self._marks, PHASES[arguments[0]] if entered else "gpu"

    def _settle(self) -> None:
        for now, (cpu, entry, arguments) in self.device.reached() if self.device else ():
            self.ledger.advance(now, cpu)
            entry(self.ledger, *arguments)

    def _end_step(self, steps: int) -> None:
        """Opens the file now: by the time a GPU gets here, the job may be on its way out."""
        try:
            if self._writer is None and not self.stopped:
                from .identity import identify
                from .spool import SpoolWriter, at_exit

                facts = {**identify(), **self.describe()}
                self._writer = SpoolWriter(self._spool, facts, self._progress)
                at_exit(self._finish)
        except Exception as error:
            self.stop(error)
        self.mark(Ledger.end_step, steps, time())

    def _write(self, record: tuple[float, ...]) -> None:
        if self._writer is not None:
            self._writer.add(record)

    def _finish(self) -> None:
        try:
            if not self.stopped:
                self._settle()
        except Exception as error:
            self.stop(error)
        if self._writer is not None:
            self._writer.close()
