"""Detects changes to a run's folder from file metadata alone, without reading any file."""

import hashlib
import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.recording import RUN_FILE, file_name
from collectors.storage.spool import read_facts
from telemetry.errors import TelemetryError

CACHE = "cache"  # The cache folder's name in the home. Everything in it can be rebuilt.


@dataclass(frozen=True)
class Glance:
    """The state of a run's folder at one moment."""

    folder: Path
    stamp: str  # A hash that changes whenever a file does.
    size_bytes: int
    modified: float
    user_id: int | None

    @property
    def owner(self) -> str | None:
        """The name of the user who owns the files. Copying them may change it."""
        if self.user_id is None:
            return None
        with suppress(KeyError):
            return pwd.getpwuid(self.user_id).pw_name
        return str(self.user_id)

    def run_id(self) -> str:
        """The folder's name, unless its files give an id that has this folder."""
        name = self.folder.name
        if file_name(name) == name:
            return name
        for path in self.folder.glob(f"*/{RUN_FILE}"):
            if file_name(said := str(read_facts(path).get("run_id"))) == name:
                return said
        with suppress(TelemetryError, OSError, ImportError):  # A bare node has no pandas.
            from telemetry.stores.archives.store import archived_in
            from telemetry.stores.imports.imported_files import IMPORT_FILES, read_header

            if archived := archived_in(self.folder):
                return archived.run_id
            for path in self.folder.glob(IMPORT_FILES):
                return read_header(path).run_id
        return name


def glance(folder: Path) -> Glance:
    files = sorted(_files(str(folder), depth=1), key=lambda file: file[0])
    facts = [(name, stat.st_size, stat.st_mtime_ns, stat.st_mode) for name, stat in files]
    return Glance(
        folder,
        hashlib.sha256(ascii(facts).encode()).hexdigest()[:24],
        sum(stat.st_size for _, stat in files),
        max((stat.st_mtime for _, stat in files), default=0.0),
        files[0][1].st_uid if files else None,
    )


def _files(folder: str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if not entry.is_dir():
                    yield entry.path, entry.stat()
                elif depth:
                    yield from _files(entry.path, depth - 1)
