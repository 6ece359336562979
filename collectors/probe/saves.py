"""Times a checkpoint, and notes which files it left."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from time import perf_counter
from typing import Any

from .ledger import Ledger
from .patches import Timing
from .records import CHECKPOINT
from .timeline import Timeline

MOST_FILES = 4096
SHARD_SUFFIX = ".distcp"  # Saved a tensor at a time, and listed with its folder.


def saving(timeline: Timeline, place: Any, holds_up_step: bool) -> Timing:
    """`place` is a file or a folder, by name or open. Looked at now, before it can be renamed."""
    is_outermost = holds_up_step and not timeline.is_saving
    if holds_up_step:
        timeline.is_saving = True
        timeline.mark(Ledger.enter, CHECKPOINT)
    began = perf_counter()
    raised = yield
    seconds = perf_counter() - began if is_outermost else None
    if timeline.steps and not raised:  # Before the first step it is data being prepared.
        files = dict(islice(_files(place, timeline.notes.is_first_rank), MOST_FILES))
        if files:
            timeline.notes.add("saved", timeline.steps, files=files, seconds=seconds)
    if holds_up_step:
        timeline.is_saving = not is_outermost
        timeline.mark(Ledger.leave)


def _files(place: Any, lists_folders: bool) -> Iterator[tuple[str, int]]:
    with suppress(OSError, TypeError, ValueError, AttributeError):  # A buffer, or a URL.
        name = place if isinstance(place, (str, bytes, os.PathLike)) else place.name
        path = os.path.abspath(os.fsdecode(name))
        if path.endswith(SHARD_SUFFIX):
            return
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            yield path, status.st_size
        elif lists_folders:
            for folder, _, names in os.walk(path):
                for each in (os.path.join(folder, name) for name in names):
                    with suppress(OSError):  # Another rank has renamed it.
                        yield each, os.stat(each).st_size
