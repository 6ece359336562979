"""Sorts a node's processes into training jobs: their ranks, and what launched them."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

from collectors.sources.tree import WORKER_NAME
from collectors.watch.processes import Process

LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate(-launch|\.commands\..*)?|horovodrun"
    r"|deepspeed(\.launcher\..*)?|(mpirun|mpiexec|orterun|prterun)(\..*)?|orted|prted"
    r"|hydra_pmi_proxy|srun"
)
SLURM_STEP = "slurmstepd"
# These load a framework, use a GPU or inherit a rank, and train nothing.
TOOL = re.compile(
    r"telemetry|collectors\..*|jupyter([-_](lab|notebook|server|hub))?|jupyter(lab|hub)(-.*)?"
    r"|notebook|tensorboard(\.main)?|wandb(-core)?|mlflow|nvitop|gpustat|nv-hostengine"
    r"|dcgm-exporter|nvidia-.*|pylsp|jedi-language-server|pyright.*|n?vim?|emacs|nano|code"
    r"|code-server|node|h?top"
)
EDITOR_PARTS = re.compile(r"/jedi/|/\.vscode[\w-]*/.*(lsp|server)[\w-]*\.py")
PROMPT = re.compile(r"|ipython3?|IPython|ipykernel(_launcher)?")


class Sign(IntEnum):
    """How strongly a process looks like a trainer."""

    NONE = 0
    LAUNCHED = 1
    FRAMEWORK = 2
    DEVICE = 3  # It computes on a GPU or takes part in collectives, which a fork does not.


@dataclass(frozen=True)
class RunningJob:
    trainers: tuple[Process, ...]
    above: tuple[Process, ...]  # Its launchers, or the processes that the user named.
    is_at_work: bool = True

    @property
    def processes(self) -> tuple[Process, ...]:
        """The first of them stands for the job."""
        return (*self.trainers, *self.above)

    @property
    def ranks(self) -> dict[int, int | None]:
        return {each.pid: each.place[0] if each.place else None for each in self.trainers}

    @property
    def world_size(self) -> int:
        return max((each.place[1] for each in self.trainers if each.place), default=0)

    @property
    def gpus(self) -> frozenset[str] | None:
        """Those that it uses. None if that is not certain."""
        if not self.trainers or any(each.may_use_gpu and not each.gpus for each in self.trainers):
            return None
        return frozenset(gpu for each in self.trainers for gpu in each.gpus)


def _is(kind: re.Pattern[str], process: Process) -> bool:
    return bool(kind.fullmatch(os.path.basename(process.program)))


def _world(process: Process) -> Hashable:
    """Counters are read in one network namespace, so no job spans two."""
    return process.network, process.user, process.rendezvous, process.place and process.place[1]


def is_tool(process: Process) -> bool:
    return _is(TOOL, process) or bool(EDITOR_PARTS.search(process.program))


class ProcessTable:
    def __init__(self, processes: Mapping[int, Process]) -> None:
        self.processes = processes
        self._below: defaultdict[int, list[Process]] = defaultdict(list)
        for process in processes.values():
            for ancestor in self.above(process):
                self._below[ancestor.pid].append(process)
        self._signs = {pid: self._sign(process) for pid, process in processes.items()}

    def above(self, process: Process) -> Iterator[Process]:
        """Nearest first."""
        seen = {process.pid}  # Ids that were used again during the look could make a loop.
        while process.parent in self.processes and process.parent not in seen:
            process = self.processes[process.parent]
            seen.add(process.pid)
            yield process

    def below(self, process: Process) -> list[Process]:
        return self._below[process.pid]

    def jobs(self, without: Iterable[int] = ()) -> list[RunningJob]:
        left_out = set(without)
        trainers: dict[int, Hashable] = {}
        groups: defaultdict[Hashable, list[Process]] = defaultdict(list)
        for process in sorted(self.processes.values(), key=lambda p: len(list(self.above(p)))):
            if process.pid in left_out or not self._signs[process.pid]:
                continue
            if self._spawns(process) or self._stands_by(process):
                continue
            elder = next((each for each in self.above(process) if each.pid in trainers), None)
            if elder and self._signs[process.pid] < Sign.DEVICE and process.place == elder.place:
                continue  # It loads data, or compiles.
            # Lightning's first rank starts the others.
            trainers[process.pid] = trainers[elder.pid] if elder else self._key(process, left_out)
            groups[trainers[process.pid]].append(process)
        return [self._job(group, left_out) for group in groups.values()]

    def _sign(self, process: Process) -> Sign:
        if process.name == WORKER_NAME or is_tool(process) or _is(LAUNCHER, process):
            return Sign.NONE
        if _is(PROMPT, process) and not self._is_busy(process):
            return Sign.NONE
        if process.gpus or process.has_collectives:
            return Sign.DEVICE
        children = (each for each in self.below(process) if each.parent == process.pid)
        if process.has_framework or any(child.name == WORKER_NAME for child in children):
            return Sign.FRAMEWORK
        is_launched = process.place or any(_is(LAUNCHER, each) for each in self.above(process))
        is_program = process.is_python or process.is_busy  # And no shell or `timeout` in front.
        return Sign.LAUNCHED if is_launched and is_program else Sign.NONE

    def _is_busy(self, process: Process) -> bool:
        return any(each.is_busy for each in (process, *self.below(process)) if not is_tool(each))

    def _spawns(self, process: Process) -> bool:
        """Whether it only started the trainers, as with `torch.multiprocessing.spawn`."""
        own = self._signs[process.pid]
        return own < Sign.DEVICE and any(
            (sign := self._signs[each.pid]) > own or (sign and each.place != process.place)
            for each in self.below(process)
        )

    def _stands_by(self, process: Process) -> bool:
        """In a pod, every script inherits the job's variables."""
        if self._signs[process.pid] > Sign.LAUNCHED or not process.place or process.is_busy:
            return False
        return any(
            self._signs[each.pid] > Sign.LAUNCHED and _world(each) == _world(process)
            for each in self.processes.values()
        )

    def _launcher(self, process: Process, left_out: set[int]) -> Process | None:
        for each in self.above(process):
            if each.name == SLURM_STEP:  # A batch script or a shell may hold many jobs.
                has_peers = process.place and process.place[1] > 1
                return each if has_peers or process.parent == each.pid else None
            if _is(LAUNCHER, each):
                return each
            # A script that starts lone experiments side by side is no launcher.
            is_rank = process.has_collectives or process.place
            if is_rank and self._signs[each.pid] and each.pid not in left_out:
                return each
        return None

    def _key(self, process: Process, left_out: set[int]) -> Hashable:
        """The same for the ranks of one job."""
        has_peers = process.place is not None and process.place[1] > 1
        if has_peers and process.rendezvous:
            return _world(process)
        if launcher := self._launcher(process, left_out):
            return process.network, launcher.pid
        if has_peers:
            return process.network, process.parent, process.program
        return process.pid

    def _job(self, trainers: list[Process], left_out: set[int]) -> RunningJob:
        trainers.sort(key=lambda each: (each.place or (-1, 0), each.pid))
        found = (self._launcher(each, left_out) for each in trainers)
        launchers = {each.pid: each for each in found if each and each.user == trainers[0].user}
        # A job that waits for a slow link may use no CPU for a while.
        is_at_work = len(trainers) > 1 or any(
            each.has_collectives or (each.place and each.place[1] > 1) or self._is_busy(each)
            for each in trainers
        )
        above = (each for each in launchers.values() if each not in trainers)
        return RunningJob(tuple(trainers), tuple(above), is_at_work)
