"""Groups what the nodes recorded under one run id into attempts, in any store."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import pandas as pd

from collectors.run_metrics import RUN_STATES
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import Rank, RunSummary

CLOCK_SKEW_SECONDS = 900
CHANGED_BY_NAT = {"MASTER_PORT"}  # Behind NAT, the nodes of one job may differ in it.
LOST = "lost"  # The state of a run whose collector stopped reporting while it ran.


class RankProcess(Protocol):
    """One process of one rank. The header is that of a steps file."""

    @property
    def header(self) -> dict[str, Any]: ...
    @property
    def rank(self) -> int: ...


class NodePart(Protocol):
    """One node's part in one start of a run."""

    @property
    def node(self) -> str: ...
    @property
    def span(self) -> Span: ...
    @property
    def state(self) -> str: ...
    @property
    def step_files(self) -> Sequence[Any]: ...


F = TypeVar("F", bound=NodePart)
Processes = list[tuple[F, Any]]


@dataclass
class Attempt(Generic[F]):
    """One start or restart of a job: the nodes' folders, and the processes that took steps."""

    folders: list[F]
    step_files: Processes[F] = field(default_factory=list)
    is_restart: bool = False  # The same wrappers ran an earlier attempt.
    was_restarted: bool = False  # The same wrappers ran a later attempt.

    @property
    def node_names(self) -> list[str]:
        return sorted({folder.node for folder in self.folders})

    @property
    def world_size(self) -> int:
        return max((int(file.header["world_size"]) for _, file in self.step_files), default=0)

    @property
    def is_finished(self) -> bool:
        return all(each.state == "finished" for each in self.folders) and not self.was_restarted

    def ranks(self) -> tuple[Rank, ...]:
        ranks = (
            Rank(file.rank, folder.node, *map(file.header.get, ("device", "gpu", "threads")))
            for folder, file in self.step_files
        )
        return tuple(sorted(ranks, key=lambda rank: rank.rank))

    def step_ends(self, node: str, windows: pd.DataFrame) -> "pd.Series[float]":
        """Returns when the node's steps ended, or those of all ranks if it has no rank."""
        ranks = [file.rank for folder, file in self.step_files if folder.node == node]
        return windows["end"][np.isin(windows["rank"], ranks)] if ranks else windows["end"]

    def span_on(self, node: str, windows: pd.DataFrame) -> Span:
        """Returns the attempt's time on a node, cut at its steps where it borders a restart."""
        spans = [folder.span for folder in self.folders if folder.node == node]
        is_cut = self.is_restart or self.was_restarted
        ends = self.step_ends(node, windows) if is_cut else pd.Series(dtype=float)
        return Span(
            ends.min() if self.is_restart and len(ends) else min(span.start for span in spans),
            ends.max() if self.was_restarted and len(ends) else max(span.end for span in spans),
        )

    def summary(self, run_id: str, steps: int, attempts: int) -> RunSummary:
        return RunSummary(
            run_id=run_id,
            started=min(folder.span.start for folder in self.folders),
            seconds=max(folder.span.seconds for folder in self.folders),
            nodes=len(self.node_names),
            steps=steps,
            attempts=attempts,
            state=min((folder.state for folder in self.folders), key=(*RUN_STATES, LOST).index),
        )


def attempt_number(run_id: str, asked: int | None, count: int) -> int:
    """Returns the attempt that was asked for, or else the newest. Raises if it does not exist."""
    number = count if asked is None else asked
    if not 1 <= number <= count:
        raise TelemetryError(f"{run_id} has no attempt {number}: it has 1 to {count}.")
    return number


def group_attempts(folders: Iterable[F]) -> list[Attempt[F]]:
    """Groups the nodes' folders into attempts, oldest first."""
    launches: list[list[F]] = []
    for folder in sorted(folders, key=lambda folder: folder.span):
        launch = next(
            (each for each in reversed(launches) if _belongs_to_launch(folder, each)), None
        )
        if launch is None:
            launches.append([folder])
        else:
            launch.append(folder)
    return [attempt for launch in launches for attempt in _split_restarts(launch)]


def _belongs_to_launch(folder: F, launch: list[F]) -> bool:
    """Returns whether a folder overlaps a launch in time, or completes its set of ranks."""
    same_node = [other for other in launch if other.node == folder.node]
    if same_node:
        return any(folder.span.start < other.span.end for other in same_node)
    gap = folder.span.start - max(other.span.end for other in launch)
    return gap < 0 or (gap < CLOCK_SKEW_SECONDS and _has_missing_ranks(folder, launch))


def _has_missing_ranks(folder: F, launch: list[F]) -> bool:
    """Returns whether a folder holds ranks that the launch lacks.

    This is how a node whose clock is off is still matched with its job.
    """
    return _are_one_job(folder.step_files, [file for other in launch for file in other.step_files])


def _are_one_job(own: Sequence[RankProcess], theirs: Sequence[RankProcess]) -> bool:
    """Returns whether two sets of processes can be different ranks of the same job."""
    return (
        bool(own and theirs)
        and len({file.header["world_size"] for file in (*own, *theirs)}) == 1
        and {file.rank for file in own}.isdisjoint(file.rank for file in theirs)
        and differing_job_ids(own[0], theirs[0]) <= CHANGED_BY_NAT
    )


def _job_ids(process: RankProcess) -> dict[str, str]:
    """Returns the launcher's variables that identify a process's job, such as SLURM_STEP_ID."""
    ids = process.header.get("job")
    return {name: str(value) for name, value in ids.items()} if isinstance(ids, dict) else {}


def differing_job_ids(one: RankProcess, other: RankProcess) -> set[str]:
    """Returns the names of the job ids that both processes have, with different values."""
    ids = _job_ids(other)
    return {name for name, value in _job_ids(one).items() if ids.get(name, value) != value}


def _started(processes: Processes[F]) -> float:
    return float(processes[0][1].header["started"])


def _rounds(launch: list[F]) -> list[list[Processes[F]]]:
    """Returns, for each node, the sets of processes that ran together there, oldest first."""
    files = [(folder, file) for folder in launch for file in folder.step_files]
    seen: Counter[object] = Counter()
    nodes: dict[str, dict[object, Processes[F]]] = defaultdict(dict)
    for folder, file in sorted(files, key=lambda pair: pair[1].header["started"]):
        job = (file.header["restart"], file.header["world_size"], *_job_ids(file).items())
        nodes[folder.node].setdefault((job, seen[job, file.rank]), []).append((folder, file))
        seen[job, file.rank] += 1
    return [list(rounds.values()) for rounds in nodes.values()]


def _split_restarts(launch: list[F]) -> list[Attempt[F]]:
    """Splits one launch into attempts: a rank's second process starts a second attempt.

    Each node's torchrun counts only the failures that it saw itself, so restart counts cannot be
    compared. Nodes are matched by the order of their rounds of processes, or by the clock if one
    missed a round or two jobs ran at once.
    """
    groups: list[Processes[F]] = []
    for rounds in sorted(_rounds(launch), key=len, reverse=True):
        known = groups[:]
        for number, processes in enumerate(rounds):
            is_other_job = [
                bool(differing_job_ids(group[0][1], processes[0][1])) for group in known
            ]
            gaps = (abs(_started(group) - _started(processes)) for group in known)
            distances = list(zip(is_other_job, gaps, strict=True))
            if known and (len(rounds) != len(known) or is_other_job[number]):
                number = distances.index(min(distances))
            if known and _are_one_job([f for _, f in processes], [f for _, f in known[number]]):
                known[number] += processes
            else:
                groups.append(processes)
        groups.sort(key=_started)
    found = [Attempt(launch, each, n > 0, n < len(groups) - 1) for n, each in enumerate(groups)]
    return found or [Attempt(launch)]
