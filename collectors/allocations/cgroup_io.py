"""A job's disk traffic and waits, from its cgroup. Unlike /proc/PID/io, any user may read them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collectors.allocations.membership import job_group
from collectors.metrics import JOB_DISK_BYTES, JOB_IO_PRESSURE_SECONDS, Sample
from collectors.sources.cgroups import CGROUPFS, groups_of
from collectors.sources.kernel import attribute
from collectors.sources.sampler import AbsentError
from collectors.sources.tree import JobTree, main_pids


@dataclass(frozen=True)
class CgroupIo:
    tree: JobTree
    procfs: Path = Path("/proc")
    cgroupfs: Path = CGROUPFS

    def read(self) -> Iterator[Sample]:
        group = self._outermost_group()
        if waited := re.match(r"some .*total=(\d+)", attribute(group / "io.pressure")):
            yield JOB_IO_PRESSURE_SECONDS.sample(int(waited[1]) / 1e6)
        traffic = attribute(group / "io.stat")
        for operation, key in (("read", "rbytes"), ("write", "wbytes")):
            # The busiest device alone, as a logical volume repeats the bytes of its disks.
            if moved := re.findall(rf"\b{key}=(\d+)", traffic):
                yield JOB_DISK_BYTES.sample(max(map(int, moved)), operation=operation)

    def _outermost_group(self) -> Path:
        for pid in main_pids(self.tree.members):
            for group in reversed(groups_of(pid, "io", self.procfs, self.cgroupfs)):
                if job_group(f"{group}/") and group.is_dir():
                    return group
        raise AbsentError("the job has no cgroup of version 2")
