"""Decides when a job has stalled, from this node's ranks and the reports of the other nodes."""

import math
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.probe.timeouts import HUNG_SECONDS
from collectors.recorder.stall_reports import RankMeter, RankState, read_reports, request_reports
from collectors.storage.spool import RunSpool

STALL_STEPS = 3  # A job with long steps gets this many of them.
# While every rank is in one of these, none waits in a collective that could time out.
LONG_PHASES, LONG_PHASE_FACTOR = ("evaluation", "checkpoint"), 4
STALE_SECONDS = 90.0  # Of a report that nobody keeps up. NFS may cache a folder for a minute.


class _OtherNodes:
    """Reads the other nodes' reports. The shared home may be what hangs, so that has a thread."""

    def __init__(self, spool: RunSpool, home: Path, poll_seconds: float) -> None:
        self._spool, self._home, self._poll_seconds = spool, home, poll_seconds
        self._own_name = spool.start_name
        self._thread = threading.Thread()
        self._has_asked = False
        # By node: the report's own time, when we saw that change, and its ranks.
        self._reports: dict[str, tuple[float, float, list[RankState]]] = {}

    def read(self) -> list[RankState]:
        if not self._thread.is_alive():
            self._thread = threading.Thread(target=self._refresh, daemon=True)
            self._thread.start()
            self._thread.join(HUNG_SECONDS)
        oldest = time.monotonic() - max(STALE_SECONDS, 3 * self._poll_seconds)
        return [s for _, seen_at, own in self._reports.values() if seen_at > oldest for s in own]

    def _refresh(self) -> None:
        with suppress(OSError, KeyError):
            folder, reports = self._spool.recording_folder(self._home).parent, {}
            if not self._has_asked:
                request_reports(folder, self._poll_seconds)
                self._has_asked = True
            for name, stamp, ranks in read_reports(folder):
                # A report counts once it has changed, as a killed attempt may have left it.
                last_stamp, seen_at, _ = self._reports.get(name, (stamp, -math.inf, []))
                if name != self._own_name:
                    seen_at = seen_at if stamp == last_stamp else time.monotonic()
                    reports[name] = (stamp, seen_at, ranks)
            self._reports = reports


class StallWatch:
    """Counts the time in which no rank makes progress. Call `poll` every `poll_seconds`."""

    def __init__(self, spool: RunSpool, home: Path, seconds: float, poll_seconds: float) -> None:
        self.has_seen_steps = False
        self.quiet_seconds = 0.0
        self._seconds, self._poll_seconds = seconds, poll_seconds
        self._meter, self._others = RankMeter(spool), _OtherNodes(spool, home, poll_seconds)
        self._states: dict[str, RankState] = {}
        self._polled_at = time.monotonic()

    def poll(self) -> Sequence[RankState]:
        """Returns the ranks if they are stalled, and else none."""
        has_stepped = self._meter.has_stepped()
        states = [] if has_stepped else [*self._meter.read(), *self._others.read()]
        self.has_seen_steps |= has_stepped or bool(states)
        # Time in which we were suspended along with the job is no stall.
        now = time.monotonic()
        elapsed, self._polled_at = min(now - self._polled_at, 2 * self._poll_seconds), now
        is_quiet = bool(states) and not any(map(self._has_moved, states))
        self.quiet_seconds = self.quiet_seconds + elapsed if is_quiet else 0.0
        self._states = {state.steps_file: state for state in states}
        limits = [STALL_STEPS * state.step_seconds for state in states if state.step > 1]
        if all(state.phase in LONG_PHASES for state in states):
            limits.append(LONG_PHASE_FACTOR * self._seconds)
        return states if self.quiet_seconds >= max([self._seconds, *limits]) else ()

    def _has_moved(self, state: RankState) -> bool:
        last = self._states.get(state.steps_file, state)
        return state.is_at_work or (last.step, last.paused_since) != (
            state.step,
            state.paused_since,
        )
