"""Which processes are the job's, and what part each plays."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from collectors.probe.faults import suppress
from collectors.sources.kernel import attribute

TRAINER = "trainer"
LOADER = "loader"
WORKER_NAME = "pt_data_worker"  # What PyTorch calls a loader worker, which shows with no probe.


@dataclass(frozen=True)
class Member:
    """A rank's own process is its trainer and all below it are loaders. Launchers are neither."""

    pid: int
    rank: int | None = None
    role: str | None = None


def principals(members: Iterable[Member]) -> list[int]:
    """The processes whose namespaces and limits are the job's: a launcher's may be other ones."""
    members = list(members)
    return sorted([m.pid for m in members if m.role == TRAINER] or [m.pid for m in members])


class JobTree:
    """Asks only new processes for their parents, so a crowded node costs little.

    A process stays a member, and keeps its part, when its parent exits.
    """

    def __init__(self) -> None:
        self.members: tuple[Member, ...] = ()
        self._parents: dict[int, int] = {}

    def refresh(self, roots: Collection[int], ranks: Mapping[int, int | None]) -> None:
        """The job is `roots` and all below them. `ranks` maps a process id to its rank."""
        alive = set(psutil.pids())
        self._parents = {pid: parent for pid, parent in self._parents.items() if pid in alive}
        for pid in alive - self._parents.keys():
            with suppress(psutil.Error):
                self._parents[pid] = psutil.Process(pid).ppid()
        children: dict[int, list[int]] = {}
        for pid, parent in self._parents.items():
            children.setdefault(parent, []).append(pid)

        found: dict[int, Member] = {}
        before = {pid: Member(pid) for pid in roots} | {m.pid: m for m in self.members}
        known = before.keys() & self._parents.keys()
        waiting = [before[pid] for pid in known if self._parents[pid] not in known]
        while waiting:
            member = waiting.pop()
            if member.pid in ranks:
                member = Member(member.pid, ranks[member.pid], TRAINER)
            elif member.role is None and attribute(Path(f"/proc/{member.pid}/comm")) == WORKER_NAME:
                member = Member(member.pid, None, LOADER)
            if member.pid not in found:
                found[member.pid] = member
                role = member.role and LOADER
                waiting += [Member(pid, member.rank, role) for pid in children.get(member.pid, ())]
        self.members = tuple(found.values())
