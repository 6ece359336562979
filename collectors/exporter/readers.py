"""Reads one run's spool as it grows. Any user can write these files, so all content is checked."""

import json
import math
import os
import struct
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from collectors.exporter.folders import OwnedFolder, Quota
from collectors.exporter.pods import PodMeter
from collectors.exporter.totals import StepTotals
from collectors.metrics import METRICS, SOURCE_DURATION, SOURCE_UP, Metric, Sample
from collectors.probe.faults import suppress
from collectors.probe.records import LAYOUT
from collectors.run_metrics import RANK_INFO, RUN_ALLOCATION, RUN_SAMPLE_TIME, RUN_STATE, RUN_STATES
from collectors.sources.writers import StepWriters
from collectors.storage.recording import RUN_FILE, SILENT_SECONDS, is_run_id
from collectors.storage.spool import JOB_COUNTERS_FILE
from collectors.storage.step_formats import COLUMNS, FIELDS_BY_FORMAT, TRAFFIC_COLUMNS, fields_of

STEP, STEPS, END, PAYLOAD = map(COLUMNS.index, ("step", "steps", "end", "payload_bytes"))
UNKNOWN_TRAFFIC = (math.nan,) * len(TRAFFIC_COLUMNS)
LATEST_TIME = 1e10
EARLY_SECONDS = 600  # Ten scrapes at Prometheus's default interval.
LONGEST_HEADER = 1 << 12
LONGEST_JOB_COUNTERS = 1 << 18
LONGEST_LABEL = 64
LONGEST_MOUNT = 255  # Paths are long, and two may differ only at their ends.
JOB_METRICS = {
    name: metric
    for name, metric in METRICS.items()
    if name.startswith("telemetry_job_") or metric in (SOURCE_UP, SOURCE_DURATION)
}
BAD_CONTENT = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


def _facts(data: bytes) -> Any:
    facts = json.loads(data)
    if facts["format"] not in FIELDS_BY_FORMAT:
        raise ValueError("another format")
    return facts


def _label(value: object, longest: int = LONGEST_LABEL) -> str:
    text = "" if value is None else str(value)[:longest]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _job_labels(metric: Metric, given: Mapping[str, object]) -> dict[str, str]:
    return {
        key: _label(given[key], LONGEST_MOUNT if key == "mount" else LONGEST_LABEL)
        for key in metric.labels
    }


def _time(value: Any) -> float:
    if not 0 < float(value) < LATEST_TIME:
        raise ValueError("not a time")
    return float(value)


def _count(value: Any) -> str:
    if not 0 <= int(value) < 2**32:
        raise ValueError("not a count")
    return str(int(value))


def _without_replaced(files: Mapping[str, os.stat_result], now: float) -> list[str]:
    """Leaves out the files of processes that a newer one of their rank replaced a while ago.

    A sweep leaves a file for each experiment, which would use up its owner's limit of ranks.
    """
    by_age = sorted(files, key=lambda name: files[name].st_mtime)
    newest = set({name.partition("-")[0]: name for name in by_age}.values())
    return [n for n in by_age if n in newest or now - files[n].st_mtime < EARLY_SECONDS]


class RankReader:
    """Sums a rank's steps file from its start, so a restarted collector needs no saved state."""

    def __init__(self, name: str, size: int) -> None:
        self.totals = StepTotals()
        self.labels: dict[str, str] = {}
        self.facts: dict[str, str] = {}
        self.size = size
        self.is_damaged = False
        self._name, self._first_size = name, size
        self._record = struct.Struct(LAYOUT)  # Replaced once the header is read.
        self._offset = 0
        self._is_corrupt = False

    @property
    def unread_records(self) -> int:
        return 0 if self._is_corrupt else max(self.size - self._offset, 0) // self._record.size

    @property
    def is_behind(self) -> bool:
        return bool(self._offset and self.unread_records) and not self.is_damaged

    @property
    def is_ready(self) -> bool:
        """True once it has read all that an earlier collector may have served."""
        caught_up = self._is_corrupt or self._offset + self._record.size > self._first_size
        return caught_up and bool(self.totals.step)

    def advance(self, folder: OwnedFolder, max_records: int) -> int:
        """Reads new records, and returns how many."""
        if not self.unread_records:
            return 0
        count = 0
        try:
            with folder.file(self._name) as file:
                self._offset = self._offset or self._read_header(file)
                file.seek(self._offset)
                wanted = min(max_records, self.unread_records) if self._offset else 0
                size = self._record.size
                data = file.read(wanted * size)
            for record in self._record.iter_unpack(data[: len(data) - len(data) % size]):
                self._add(record)
                self._offset += size
                count += 1
            self.is_damaged = False
        except OSError:  # It may be temporary, so the file is tried again.
            self.is_damaged = True
        except BAD_CONTENT:
            self.is_damaged = self._is_corrupt = True
        return count

    def _read_header(self, file: BinaryIO) -> int:
        line = file.readline(LONGEST_HEADER)
        if not line.endswith(b"\n") and len(line) < LONGEST_HEADER:
            return 0  # It is being written.
        header = _facts(line)
        if (fields := fields_of(header)) is None:
            raise ValueError("other fields")
        self._record = struct.Struct("<" + "".join(code for _, code in fields))
        self.facts = {key: _count(header[key]) for key in ("world_size", "restart")}
        self.facts |= {key: _label(header.get(key)) for key in ("device", "gpu", "threads")}
        self.labels = {
            "rank": _count(header["rank"]),
            "first_step": f"{_time(header['started']):.3f}",
        }
        return len(line)

    def _add(self, record: tuple[float, ...]) -> None:
        is_next = record[STEPS] and record[STEP] > self.totals.step
        # From the payload on, every value is a whole number or may be unknown.
        if not (is_next and 0 < record[END] < LATEST_TIME and math.isfinite(sum(record[:PAYLOAD]))):
            raise ValueError("not a step")
        if len(record) < len(COLUMNS):  # Format 1, which timed every step.
            record += (record[STEPS], *UNKNOWN_TRAFFIC)
        self.totals.add(record)


class RunReader:
    """Reads one run's state, job counters and ranks.

    Raises OSError or one of BAD_CONTENT if the folder holds no run.
    """

    def __init__(self, folder: OwnedFolder, owner: str) -> None:
        with folder.file(RUN_FILE) as file:
            facts = _facts(file.read(LONGEST_HEADER))
        if not is_run_id(facts["run_id"]):
            raise ValueError("not a run id")
        self.ranks: dict[str, RankReader] = {}
        self._seen_at = _time(facts["started"])
        self.labels = {"owner": owner, "run_id": facts["run_id"], "started": f"{self._seen_at:.3f}"}
        self.active_at = 0.0  # When it was last known to be active, despite its files' times.
        self._state = "running"
        self._is_lock_held = False
        self._job_samples: list[Sample] = []
        self.pod = PodMeter() if facts.get("pod") else None
        self._writers = StepWriters()
        self._job_id: str | None = None

    def find_job(self, folder: OwnedFolder, claim: Callable[[Collection[int]], str | None]) -> None:
        """Finds the Slurm job or pod that the ranks run in. The kernel names their processes."""
        if self._state != "running":
            return
        if job_id := claim(self._writers.pids):
            self._job_id = job_id
        else:
            self._writers.refresh(self.ranks, folder.file)

    def read_job_counters(self, folder: OwnedFolder, size: Quota, series: Quota) -> None:
        with suppress(OSError, *BAD_CONTENT):  # What was read before still stands.
            with folder.file(JOB_COUNTERS_FILE) as file:
                length = min(os.fstat(file.fileno()).st_size, LONGEST_JOB_COUNTERS)
                facts = _facts(file.read(size.take(length)))
            state = RUN_STATES[RUN_STATES.index(facts["state"])]
            self._seen_at, self._state = _time(facts["time"]), state
            self._keep(facts["samples"][: series.left])
        del self._job_samples[series.take(len(self._job_samples)) :]

    def measure_pod(self, folder: OwnedFolder, now: float) -> None:
        if self.pod and (samples := self.pod.read(folder, self.ranks)) is not None:
            self._keep((name, dict(labels), value) for (name, labels), value in samples)
            self._seen_at = self.active_at = now
        self._state = "finished" if self.pod and self.pod.has_ended else "running"

    def _keep(self, samples: Iterable[Any]) -> None:
        self._job_samples = [
            metric.sample(float(value), **_job_labels(metric, own), **self.labels)
            for name, own, value in samples
            if (metric := JOB_METRICS.get(name)) and 0 <= float(value) < math.inf
        ]

    def follow(self, files: Mapping[str, os.stat_result], ranks: Quota, now: float) -> None:
        """Chooses the ranks to read. If there are too many, active ones stay and the oldest go."""

        def priority(name: str) -> tuple[bool, float]:
            written_at = files[name].st_mtime
            return name in self.ranks and now - written_at < SILENT_SECONDS, written_at

        current = _without_replaced(files, now)
        names = sorted(current, key=priority, reverse=True)[: ranks.take(len(current))]
        self.ranks = {
            name: self.ranks.get(name) or RankReader(name, files[name].st_size)
            for name in sorted(names)
        }
        for name, rank in self.ranks.items():
            rank.size = files[name].st_size

    def is_silent(self, now: float) -> bool:
        return self._state == "running" and now - self._alive_at() > SILENT_SECONDS

    def check_lock(
        self, folder: OwnedFolder, locked: Container[tuple[int, int]], now: float
    ) -> None:
        """Checks whether a silent run's lock is still held, which makes it stalled and not killed.

        A hung file server stops the job and its recorder alike.
        """
        lock = folder.status("live.lock") if self.is_silent(now) else None
        self._is_lock_held = lock is not None and (lock.st_dev, lock.st_ino) in locked
        if self._is_lock_held or self._is_behind():
            self.active_at = now

    def samples(self, now: float) -> Iterator[Sample]:
        if self.pod and not self.ranks:
            return  # Nothing tells a pod that is still pulling its image from one that never ran.
        ended = "finished" if self.pod else "killed"  # Only Kubernetes knows a pod's exit status.
        state = ended if self.is_silent(now) and not self._is_lock_held else self._state
        if self._is_behind():
            state = "running"  # Report the end only once the last steps are served.
        for each in RUN_STATES:
            yield RUN_STATE.sample(int(each == state), state=each, **self.labels)
        yield RUN_SAMPLE_TIME.sample(self._alive_at(), **self.labels)
        if self._job_id:
            yield RUN_ALLOCATION.sample(1, job_id=self._job_id, **self.labels)
        yield from self._job_samples
        # Two processes may claim one rank in one millisecond. The same one always wins.
        ranks = {tuple(r.labels.values()): r for r in self.ranks.values() if r.totals.step}
        lowest = min((int(rank.labels["rank"]) for rank in ranks.values()), default=0)
        for rank in (rank for rank in ranks.values() if rank.is_ready):
            labels = self.labels | rank.labels
            yield RANK_INFO.sample(1, **labels, **rank.facts)
            yield from rank.totals.samples(labels, now - rank.totals.early_until < EARLY_SECONDS)
            if int(rank.labels["rank"]) == lowest:
                yield from rank.totals.distribution(labels)

    def _is_behind(self) -> bool:
        return any(rank.is_behind for rank in self.ranks.values())

    def _alive_at(self) -> float:
        ends = (rank.totals.newest["end"] for rank in self.ranks.values() if rank.is_ready)
        return max([self._seen_at, *ends])
