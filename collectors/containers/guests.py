"""The processes that have a run's hatch mounted."""

import os
import time
from pathlib import Path

import psutil

from collectors.containers.hatch import Hatch
from collectors.probe.faults import suppress
from collectors.wrapper.job import is_running

MOUNTING_SECONDS = 30.0  # A runtime starts a container's first process, and then makes its mounts.


class Guests:
    """Any user may read a process's mounts, so this needs neither root nor the runtime's help."""

    def __init__(self, hatch: Hatch) -> None:
        self._mount = os.fsencode(f"/{hatch.steps.relative_to(hatch.spool.parent)} ")
        self._found: set[int] = set()
        self._strangers: set[int] = set()

    def find(self) -> set[int]:
        alive = set(psutil.pids())
        self._strangers &= alive
        for pid in alive - self._strangers - self._found:
            with suppress(OSError, psutil.Error):  # It has exited.
                if self._mount in Path(f"/proc/{pid}/mountinfo").read_bytes():
                    self._found.add(pid)
                elif time.time() - psutil.Process(pid).create_time() > MOUNTING_SECONDS:
                    self._strangers.add(pid)
        self._found = set(filter(is_running, self._found))
        return self._found
