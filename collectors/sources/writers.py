"""Finds the processes that write steps to a spool, whoever started them and in whatever namespace.

A header holds the id that its process has in its own PID namespace. The probe also locks its file,
and the kernel's table of locks, which needs no privilege, names the holder as we know it.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from collectors.probe.faults import suppress
from collectors.process import is_running
from collectors.sources.kernel import attribute
from collectors.storage.spool import read_header

MAX_LOOKUPS = 3  # The table is not read in one piece, so a lookup may miss a lock.
BAD_FILE = (OSError, KeyError, TypeError, ValueError, OverflowError)


class Lock(NamedTuple):
    pid: int
    device: int
    inode: int


def file_locks() -> list[Lock]:
    table = attribute(Path("/proc/locks"))
    return [
        Lock(int(pid), os.makedev(int(major, 16), int(minor, 16)), int(inode))
        for pid, major, minor, inode in re.findall(r"(\d+) ([0-9a-f]+):([0-9a-f]+):(\d+) ", table)
    ]


def namespace_pid(pid: int) -> int:
    """Returns the id that a process has in its own namespace, as its steps file gives it."""
    ids = re.search(r"^NSpid:(.*)", attribute(Path(f"/proc/{pid}/status")), re.MULTILINE)
    return int(ids[1].split()[-1]) if ids else pid


class _Writer(NamedTuple):
    pid: int
    rank: int
    holds_lock: bool  # Otherwise the pid is the header's, as where locks are not listed.


class StepWriters:
    """Tracks the live processes that write a spool's steps files, and their pauses."""

    def __init__(self) -> None:
        self.pauses: list[dict[str, Any]] = []  # As the probes report them, with our process ids.
        self._writers: dict[str, _Writer] = {}
        self._lookups: Counter[str] = Counter()

    @property
    def pids(self) -> list[int]:
        return [writer.pid for writer in self._writers.values() if writer.holds_lock]

    @property
    def ranks(self) -> dict[int, int]:
        writers = sorted(self._writers.values(), key=lambda writer: writer.holds_lock)
        return {writer.pid: writer.rank for writer in writers}

    @property
    def by_file(self) -> dict[str, tuple[int, int]]:
        """The process id and rank of each steps file's writer."""
        return {name: (writer.pid, writer.rank) for name, writer in self._writers.items()}

    def refresh(self, step_files: Iterable[str], open_file: Callable[[str], BinaryIO]) -> None:
        locks = cache(file_locks)
        self._lookups = Counter({name: self._lookups[name] for name in step_files})
        for name in [name for name, lookups in self._lookups.items() if lookups < MAX_LOOKUPS]:
            with suppress(*BAD_FILE), open_file(name) as file:
                header, inode = read_header(file), os.fstat(file.fileno()).st_ino
                pid, rank = int(header["pid"]), int(header["rank"])
                # Not by device: on btrfs the table and `stat` give different ones.
                holders = (lock.pid for lock in locks() if lock.inode == inode)
                holder = next((each for each in holders if namespace_pid(each) == pid), None)
                self._writers[name] = _Writer(holder or pid, rank, holder is not None)
                self._lookups[name] += MAX_LOOKUPS if holder else 1
        self._writers = {name: each for name, each in self._writers.items() if is_running(each.pid)}
        pauses = []
        for name, writer in self._writers.items():
            with suppress(OSError), open_file(f"{name}.pause") as file:
                pauses.append(read_header(file) | {"pid": writer.pid})
        self.pauses = pauses
