"""Merges nodes' recordings into the local ones. Local files are only ever appended to."""

import base64
import os
import threading
from dataclasses import dataclass
from pathlib import Path

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.node.recordings import is_recording_file, open_without_symlinks, prefix_hash
from telemetry.fleet.remote import Remote
from telemetry.text.units import listed

FILES_PER_CALL = 500


@dataclass(frozen=True)
class PullResult:
    folder: str  # On the node.
    runs: int  # That the node holds.
    new_bytes: int


class RecordingMerger:
    """Pulls from many hosts at once, fetching a file only once if several of them share it."""

    def __init__(self, home: Path) -> None:
        self._runs = home / "runs"
        self._claimed: dict[str, int] = {}
        self._lock = threading.Lock()

    def pull(self, remote: Remote, folder: str | None = None) -> PullResult:
        folder = str(remote.call("recordings_home", folder=folder))
        sizes = dict(pair for part in remote.stream("list_files", home=folder) for pair in part)
        refused = {name for name in sizes if not is_recording_file(name)}
        wanted = [name for name in sizes if name not in refused and self._claim(name, sizes[name])]
        new_bytes = 0
        for start in range(0, len(wanted), FILES_PER_CALL):
            have = {}
            for name in wanted[start : start + FILES_PER_CALL]:
                if (local := self._local_copy(name)) is None:
                    refused.add(name)
                else:
                    have[name] = local
            for name, offset, data in remote.stream("read_files", home=folder, have=have):
                is_valid = name in have and name not in refused and data is not None
                added = self._extend(name, offset, base64.b64decode(data)) if is_valid else None
                if added is None:
                    refused.add(name)
                new_bytes += added or 0
        if refused:
            raise TelemetryError(
                f"the rest was merged, but not {listed(sorted(refused), 3)}: unreadable, wrongly "
                f"named, or at odds with what is in {self._runs}. To take the node's copy, move "
                "yours away."
            )
        return PullResult(folder, len({name.partition("/")[0] for name in sizes}), new_bytes)

    def _claim(self, name: str, size: int) -> bool:
        """Reserves a file for this host, unless a copy as long is here or being fetched."""
        local = -1
        with suppress(OSError):
            if not (self._runs / name).is_symlink():
                local = (self._runs / name).stat().st_size
        with self._lock:
            if size <= max(local, self._claimed.get(name, -1)):
                return False
            self._claimed[name] = size
        return True

    def _local_copy(self, name: str) -> tuple[int, str] | None:
        """Returns the local copy's size and hash, or None if it is not a readable plain file."""
        try:
            with open_without_symlinks(self._runs, name, os.O_RDONLY) as file:
                size = os.fstat(file.fileno()).st_size
                return size, prefix_hash(file, size)
        except FileNotFoundError:
            return 0, ""
        except OSError:
            return None

    def _extend(self, name: str, offset: int, data: bytes) -> int | None:
        """Appends the new part of a chunk, and returns its length, or None if it conflicts.

        It writes in place, so nothing changes if the local home is also the node's.
        """
        with self._lock, open_without_symlinks(self._runs, name, os.O_RDWR | os.O_CREAT) as file:
            if not 0 <= offset <= os.fstat(file.fileno()).st_size:
                return None
            file.seek(offset)
            there = file.read(len(data))
            return file.write(data[len(there) :]) if data.startswith(there) else None
