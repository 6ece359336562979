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
    """A process of the job. A rank's own is a trainer, all below it loaders, a launcher neither."""

    pid: int
    rank: int | None = None
    role: str | None = None


def main_pids(members: Iterable[Member]) -> list[int]:
    """Returns the trainers' pids, or all if none is known. A launcher's limits may differ."""
    members = list(members)
    return sorted([m.pid for m in members if m.role == TRAINER] or [m.pid for m in members])


class JobTree:
    """Tracks a job's processes. It asks only new ones for their parents, so it costs little.

    A process stays a member, and keeps its role, when its parent exits.
    """

    def __init__(self) -> None:
        self.members: tuple[Member, ...] = ()
        self._parents: dict[int, int] = {}

    def refresh(
        self,
        roots: Collection[int],
        ranks: Mapping[int, int | None],
        among: Collection[int] | None = None,
    ) -> None:
        """The job is `roots` and all below them. `ranks` maps a process id to its rank.

        With `among`, no other process is looked at, and roles follow `ranks` as it changes.
        """
        alive = set(psutil.pids() if among is None else among)
        self.members = self.members if among is None else ()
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
