"""Traffic to NFS servers, which no disk counter shows."""

import re
from collections.abc import Iterator
from pathlib import Path

from collectors.metrics import NFS_BYTES, Sample
from collectors.sources.kernel import attribute
from collectors.sources.sampler import AbsentError

# A mount's `bytes:` line counts what programs read and wrote (four figures, cache hits included),
# then what went to and from the server.
_MOUNT = re.compile(
    r"^device (\S+) mounted on (\S+) with fstype nfs4? .*\n(?:[ \t].*\n)*?"
    r"\s+bytes:\s+(?:\d+ ){4}(\d+) (\d+)",
    re.MULTILINE,
)


class NfsMounts:
    """Adds up each file system's increase, as a plain sum falls when the automounter drops one."""

    def __init__(self, procfs: Path = Path("/proc")) -> None:
        self._own = procfs / "self"
        self._previous: dict[tuple[str, str], int] = {}
        self._totals: dict[str, int] = {}

    def read(self) -> Iterator[Sample]:
        counts = self._counts()
        if not counts and not self._totals:
            raise AbsentError("no NFS mount")
        for (system, operation), moved in counts.items():
            before = self._previous.get((system, operation), 0)
            increase = moved - before if moved >= before else moved  # Or it was mounted anew.
            self._totals[operation] = self._totals.get(operation, 0) + increase
        self._previous = counts
        for operation, total in self._totals.items():
            yield NFS_BYTES.sample(total, operation=operation)

    def _counts(self) -> dict[tuple[str, str], int]:
        mounts = _MOUNT.findall(attribute(self._own / "mountstats"))
        if not mounts:
            return {}
        # Bind mounts, and mounts of folders in one export, share a device number and their figures.
        rows = (line.split(" ") for line in attribute(self._own / "mountinfo").split("\n") if line)
        devices = {row[4]: row[2] for row in rows}
        return {
            (devices.get(folder, export), operation): int(moved)
            for export, folder, read, written in mounts
            for operation, moved in (("read", read), ("write", written))
        }
