"""Sorts the node's processes into Slurm jobs and pods, by the names of their cgroups."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from collectors.sources.kernel import attribute

SLURM, KUBERNETES = "slurm", "kubernetes"
# From Slurm 26.05, a job's cgroup is named by its SLUID and not its number.
SLURM_GROUP = re.compile(
    r"(?:/slurm[^/]*/uid_\d+|slurmstepd[^/]*\.scope)/(?:job_(\d+)|(s[0-9A-Z]{13}))(?:/|$)"
)
# From inside a cgroup namespace, the levels above a pod's may be hidden.
POD_GROUP = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})(?:\.slice)?/")
DELEGATED = "/user@"  # Under systemd's manager for a user, that user chooses the names.


class JobGroup(NamedTuple):
    scheduler: str
    name: str  # The job's number or SLUID, or the pod's UID.


def job_group(cgroup_lines: str) -> JobGroup | None:
    """Returns the job that the text of /proc/PID/cgroup names. Slurm may itself run in a pod."""
    lines = [line for line in cgroup_lines.splitlines() if DELEGATED not in line]
    if found := next(filter(None, map(SLURM_GROUP.search, lines)), None):
        return JobGroup(SLURM, found[1] or found[2])
    if found := next(filter(None, map(POD_GROUP.search, lines)), None):
        return JobGroup(KUBERNETES, found[1].replace("_", "-"))
    return None


class Membership:
    """Tracks each process's job. It reads only new processes' cgroups, so it costs little."""

    def __init__(self, procfs: Path = Path("/proc")) -> None:
        self._procfs = procfs
        self._read: set[str] = set()  # The names in /proc.
        self._new: set[str] = set()
        self._members: dict[str, JobGroup] = {}
        self._census: list[str] = []

    def group_of(self, pid: int | str) -> JobGroup | None:
        return job_group(attribute(self._procfs / str(pid) / "cgroup"))

    def scan(self) -> dict[JobGroup, set[int]]:
        """Returns each job's processes."""
        census = attribute(self._procfs / "loadavg").partition("/")[2].split()
        if self._new or not census or census != self._census:  # The tasks' count, and last id.
            self._census = census
            self._update()
        jobs = defaultdict(set)
        for pid, group in self._members.items():
            jobs[group].add(int(pid))
        return dict(jobs)

    def _update(self) -> None:
        alive = set(os.listdir(self._procfs))
        new = set(filter(str.isdecimal, alive - self._read))
        # A process is moved into its cgroup just after it is born, so each is read twice.
        groups = {pid: self.group_of(pid) for pid in new | (self._new & alive)}
        known = (self._members | groups).items()
        self._members = {pid: group for pid, group in known if group and pid in alive}
        self._read, self._new = alive, new
