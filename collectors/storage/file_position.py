"""A place in a file that is growing, from which one can tell if it was written anew since."""

import os
from pathlib import Path

from collectors.probe.faults import suppress

MARK_BYTES = 256


def place_in(path: Path) -> tuple[int, bytes]:
    """The file's length, and the bytes that come before it."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.seek(max(os.fstat(file.fileno()).st_size - MARK_BYTES, 0))
                mark = file.read(MARK_BYTES)
                return start + len(mark), mark
    return 0, b""
