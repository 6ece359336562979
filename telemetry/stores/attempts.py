"""Sorts what the nodes recorded under one run id into attempts."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from collectors.recording import COUNTER_FILES, JOB_FILES, RUN_FILE, STEP_FILES
from collectors.spool import read_facts
from telemetry.counters import Span
from telemetry.stores.files import (
    TAIL_WINDOWS,
    DamagedFileError,
    StepFile,
    check_format,
    is_time,
    last_sample_time,
)

SILENT_SECONDS = 15  # A recorder writes every second, so by now it is gone.
CLOCK_SKEW_SECONDS = 900


def run_facts(folder: Path, damaged: list[Path]) -> dict[str, Any]:
    """What a node's run file says. If that is damaged, the folder's path says much the same."""
    facts = read_facts(folder / RUN_FILE)
    with suppress(DamagedFileError):
        check_format(facts, folder / RUN_FILE)
        names = (facts.get("run_id"), facts.get("node"))
        if all(isinstance(name, str) for name in names) and is_time(facts.get("started")):
            return facts
    node, _, nanoseconds = folder.name.partition("@")
    if not re.fullmatch(r"[1-9][0-9]{18}", nanoseconds) or not any(folder.iterdir()):
        raise DamagedFileError(folder)
    damaged.append(folder / RUN_FILE)
    return {"run_id": folder.parent.name, "node": node, "started": int(nanoseconds) / 1e9}


@dataclass(frozen=True)
class NodeFolder:
    """What one node recorded, from its first wrapper's start to its last one's end."""

    path: Path
    run_id: str
    node: str
    span: Span
    jobs: list[dict[str, Any]]
    step_files: list[StepFile]

    @classmethod
    def open(cls, path: Path, damaged: list[Path]) -> "NodeFolder":
        facts = run_facts(path, damaged)
        step_files, ends = [], [facts["started"]]
        for step_path in sorted(path.glob(STEP_FILES)):
            try:
                step_files.append(StepFile.open(step_path))
                ends += list(step_files[-1].windows(last=TAIL_WINDOWS)["end"][-1:])
            except (OSError, DamagedFileError):
                damaged.append(step_path)
        jobs = [read_facts(job) for job in sorted(path.glob(JOB_FILES))]
        ends += [job["ended"] for job in jobs if is_time(job.get("ended"))]
        ends += map(last_sample_time, path.glob(COUNTER_FILES))
        span = Span(float(facts["started"]), float(max(ends)))
        return cls(path, facts["run_id"], facts["node"], span, jobs, step_files)

    @property
    def state(self) -> str:
        statuses = [job.get("status") for job in self.jobs]
        if None in statuses or not statuses:
            return "running" if time.time() - self.span.end < SILENT_SECONDS else "killed"
        return "failed" if any(statuses) else "finished"


Processes = list[tuple[NodeFolder, StepFile]]


@dataclass
class Attempt:
    folders: list[NodeFolder]
    step_files: Processes = field(default_factory=list)
    is_restart: bool = False  # Its wrappers had run an earlier attempt.
    was_restarted: bool = False  # Its wrappers went on to a later one.


def attempts(folders: Iterable[NodeFolder]) -> list[Attempt]:
    """Oldest first."""
    launches: list[list[NodeFolder]] = []
    for folder in sorted(folders, key=lambda folder: folder.span):
        launch = next((each for each in reversed(launches) if _belongs(folder, each)), None)
        if launch is None:
            launches.append([folder])
        else:
            launch.append(folder)
    return [attempt for launch in launches for attempt in _restarts(launch)]


def _belongs(folder: NodeFolder, launch: list[NodeFolder]) -> bool:
    same_node = [other for other in launch if other.node == folder.node]
    if same_node:
        return any(folder.span.start < other.span.end for other in same_node)
    gap = folder.span.start - max(other.span.end for other in launch)
    return gap < 0 or (gap < CLOCK_SKEW_SECONDS and _completes(folder, launch))


def _completes(folder: NodeFolder, launch: list[NodeFolder]) -> bool:
    """A node whose clock is off still holds just the ranks that the others lack."""
    return _fit(folder.step_files, [file for other in launch for file in other.step_files])


def _fit(own: list[StepFile], theirs: list[StepFile]) -> bool:
    return (
        bool(own and theirs)
        and len({file.header["world_size"] for file in own + theirs}) == 1
        and {file.rank for file in own}.isdisjoint(file.rank for file in theirs)
    )


def _started(processes: Processes) -> float:
    return float(processes[0][1].header["started"])


def _rounds(launch: list[NodeFolder]) -> list[list[Processes]]:
    """For each node, the sets of processes that ran together there, oldest first."""
    files = [(folder, file) for folder in launch for file in folder.step_files]
    seen: Counter[tuple[int, int, int]] = Counter()
    nodes: dict[str, dict[object, Processes]] = defaultdict(dict)
    for folder, file in sorted(files, key=lambda pair: pair[1].header["started"]):
        job = (file.header["restart"], file.header["world_size"])
        nodes[folder.node].setdefault((job, seen[*job, file.rank]), []).append((folder, file))
        seen[*job, file.rank] += 1
    return [list(rounds.values()) for rounds in nodes.values()]


def _restarts(launch: list[NodeFolder]) -> list[Attempt]:
    """Under one wrapper, a rank's second process belongs to a second attempt.

    Each node's torchrun counts only the failures that it saw itself, so nodes are matched by the
    order of their rounds, or by the clock if one missed a round.
    """
    groups: list[Processes] = []
    for rounds in sorted(_rounds(launch), key=len, reverse=True):
        known = groups[:]
        for number, processes in enumerate(rounds):
            distances = [abs(_started(group) - _started(processes)) for group in known]
            if known and len(rounds) != len(known):
                number = distances.index(min(distances))
            if known and _fit([f for _, f in processes], [f for _, f in known[number]]):
                known[number] += processes
            else:
                groups.append(processes)
        groups.sort(key=_started)
    found = [Attempt(launch, each, n > 0, n < len(groups) - 1) for n, each in enumerate(groups)]
    return found or [Attempt(launch)]
