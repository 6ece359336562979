"""The job's own allocation: CPU affinity and cgroup limits, which psutil's percentages ignore."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from collectors.metrics import JOB_CPU_LIMIT, JOB_MEMORY_LIMIT, JOB_THROTTLED_SECONDS, Sample
from collectors.sources.kernel import attribute, count
from collectors.sources.tree import TRAINER, JobTree

NO_MEMORY_LIMIT = 2**60  # cgroup v1 spells "none" as a huge number.


@dataclass(frozen=True)
class _Quota:
    cores: float
    throttled_seconds: float


def _quota(group: Path) -> _Quota | None:
    allowed, period = attribute(group / "cpu.max").split() or (
        attribute(group / "cpu.cfs_quota_us"),
        attribute(group / "cpu.cfs_period_us"),
    )
    if not (allowed.isdecimal() and period.isdecimal()):
        return None
    stat = dict(line.split() for line in attribute(group / "cpu.stat").splitlines())
    # Periods, as the kernel's throttled time is a sum over CPUs and can exceed the time passed.
    return _Quota(int(allowed) / int(period), int(stat.get("nr_throttled", 0)) * int(period) / 1e6)


@dataclass(frozen=True)
class Limits:
    tree: JobTree
    procfs: Path = Path("/proc")
    cgroupfs: Path = Path("/sys/fs/cgroup")

    def read(self) -> Iterator[Sample]:
        members = self.tree.members
        pids = [m.pid for m in members if m.role == TRAINER] or [m.pid for m in members]
        affinities: dict[int, set[int]] = {}
        for pid in pids:
            with suppress(OSError):  # It has exited.
                affinities[pid] = os.sched_getaffinity(pid)
        if not affinities:
            return
        living, cpus = min(affinities), set.union(*affinities.values())
        quotas = list(filter(None, map(_quota, self._groups(living, "cpu"))))
        yield JOB_CPU_LIMIT.sample(min([len(cpus), *(quota.cores for quota in quotas)]))
        if quotas:
            # Not just the smallest quota: a larger one above it is shared, and may run out first.
            yield JOB_THROTTLED_SECONDS.sample(max(quota.throttled_seconds for quota in quotas))
        sizes = [
            size
            for group in self._groups(living, "memory")
            for name in ("memory.max", "memory.limit_in_bytes")
            if (size := count(group / name)) and size < NO_MEMORY_LIMIT
        ]
        if sizes:
            yield JOB_MEMORY_LIMIT.sample(min(sizes))

    def _groups(self, pid: int, controller: str) -> Iterator[Path]:
        """The process's cgroup and those above it, whose limits bind it too."""
        for line in attribute(self.procfs / str(pid) / "cgroup").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                path = PurePosixPath(name.lstrip("/"))
                mount = self.cgroupfs / controllers
                if not mount.exists():  # `cpuacct,cpu` may be mounted as `cpu,cpuacct`.
                    mount = self.cgroupfs / controller
                yield from (mount / up for up in (path, *path.parents))
