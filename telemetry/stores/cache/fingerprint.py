"""Detects changes to a run's folder from file metadata alone, without reading any file."""

import hashlib
import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.step_sums import SUMS_SUFFIX

CACHE = "cache"  # The cache folder's name in the home. Everything in it can be rebuilt.


@dataclass(frozen=True)
class Fingerprint:
    """The state of a run's folder at one moment."""

    folder: Path
    stamp: str  # A hash that changes whenever a file does, wherever the home is mounted.
    size_bytes: int
    modified: float
    user_id: int | None
    sums_bytes: int  # The part of the size that is in sums files.

    @property
    def owner(self) -> str | None:
        """The name of the user who owns the files. Copying them may change it."""
        if self.user_id is None:
            return None
        with suppress(KeyError):
            return pwd.getpwuid(self.user_id).pw_name
        return str(self.user_id)


def fingerprint_of(folder: Path) -> Fingerprint:
    files = sorted(_files(str(folder), depth=1), key=lambda file: file[0])
    top = len(str(folder))
    facts = [(name[top:], stat.st_size, stat.st_mtime_ns, stat.st_mode) for name, stat in files]
    return Fingerprint(
        folder,
        hashlib.sha256(ascii(facts).encode()).hexdigest()[:24],
        sum(stat.st_size for _, stat in files),
        max((stat.st_mtime for _, stat in files), default=0.0),
        files[0][1].st_uid if files else None,
        sum(stat.st_size for name, stat in files if name.endswith(SUMS_SUFFIX)),
    )


def _files(folder: str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if not entry.is_dir():
                    yield entry.path, entry.stat()
                elif depth:
                    yield from _files(entry.path, depth - 1)
