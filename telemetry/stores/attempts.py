"""Sorts what the nodes recorded under one run id into attempts."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from collectors.recording import COUNTER_FILES, JOB_FILES, RUN_FILE, STEP_FILES, json_lines
from collectors.spool import open_plain_file, read_facts
from telemetry.counters import Span
from telemetry.stores.files import DamagedFileError, StepFile, check_format

SILENT_SECONDS = 15  # A recorder writes every second, so by now it is gone.
CLOCK_SKEW_SECONDS = 900
TAIL_BYTES = 1 << 18


def _last_sample_time(path: Path) -> float:
    with open_plain_file(path) as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        rows = json_lines(b"\n".join(file.read().split(b"\n")[-4:]))
    times = (row[0] for row in rows if isinstance(row, list) and row)
    return max((when for when in times if isinstance(when, float)), default=0.0)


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
        facts = read_facts(path / RUN_FILE)
        check_format(facts, path / RUN_FILE)
        step_files, ends = [], []
        for step_path in sorted(path.glob(STEP_FILES)):
            try:
                step_files.append(StepFile.open(step_path))
                ends += list(step_files[-1].windows(last=1)["end"])
            except (OSError, DamagedFileError):
                damaged.append(step_path)
        jobs = [read_facts(job) for job in sorted(path.glob(JOB_FILES))]
        try:
            ends += [float(job["ended"]) for job in jobs if "ended" in job]
            ends += map(_last_sample_time, path.glob(COUNTER_FILES))
            span = Span(float(facts["started"]), max([float(facts["started"]), *ends]))
            return cls(path, str(facts["run_id"]), str(facts["node"]), span, jobs, step_files)
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFileError(path) from error

    @property
    def state(self) -> str:
        statuses = [job.get("status") for job in self.jobs]
        if None in statuses or not statuses:
            return "running" if time.time() - self.span.end < SILENT_SECONDS else "killed"
        return "failed" if any(statuses) else "finished"


@dataclass
class Attempt:
    folders: list[NodeFolder]
    step_files: list[tuple[NodeFolder, StepFile]] = field(default_factory=list)
    is_restart: bool = False  # Its wrappers had run an earlier attempt.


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
    own, theirs = folder.step_files, [file for other in launch for file in other.step_files]
    return (
        bool(own and theirs)
        and len({file.header["world_size"] for file in own + theirs}) == 1
        and {file.rank for file in own}.isdisjoint(file.rank for file in theirs)
    )


def _restarts(launch: list[NodeFolder]) -> list[Attempt]:
    """Under one wrapper, a rank's second process belongs to a second attempt."""
    files = [(folder, file) for folder in launch for file in folder.step_files]
    seen: Counter[tuple[int, int, int]] = Counter()
    groups = defaultdict(list)
    for folder, file in sorted(files, key=lambda pair: pair[1].header["started"]):
        job = (file.header["restart"], file.header["world_size"])
        groups[job, seen[*job, file.rank]].append((folder, file))
        seen[*job, file.rank] += 1
    found = [Attempt(launch, group, bool(n)) for n, group in enumerate(groups.values())]
    return found or [Attempt(launch)]
