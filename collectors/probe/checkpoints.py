"""Times a checkpoint, and lists the files that it wrote."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from .faults import suppress
from .patches import Timing
from .phase_timer import PhaseTimer
from .records import CHECKPOINT
from .timeline import Timeline

MAX_FILES = 4096
# The training thread lists a folder, and on a shared file system each entry is a round trip.
UNTIMED_ENTRIES, LISTING_SECONDS = 64, 0.1
SHARD_SUFFIX = ".distcp"  # Saved a tensor at a time, and listed with its folder.


def saving(timeline: Timeline, target: Any, holds_up_step: bool) -> Timing:
    """Times one save, and adds a note of its files. Use it as the `around` of `Patcher.wrap`.

    `target` is a file or a folder, by name or open. It is listed at once, before the job can rename
    it.
    """
    is_outermost = holds_up_step and not timeline.is_saving
    if holds_up_step:
        timeline.is_saving = True
        if timeline.device is not None:
            timeline.device.hold(False)  # A checkpoint is rare, and must not be missed.
        timeline.mark(PhaseTimer.enter, CHECKPOINT)
    began = perf_counter()
    raised = yield
    seconds = perf_counter() - began if is_outermost else None
    if timeline.steps and not raised:  # Before the first step it is data being prepared.
        files = _files(target, timeline.notes.is_first_rank)
        if files:
            timeline.notes.add("saved", timeline.steps, files=files, seconds=seconds)
    if holds_up_step:
        timeline.is_saving = not is_outermost
        timeline.mark(PhaseTimer.leave)


def _files(target: Any, lists_folders: bool) -> dict[str, int]:
    with suppress(OSError, TypeError, ValueError, AttributeError):  # A buffer, or a URL.
        name = target if isinstance(target, (str, bytes, os.PathLike)) else target.name
        path = os.path.abspath(os.fsdecode(name))
        if path.endswith(SHARD_SUFFIX):
            return {}
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return {path: status.st_size}
        if lists_folders:
            return _listed(path)
    return {}


def _listed(folder: str) -> dict[str, int]:
    """Returns the sizes of a folder's files, or none if listing them all would take too long."""
    sizes, deadline = {}, perf_counter() + LISTING_SECONDS
    for seen, entry in enumerate(_entries(folder)):
        if seen >= MAX_FILES or (seen >= UNTIMED_ENTRIES and perf_counter() > deadline):
            return {}
        with suppress(OSError):  # Another rank has renamed it.
            if entry.is_file():
                sizes[entry.path] = entry.stat().st_size
    return sizes


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """Yields a tree's entries one at a time. `os.walk` would first read all of a folder."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(entry.path)
