"""Finds which of a job's processes train, and on which GPUs."""

import threading
from collections.abc import Callable, Mapping, Set

from collectors.probe.faults import suppress
from collectors.watch.jobs import ProcessTable, is_tool
from collectors.watch.processes import ProcessInfo, inspect_processes

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 2.0, 300.0
RETRY_SECONDS = 10.0  # While no trainer is alive, and the job's processes change.

Inspect = Callable[[Set[int]], Mapping[int, ProcessInfo]]


class Trainers:
    """Looks at a job's processes often at first, and then seldom, as a look is costly.

    It looks on a thread of its own: /proc may not answer for a process that waits on a hung mount.
    """

    def __init__(self, inspect: Inspect = inspect_processes) -> None:
        self.ranks: dict[int, int | None] = {}  # By process id.
        self.gpus: frozenset[str] = frozenset()  # All on which the job has been seen to compute.
        self.has_trained = False
        self._inspect = inspect
        self._thread = threading.Thread()
        self._pids: Set[int] = frozenset()
        self._looked_at = self._pause_seconds = 0.0

    def is_due(self, pids: Set[int], now: float) -> bool:
        is_searching = pids != self._pids and pids.isdisjoint(self.ranks)
        pause = min(self._pause_seconds, RETRY_SECONDS) if is_searching else self._pause_seconds
        return bool(pids) and now - self._looked_at >= pause and not self._thread.is_alive()

    def start_look(self, pids: Set[int], now: float) -> None:
        # New trainers import their libraries for a while before they show what they are.
        if pids != self._pids and self.ranks and pids.isdisjoint(self.ranks):
            self._pause_seconds = 0.0
        doubled = max(2 * self._pause_seconds, FIRST_PAUSE_SECONDS)
        self._pause_seconds = min(doubled, LONGEST_PAUSE_SECONDS)
        self._pids, self._looked_at = pids, now
        self._thread = threading.Thread(target=self._look, args=(pids,), daemon=True)
        self._thread.start()

    def _look(self, pids: Set[int]) -> None:
        with suppress(Exception):  # The job is then measured without roles.
            table = ProcessTable(self._inspect(pids))
            ranks = {pid: rank for job in table.jobs() for pid, rank in job.ranks.items()}
            self.gpus = self.gpus.union(*(each.gpus for each in table.processes.values()))
            self.has_trained |= bool(ranks or self.gpus)
            self.ranks = ranks or dict.fromkeys(_main_programs(table))


def _main_programs(table: ProcessTable) -> list[int]:
    """Returns the outermost programs at work. Of another user's, we cannot see the libraries."""
    programs = {
        pid
        for pid, each in table.processes.items()
        if (each.is_python or each.is_busy) and not is_tool(each)
    }
    return [
        pid
        for pid in programs
        if programs.isdisjoint(each.pid for each in table.ancestors(table.processes[pid]))
    ]
