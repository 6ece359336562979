"""Locks a spool's folder, which tells ours and systemd's cleaners that it is in use."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path


def lock_folder(folder: Path, mode: int) -> int:
    """Returns a descriptor that holds the lock. Raises BlockingIOError if it is taken."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def is_guarded(folder: Path) -> bool:
    try:
        os.close(lock_folder(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        return True
    return False
