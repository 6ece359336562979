"""Times a checkpoint, and notes which files it left."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from .faults import suppress
from .ledger import Ledger
from .patches import Timing
from .records import CHECKPOINT
from .timeline import Timeline

MOST_FILES = 4096
# The training thread lists a folder, and on a shared file system each entry is a round trip.
UNTIMED_ENTRIES, LISTING_SECONDS = 64, 0.1
SHARD_SUFFIX = ".distcp"  # Saved a tensor at a time, and listed with its folder.


def saving(timeline: Timeline, place: Any, holds_up_step: bool) -> Timing:
    """`place` is a file or a folder, by name or open. Looked at now, before it can be renamed."""
    is_outermost = holds_up_step and not timeline.is_saving
    if holds_up_step:
        timeline.is_saving = True
        if timeline.device is not None:
            timeline.device.hold(False)  # A checkpoint is rare, and must not be missed.
        timeline.mark(Ledger.enter, CHECKPOINT)
    began = perf_counter()
    raised = yield
    seconds = perf_counter() - began if is_outermost else None
    if timeline.steps and not raised:  # Before the first step it is data being prepared.
        files = _files(place, timeline.notes.is_first_rank)
        if files:
            timeline.notes.add("saved", timeline.steps, files=files, seconds=seconds)
    if holds_up_step:
        timeline.is_saving = not is_outermost
        timeline.mark(Ledger.leave)


def _files(place: Any, lists_folders: bool) -> dict[str, int]:
    with suppress(OSError, TypeError, ValueError, AttributeError):  # A buffer, or a URL.
        name = place if isinstance(place, (str, bytes, os.PathLike)) else place.name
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
    """Empty if it takes too long: part of a checkpoint would pass for all of it."""
    sizes, deadline = {}, perf_counter() + LISTING_SECONDS
    for seen, entry in enumerate(_entries(folder)):
        if seen >= MOST_FILES or (seen >= UNTIMED_ENTRIES and perf_counter() > deadline):
            return {}
        with suppress(OSError):  # Another rank has renamed it.
            if entry.is_file():
                sizes[entry.path] = entry.stat().st_size
    return sizes


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """One at a time, where `os.walk` would first read all of a folder."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(entry.path)
