"""Sorts what the nodes recorded under one run id into attempts, whichever store holds it."""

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
TRANSLATED = {"MASTER_PORT"}  # Behind NAT, the nodes of one job may differ in it.
LOST = "lost"  # Its collector fell silent while it ran.


class Process(Protocol):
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
    folders: list[F]
    step_files: Processes[F] = field(default_factory=list)
    is_restart: bool = False  # Its wrappers had run an earlier attempt.
    was_restarted: bool = False  # Its wrappers went on to a later one.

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
        ranks = [file.rank for folder, file in self.step_files if folder.node == node]
        return windows["end"][np.isin(windows["rank"], ranks)] if ranks else windows["end"]

    def span_on(self, node: str, windows: pd.DataFrame) -> Span:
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
    number = count if asked is None else asked
    if not 1 <= number <= count:
        raise TelemetryError(f"{run_id} has no attempt {number}: it has 1 to {count}.")
    return number


def attempts(folders: Iterable[F]) -> list[Attempt[F]]:
    """Oldest first."""
    launches: list[list[F]] = []
    for folder in sorted(folders, key=lambda folder: folder.span):
        launch = next((each for each in reversed(launches) if _belongs(folder, each)), None)
        if launch is None:
            launches.append([folder])
        else:
            launch.append(folder)
    return [attempt for launch in launches for attempt in _restarts(launch)]


def _belongs(folder: F, launch: list[F]) -> bool:
    same_node = [other for other in launch if other.node == folder.node]
    if same_node:
        return any(folder.span.start < other.span.end for other in same_node)
    gap = folder.span.start - max(other.span.end for other in launch)
    return gap < 0 or (gap < CLOCK_SKEW_SECONDS and _completes(folder, launch))


def _completes(folder: F, launch: list[F]) -> bool:
    """A node whose clock is off still holds just the ranks that the others lack."""
    return _fit(folder.step_files, [file for other in launch for file in other.step_files])


def _fit(own: Sequence[Process], theirs: Sequence[Process]) -> bool:
    return (
        bool(own and theirs)
        and len({file.header["world_size"] for file in (*own, *theirs)}) == 1
        and {file.rank for file in own}.isdisjoint(file.rank for file in theirs)
        and differing_marks(own[0], theirs[0]) <= TRANSLATED
    )


def _marks(process: Process) -> dict[str, str]:
    """What its launcher gave to all ranks of its job."""
    marks = process.header.get("job")
    return {name: str(mark) for name, mark in marks.items()} if isinstance(marks, dict) else {}


def differing_marks(one: Process, other: Process) -> set[str]:
    marks = _marks(other)
    return {name for name, mark in _marks(one).items() if marks.get(name, mark) != mark}


def _started(processes: Processes[F]) -> float:
    return float(processes[0][1].header["started"])


def _rounds(launch: list[F]) -> list[list[Processes[F]]]:
    """For each node, the sets of processes that ran together there, oldest first."""
    files = [(folder, file) for folder in launch for file in folder.step_files]
    seen: Counter[object] = Counter()
    nodes: dict[str, dict[object, Processes[F]]] = defaultdict(dict)
    for folder, file in sorted(files, key=lambda pair: pair[1].header["started"]):
        job = (file.header["restart"], file.header["world_size"], *_marks(file).items())
        nodes[folder.node].setdefault((job, seen[job, file.rank]), []).append((folder, file))
        seen[job, file.rank] += 1
    return [list(rounds.values()) for rounds in nodes.values()]


def _restarts(launch: list[F]) -> list[Attempt[F]]:
    """Under one wrapper, a rank's second process belongs to a second attempt.

    Each node's torchrun counts only the failures that it saw itself, so nodes are matched by the
    order of their rounds, or by the clock if one missed a round or two jobs ran at once.
    """
    groups: list[Processes[F]] = []
    for rounds in sorted(_rounds(launch), key=len, reverse=True):
        known = groups[:]
        for number, processes in enumerate(rounds):
            rivals = [bool(differing_marks(group[0][1], processes[0][1])) for group in known]
            gaps = (abs(_started(group) - _started(processes)) for group in known)
            distances = list(zip(rivals, gaps, strict=True))
            if known and (len(rounds) != len(known) or rivals[number]):
                number = distances.index(min(distances))
            if known and _fit([f for _, f in processes], [f for _, f in known[number]]):
                known[number] += processes
            else:
                groups.append(processes)
        groups.sort(key=_started)
    found = [Attempt(launch, each, n > 0, n < len(groups) - 1) for n, each in enumerate(groups)]
    return found or [Attempt(launch)]
