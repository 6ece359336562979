"""Opens one node's folder in a recording."""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectors.probe.faults import suppress
from collectors.storage.recording import (
    COUNTER_FILES,
    JOB_FILES,
    RUN_FILE,
    SILENT_SECONDS,
    STEP_FILES,
)
from collectors.storage.spool import read_facts
from telemetry.models.counters import Span
from telemetry.models.run import Watch
from telemetry.stores.recordings.counter_files import last_sample_time
from telemetry.stores.recordings.step_files import StepFile
from telemetry.stores.stored_files import DamagedFileError, check_format, is_time


def run_facts(folder: Path, damaged: list[Path]) -> dict[str, Any]:
    """Reads a node's run file. If that is damaged, the facts come from the folder's path."""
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
                ends += list(step_files[-1].last_record()["end"])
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


def read_watch(folders: list[NodeFolder], has_log: bool) -> Watch | None:
    """Returns what `telemetry watch` saw, or None unless it recorded all of these folders."""
    seen: list[tuple[str, Any]] = [
        (folder.node, job.get("watched")) for folder in folders for job in folder.jobs
    ]
    with suppress(KeyError, TypeError, ValueError):
        return Watch(
            sum(len(facts["ranks"]) for _, facts in seen),
            max(int(facts["world_size"]) for _, facts in seen),
            tuple(node for node, facts in seen if not facts["is_readable"]),
            has_log,
        )
    return None
