"""Finds the processes of a run's containers."""

import os
import time
from pathlib import Path

import psutil

from collectors.containers.spool_mount import SpoolMount
from collectors.probe.faults import suppress
from collectors.process import is_running

MOUNTING_SECONDS = 30.0  # A runtime starts a container's first process, and then makes its mounts.


class ContainerProcesses:
    """Finds the processes that have a run's `SpoolMount` mounted.

    Any user may read a process's mounts, so this needs neither root nor the runtime's help.
    """

    def __init__(self, mount: SpoolMount) -> None:
        self._mount_entry = os.fsencode(f"/{mount.steps.relative_to(mount.spool.parent)} ")
        self._found: set[int] = set()
        self._unrelated: set[int] = set()

    def find(self) -> set[int]:
        alive = set(psutil.pids())
        self._unrelated &= alive
        for pid in alive - self._unrelated - self._found:
            with suppress(OSError, psutil.Error):  # It has exited.
                if self._mount_entry in Path(f"/proc/{pid}/mountinfo").read_bytes():
                    self._found.add(pid)
                elif time.time() - psutil.Process(pid).create_time() > MOUNTING_SECONDS:
                    self._unrelated.add(pid)
        self._found = set(filter(is_running, self._found))
        return self._found
