"""Sorts a node's processes into training jobs: their ranks, and what launched them."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

from collectors.sources.tree import WORKER_NAME
from collectors.watch.processes import ProcessInfo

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


class TrainerScore(IntEnum):
    """How strongly a process looks like a trainer."""

    NONE = 0
    LAUNCHED = 1
    FRAMEWORK = 2
    DEVICE = 3  # It computes on a GPU or takes part in collectives, which a fork does not.


@dataclass(frozen=True)
class RunningJob:
    trainers: tuple[ProcessInfo, ...]
    above: tuple[ProcessInfo, ...]  # Its launchers, or the processes that the user named.
    is_active: bool = True

    @property
    def processes(self) -> tuple[ProcessInfo, ...]:
        """The trainers and their launchers. The first represents the job."""
        return (*self.trainers, *self.above)

    @property
    def ranks(self) -> dict[int, int | None]:
        return {
            each.pid: each.rank_and_size[0] if each.rank_and_size else None
            for each in self.trainers
        }

    @property
    def world_size(self) -> int:
        return max(
            (each.rank_and_size[1] for each in self.trainers if each.rank_and_size), default=0
        )

    @property
    def gpus(self) -> frozenset[str] | None:
        """The UUIDs of the GPUs that it uses, or None if that is not certain."""
        if not self.trainers or any(each.may_use_gpu and not each.gpus for each in self.trainers):
            return None
        return frozenset(gpu for each in self.trainers for gpu in each.gpus)


def _matches(kind: re.Pattern[str], process: ProcessInfo) -> bool:
    return bool(kind.fullmatch(os.path.basename(process.program)))


def _job_identity(process: ProcessInfo) -> Hashable:
    """Returns what the ranks of one job share. No job spans two network namespaces."""
    return (
        process.network,
        process.user,
        process.rendezvous,
        process.rank_and_size and process.rank_and_size[1],
    )


def is_tool(process: ProcessInfo) -> bool:
    return _matches(TOOL, process) or bool(EDITOR_PARTS.search(process.program))


class ProcessTable:
    def __init__(self, processes: Mapping[int, ProcessInfo]) -> None:
        self.processes = processes
        self._descendants: defaultdict[int, list[ProcessInfo]] = defaultdict(list)
        for process in processes.values():
            for ancestor in self.ancestors(process):
                self._descendants[ancestor.pid].append(process)
        self._scores = {pid: self._score(process) for pid, process in processes.items()}

    def ancestors(self, process: ProcessInfo) -> Iterator[ProcessInfo]:
        """Yields a process's ancestors, nearest first."""
        seen = {process.pid}  # Ids that were used again during the scan could make a loop.
        while process.parent in self.processes and process.parent not in seen:
            process = self.processes[process.parent]
            seen.add(process.pid)
            yield process

    def descendants(self, process: ProcessInfo) -> list[ProcessInfo]:
        return self._descendants[process.pid]

    def jobs(self, without: Iterable[int] = ()) -> list[RunningJob]:
        left_out = set(without)
        trainers: dict[int, Hashable] = {}
        groups: defaultdict[Hashable, list[ProcessInfo]] = defaultdict(list)
        for process in sorted(self.processes.values(), key=lambda p: len(list(self.ancestors(p)))):
            if process.pid in left_out or not self._scores[process.pid]:
                continue
            if self._spawns(process) or self._only_inherits_rank(process):
                continue
            ancestor = next(
                (each for each in self.ancestors(process) if each.pid in trainers), None
            )
            if (
                ancestor
                and self._scores[process.pid] < TrainerScore.DEVICE
                and process.rank_and_size == ancestor.rank_and_size
            ):
                continue  # It loads data, or compiles.
            # Lightning's first rank starts the others.
            trainers[process.pid] = (
                trainers[ancestor.pid] if ancestor else self._key(process, left_out)
            )
            groups[trainers[process.pid]].append(process)
        return [self._job(group, left_out) for group in groups.values()]

    def _score(self, process: ProcessInfo) -> TrainerScore:
        if process.name == WORKER_NAME or is_tool(process) or _matches(LAUNCHER, process):
            return TrainerScore.NONE
        if _matches(PROMPT, process) and not self._is_busy(process):
            return TrainerScore.NONE
        if process.gpus or process.has_collectives:
            return TrainerScore.DEVICE
        children = (each for each in self.descendants(process) if each.parent == process.pid)
        if process.has_framework or any(child.name == WORKER_NAME for child in children):
            return TrainerScore.FRAMEWORK
        is_launched = process.rank_and_size or any(
            _matches(LAUNCHER, each) for each in self.ancestors(process)
        )
        is_program = process.is_python or process.is_busy  # And no shell or `timeout` in front.
        return TrainerScore.LAUNCHED if is_launched and is_program else TrainerScore.NONE

    def _is_busy(self, process: ProcessInfo) -> bool:
        return any(
            each.is_busy for each in (process, *self.descendants(process)) if not is_tool(each)
        )

    def _spawns(self, process: ProcessInfo) -> bool:
        """Whether it only started the trainers, as with `torch.multiprocessing.spawn`."""
        own = self._scores[process.pid]
        return own < TrainerScore.DEVICE and any(
            (score := self._scores[each.pid]) > own
            or (score and each.rank_and_size != process.rank_and_size)
            for each in self.descendants(process)
        )

    def _only_inherits_rank(self, process: ProcessInfo) -> bool:
        """Whether it is an idle script that only inherited a rank's variables, as in a pod."""
        if (
            self._scores[process.pid] > TrainerScore.LAUNCHED
            or not process.rank_and_size
            or process.is_busy
        ):
            return False
        return any(
            self._scores[each.pid] > TrainerScore.LAUNCHED
            and _job_identity(each) == _job_identity(process)
            for each in self.processes.values()
        )

    def _launcher(self, process: ProcessInfo, left_out: set[int]) -> ProcessInfo | None:
        for each in self.ancestors(process):
            if each.name == SLURM_STEP:  # A batch script or a shell may hold many jobs.
                has_peers = process.rank_and_size and process.rank_and_size[1] > 1
                return each if has_peers or process.parent == each.pid else None
            if _matches(LAUNCHER, each):
                return each
            # A script that starts lone experiments side by side is no launcher.
            is_rank = process.has_collectives or process.rank_and_size
            if is_rank and self._scores[each.pid] and each.pid not in left_out:
                return each
        return None

    def _key(self, process: ProcessInfo, left_out: set[int]) -> Hashable:
        """Returns a key that is the same for all ranks of one job."""
        has_peers = process.rank_and_size is not None and process.rank_and_size[1] > 1
        if has_peers and process.rendezvous:
            return _job_identity(process)
        if launcher := self._launcher(process, left_out):
            return process.network, launcher.pid
        if has_peers:
            return process.network, process.parent, process.program
        return process.pid

    def _job(self, trainers: list[ProcessInfo], left_out: set[int]) -> RunningJob:
        trainers.sort(key=lambda each: (each.rank_and_size or (-1, 0), each.pid))
        found = (self._launcher(each, left_out) for each in trainers)
        launchers = {each.pid: each for each in found if each and each.user == trainers[0].user}
        # A job that waits for a slow link may use no CPU for a while.
        is_active = len(trainers) > 1 or any(
            each.has_collectives
            or (each.rank_and_size and each.rank_and_size[1] > 1)
            or self._is_busy(each)
            for each in trainers
        )
        above = (each for each in launchers.values() if each not in trainers)
        return RunningJob(tuple(trainers), tuple(above), is_active)
