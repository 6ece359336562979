"""Remembers a position in a growing file, so that a reader can tell if the file was rewritten."""

import os
from pathlib import Path

from collectors.probe.faults import suppress

MARK_BYTES = 256


def read_position(path: Path) -> tuple[int, bytes]:
    """Returns the file's length, and its last few bytes."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.seek(max(os.fstat(file.fileno()).st_size - MARK_BYTES, 0))
                mark = file.read(MARK_BYTES)
                return start + len(mark), mark
    return 0, b""
