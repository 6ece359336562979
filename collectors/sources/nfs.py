"""Traffic to NFS servers, which no disk counter shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collectors.metrics import NFS_BYTES, Sample
from collectors.sampler import AbsentError

# A mount's `bytes:` line counts what programs read and wrote (four figures, cache hits included),
# then what went to and from the server.
_MOUNT = re.compile(
    rb"^device (\S+) mounted on .* with fstype nfs4? .*\n(?:[ \t].*\n)*?"
    rb"\s+bytes:\s+(?:\d+ ){4}(\d+) (\d+)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class NfsMounts:
    procfs: Path = Path("/proc")

    def read(self) -> Iterator[Sample]:
        # Bind mounts of one export repeat its figures.
        mounts = _MOUNT.findall((self.procfs / "self/mountstats").read_bytes())
        exports = {export: (int(read), int(written)) for export, read, written in mounts}
        if not exports:
            raise AbsentError("no NFS mount")
        yield NFS_BYTES.sample(sum(read for read, _ in exports.values()), operation="read")
        yield NFS_BYTES.sample(sum(written for _, written in exports.values()), operation="write")
