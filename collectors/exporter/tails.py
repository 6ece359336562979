"""Follows one run's spool. Any user writes these files, so nothing in them is taken on trust."""

import json
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from collectors.exporter.totals import StepTotals
from collectors.metrics import METRICS, SOURCE_DURATION, SOURCE_UP, Sample
from collectors.probe.records import FIELDS, FORMAT, LAYOUT
from collectors.recording import RUN_FILE, is_run_id
from collectors.run_metrics import RANK_INFO, RUN_SAMPLE_TIME, RUN_STATE, RUN_STATES
from collectors.spool import JOB_COUNTERS_FILE, open_plain_file, read_header

RECORD = struct.Struct(LAYOUT)
NAMES = tuple(name for name, _ in FIELDS)
EARLY_SECONDS = 600  # Ten scrapes at Prometheus's default interval.
SILENT_SECONDS = 15  # A recorder writes every second, so by now it is gone.
LONGEST_FILE = 1 << 18
LONGEST_LABEL = 64
MOST_JOB_SAMPLES = 512
JOB_METRICS = {
    name: metric
    for name, metric in METRICS.items()
    if name.startswith("telemetry_job_") or metric in (SOURCE_UP, SOURCE_DURATION)
}
BAD_CONTENT = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


@contextmanager
def _opened(path: Path, uid: int) -> Iterator[BinaryIO]:
    """Root's files count too: a job in a container writes as root into its starter's spool."""
    with open_plain_file(path) as file:
        if os.fstat(file.fileno()).st_uid not in (uid, 0):
            raise ValueError(f"{path} is another user's")
        yield file


def _facts(path: Path, uid: int) -> Any:
    with _opened(path, uid) as file:
        facts = json.loads(file.read(LONGEST_FILE))
    if facts["format"] != FORMAT:
        raise ValueError(f"{path} is in another format")
    return facts


def _label(value: object) -> str:
    text = "" if value is None else str(value)
    if len(text) > LONGEST_LABEL or not text.isprintable():
        raise ValueError("not a label")
    return text


def _time(value: Any) -> float:
    if not 0 < float(value) < 1e10:
        raise ValueError("not a time")
    return float(value)


class RankTail:
    def __init__(self, path: Path, uid: int) -> None:
        self.totals = StepTotals()
        self.labels: dict[str, str] = {}
        self.facts: dict[str, str] = {}
        self.is_damaged = False
        self.is_ready = False  # Not before it has caught up, or its counters would seem to fall.
        self._path, self._uid = path, uid
        self._offset = 0

    def advance(self, most_records: int) -> int:
        """Reads what is new, and says how many records that was."""
        try:
            if self.is_damaged or self._path.lstat().st_size < self._offset + RECORD.size:
                self.is_ready = bool(self.totals.newest)
                return 0
            with _opened(self._path, self._uid) as file:
                self._offset = self._offset or self._read_header(file)
                file.seek(self._offset)
                data = file.read(most_records * RECORD.size) if self._offset else b""
            count = len(data) // RECORD.size
            for values in RECORD.iter_unpack(data[: count * RECORD.size]):
                self._add(dict(zip(NAMES, values, strict=True)))
            self._offset += count * RECORD.size
        except (OSError, *BAD_CONTENT) as error:
            self.is_damaged = not isinstance(error, OSError) or not self._offset
            count = 0
        self.is_ready |= bool(self.totals.newest) and count < most_records
        return count

    def _read_header(self, file: BinaryIO) -> int:
        header = read_header(file)
        if not header and file.tell() < len(json.dumps(FIELDS)):
            return 0  # It is being written.
        if header["format"] != FORMAT or header["fields"] != [list(field) for field in FIELDS]:
            raise ValueError("another format")
        self.labels = {
            "rank": _label(int(header["rank"])),
            "first_step": f"{_time(header['started']):.3f}",
        }
        self.facts = {key: _label(int(header[key])) for key in ("world_size", "restart")}
        self.facts |= {key: _label(header.get(key)) for key in ("device", "gpu", "threads")}
        return file.tell()

    def _add(self, record: dict[str, float]) -> None:
        known = sum(value for name, value in record.items() if name != "payload_bytes")
        is_next = record["steps"] and record["step"] > self.totals.newest.get("step", 0)
        if not (is_next and math.isfinite(known) and _time(record["end"])):
            raise ValueError("not a step")
        self.totals.add(record)


class RunTail:
    """Raises OSError or one of BAD_CONTENT if the folder holds no run."""

    def __init__(self, folder: Path, uid: int, owner: str) -> None:
        facts = _facts(folder / RUN_FILE, uid)
        if not is_run_id(facts["run_id"]):
            raise ValueError("not a run id")
        self.ranks: dict[str, RankTail] = {}
        self._folder, self._uid = folder, uid
        self._seen_at = _time(facts["started"])
        self._labels = {
            "owner": owner,
            "run_id": facts["run_id"],
            "started": f"{self._seen_at:.3f}",
        }
        self._state = "running"
        self._job_samples: list[Sample] = []

    def follow(self, names: list[str]) -> None:
        self.ranks = {n: self.ranks.get(n) or RankTail(self._folder / n, self._uid) for n in names}

    def read_job_counters(self) -> None:
        with suppress(OSError, *BAD_CONTENT):  # What was read before still stands.
            facts = _facts(self._folder / JOB_COUNTERS_FILE, self._uid)
            samples = [
                metric.sample(
                    float(value), **{key: _label(own[key]) for key in metric.labels}, **self._labels
                )
                for name, own, value in facts["samples"][:MOST_JOB_SAMPLES]
                if (metric := JOB_METRICS.get(name))
            ]
            state = RUN_STATES[RUN_STATES.index(facts["state"])]
            self._seen_at, self._state, self._job_samples = _time(facts["time"]), state, samples

    def samples(self, now: float) -> Iterator[Sample]:
        ranks = [rank for rank in self.ranks.values() if rank.is_ready]
        alive_at = max([self._seen_at, *(rank.totals.newest["end"] for rank in ranks)])
        silent = self._state == "running" and now - alive_at > SILENT_SECONDS
        # An end is announced only with the last steps, so that no reader takes it too early.
        behind = any(not rank.is_ready and rank.totals.newest for rank in self.ranks.values())
        state = "running" if behind else "killed" if silent else self._state
        for each in RUN_STATES:
            yield RUN_STATE.sample(int(each == state), state=each, **self._labels)
        yield RUN_SAMPLE_TIME.sample(alive_at, **self._labels)
        yield from self._job_samples
        lowest = min((int(rank.labels["rank"]) for rank in ranks), default=0)
        for rank in ranks:
            labels = self._labels | rank.labels
            yield RANK_INFO.sample(1, **labels, **rank.facts)
            yield from rank.totals.samples(labels, now - rank.totals.early_until < EARLY_SECONDS)
            if int(rank.labels["rank"]) == lowest:
                yield from rank.totals.distribution(labels)
