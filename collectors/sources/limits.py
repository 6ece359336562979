"""The job's own allocation: CPU affinity and cgroup limits, which psutil's percentages ignore."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collectors.metrics import JOB_CPU_LIMIT, JOB_MEMORY_LIMIT, JOB_THROTTLED_SECONDS, Sample
from collectors.probe.faults import suppress
from collectors.sources.cgroups import CGROUPFS, groups_of
from collectors.sources.kernel import attribute, count
from collectors.sources.tree import JobTree, main_pids

NO_MEMORY_LIMIT = 2**60  # cgroup v1 spells "none" as a huge number.


@dataclass(frozen=True)
class _CpuQuota:
    group: Path
    cores: float
    throttled_seconds: float


def _quota(group: Path) -> _CpuQuota | None:
    allowed, period = attribute(group / "cpu.max").split() or (
        attribute(group / "cpu.cfs_quota_us"),
        attribute(group / "cpu.cfs_period_us"),
    )
    if not (allowed.isdecimal() and period.isdecimal()):
        return None
    stat = dict(line.split() for line in attribute(group / "cpu.stat").splitlines())
    # Periods, as the kernel's throttled time is a sum over CPUs and can exceed the time passed.
    throttled_seconds = int(stat.get("nr_throttled", 0)) * int(period) / 1e6
    return _CpuQuota(group, int(allowed) / int(period), throttled_seconds)


def _memory_limits(groups: list[Path]) -> dict[Path, float]:
    return {
        group: size
        for group in groups
        for name in ("memory.max", "memory.limit_in_bytes")
        if (size := count(group / name)) and size < NO_MEMORY_LIMIT
    }


def _allowed(chains: list[dict[Path, float]]) -> float:
    """Returns the limit on all processes together, given each one's limits by cgroup.

    The limits of separate cgroups add up, capped by any cgroup that they share.
    """
    if not all(chains):
        return math.inf
    tightest = dict(min(chain.items(), key=lambda pair: pair[1]) for chain in chains)
    shared = (limit for group, limit in chains[0].items() if all(group in c for c in chains))
    return min([sum(tightest.values()), *shared])


@dataclass(frozen=True)
class Limits:
    tree: JobTree
    procfs: Path = Path("/proc")
    cgroupfs: Path = CGROUPFS

    def read(self) -> Iterator[Sample]:
        cpus: set[int] = set()
        one_in_each: dict[str, int] = {}
        for pid in main_pids(self.tree.members):
            with suppress(OSError):  # It has exited.
                cpus |= os.sched_getaffinity(pid)
                one_in_each.setdefault(attribute(self.procfs / str(pid) / "cgroup"), pid)
        if not cpus:
            return
        pids = one_in_each.values()
        quotas = [list(filter(None, map(_quota, self._groups(pid, "cpu")))) for pid in pids]
        cores = _allowed([{quota.group: quota.cores for quota in own} for own in quotas])
        yield JOB_CPU_LIMIT.sample(min(len(cpus), cores))
        if any(quotas):
            # Not just the smallest quota: a larger one above it is shared, and may run out first.
            throttled = (quota.throttled_seconds for own in quotas for quota in own)
            yield JOB_THROTTLED_SECONDS.sample(max(throttled))
        size = _allowed([_memory_limits(self._groups(pid, "memory")) for pid in pids])
        if size < math.inf:
            yield JOB_MEMORY_LIMIT.sample(size)

    def _groups(self, pid: int, controller: str) -> list[Path]:
        return groups_of(pid, controller, self.procfs, self.cgroupfs)
