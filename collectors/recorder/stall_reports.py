"""Says what a node's ranks are doing while they take no step, for `run --on-stall`.

The wrapper that has the hook asks for reports with a file in the run's folder. Each recorder that
finds it keeps a report there, for as long as its ranks take no step. A report holds no time that
another node would have to compare with its own.
"""

import json
import math
import os
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from collectors import metrics
from collectors.containers.spool_mount import SpoolMount
from collectors.metrics import TRANSMIT, Series
from collectors.probe.faults import suppress
from collectors.probe.records import PHASES
from collectors.sources import job_sources
from collectors.sources.sampler import take_reading
from collectors.sources.tree import JobTree
from collectors.sources.writers import BAD_FILE, StepWriters
from collectors.storage.recording import STEP_FILES, json_line
from collectors.storage.spool import RunSpool, open_plain_file, read_facts, read_header
from collectors.storage.step_formats import fields_of

REQUEST_FILE = ".stall-reports"
REPORT_FILES = ".stall-report-*"
FIRST_POLL_SECONDS = 2.0
# The alert rules use the same two.
WORKING_CORES = 0.02  # A frozen process uses less, even with threads that wait for Python's lock.
SAVING_BYTES_PER_SECOND = 1e6  # Logs and heartbeats move less.
SAVED_BYTES = (
    metrics.JOB_FILE_BYTES.series(operation="write"),
    metrics.TCP_BYTES.series(path="remote", direction=TRANSMIT),
)


class RankState(NamedTuple):
    rank: int
    node: str
    pid: int
    steps_file: str  # Its name is new at each start of a rank.
    step: int
    step_seconds: float  # Of the last one, without checkpoint and evaluation.
    phase: str | None  # In which it has paused. None if it reports no pause.
    paused_since: float | None
    is_at_work: bool  # It runs and reports no pause, or the job on its node is saving.


class RankMeter:
    """Reads the state of a spool's live ranks. Work is judged since the last call."""

    def __init__(self, spool: RunSpool) -> None:
        self._spool, self._mount = spool, SpoolMount(spool.folder)
        self._tree, self._writers = JobTree(), StepWriters()
        sources = job_sources(self._tree)
        self._sources = (sources["processes"], sources["tcp"])
        self._totals: dict[Series, float] = {}
        self._read_at = -math.inf
        self._step_bytes = 0

    def has_stepped(self) -> bool:
        """Whether a rank has taken a step since the last call."""
        before, self._step_bytes = self._step_bytes, self._spool.count_step_bytes()
        return before != self._step_bytes

    def read(self) -> list[RankState]:
        folders = (self._spool.folder, self._mount.steps)
        names = {path.name for folder in folders for path in folder.glob(STEP_FILES)}
        self._writers.refresh(names, self._open)
        self._tree.refresh(self._writers.pids, self._writers.ranks)
        rates, states = self._rates(), []
        is_saving = any(rates.get(each, 0) >= SAVING_BYTES_PER_SECOND for each in SAVED_BYTES)
        cores = defaultdict[str, float](float)
        for (name, labels), rate in rates.items():
            if name == metrics.JOB_TASK_SECONDS.name and ("state", "running") in labels:
                cores[dict(labels)["rank"]] += rate
        pauses = {facts["pid"]: facts for facts in self._writers.pauses}
        for name, (pid, rank) in self._writers.by_file.items():
            with suppress(*BAD_FILE, struct.error), self._open(name) as file:
                phase, since = map(pauses.get(pid, {}).get, ("phase", "since"))
                is_at_work = is_saving or (phase is None and cores[str(rank)] >= WORKING_CORES)
                where = (rank, socket.gethostname(), pid, name)
                states.append(RankState(*where, *_last_step(file), phase, since, is_at_work))
        return states

    def _open(self, name: str) -> BinaryIO:
        return open_plain_file(self._mount.original(name))

    def _rates(self) -> dict[Series, float]:
        before, now = self._totals, time.monotonic()
        self._totals = dict(s for source in self._sources for s in take_reading(source).samples)
        seconds, self._read_at = now - self._read_at, now
        return {s: (total - before.get(s, 0.0)) / seconds for s, total in self._totals.items()}


def _last_step(file: BinaryIO) -> tuple[int, float]:
    """Returns the number and length of the last step in a steps file. Raises if it has none."""
    fields = fields_of(read_header(file)) or ()
    layout, first = struct.Struct("<" + "".join(code for _, code in fields)), file.tell()
    if not fields or (count := (file.seek(0, os.SEEK_END) - first) // layout.size) < 1:
        raise ValueError("no step")
    file.seek(first + (count - 1) * layout.size)
    record = dict(zip(dict(fields), layout.unpack(file.read(layout.size)), strict=True))
    seconds = sum(record[phase] for phase in PHASES if phase not in ("checkpoint", "evaluation"))
    return record["step"], seconds / max(record["steps"], 1)


class StallReporter:
    """A recorder's part: it keeps this node's report, if a wrapper has asked for one."""

    def __init__(self, spool: RunSpool) -> None:
        self._meter, self._name = RankMeter(spool), REPORT_FILES.replace("*", spool.start_name)
        self._poll_seconds, self._due_at = FIRST_POLL_SECONDS, 0.0
        self._report: Path | None = None

    def update(self, run_folder: Path, is_over: bool) -> None:
        if time.monotonic() < self._due_at and not is_over:
            return
        self._due_at = time.monotonic() + self._poll_seconds
        with suppress(OSError, TypeError, ValueError):
            if is_over or self._meter.has_stepped():
                self._withdraw()
            elif os.path.exists(run_folder / REQUEST_FILE):
                self._poll_seconds = float(read_facts(run_folder / REQUEST_FILE).get("seconds", ""))
                self._publish(run_folder / self._name)

    def _publish(self, path: Path) -> None:
        if not (states := self._meter.read()):
            self._withdraw()
            return
        draft = path.with_name(f".{path.name}")
        draft.write_bytes(json_line({"time": time.time(), "ranks": states}))
        self._report = draft.replace(path)

    def _withdraw(self) -> None:
        if self._report:
            self._report.unlink(missing_ok=True)
            self._report = None


def request_reports(run_folder: Path, poll_seconds: float) -> None:
    (run_folder / REQUEST_FILE).write_bytes(json_line({"seconds": poll_seconds}))


def read_reports(run_folder: Path) -> Iterator[tuple[str, float, list[RankState]]]:
    """Yields each report's start name, a time that changes while it is kept up, and its ranks."""
    for path in run_folder.glob(REPORT_FILES):
        with suppress(*BAD_FILE), open_plain_file(path) as file:
            facts = json.load(file)
            name = path.name.removeprefix(REPORT_FILES.removesuffix("*"))
            yield name, facts["time"], [RankState(*each) for each in facts["ranks"]]
