"""Reads the files of a recording. Any prefix of a file opens, as a writer may be killed."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from collectors.metrics import Series
from collectors.probe.records import FIELDS, FORMAT, PHASES
from collectors.recording import json_lines
from collectors.spool import open_plain_file, read_header
from telemetry.counters import Counters, Floats, Trace
from telemetry.errors import TelemetryError

RECORD = np.dtype([(name, "<" + code) for name, code in FIELDS])


class DamagedFileError(Exception):
    """One file cannot be read. The rest of its recording may be sound."""


def check_format(header: dict[str, Any], path: Path) -> None:
    version = header.get("format")
    if not isinstance(version, int):
        raise DamagedFileError(path)
    if version > FORMAT:
        raise TelemetryError(
            f"{path} is in recording format {version}, and this version of telemetry reads up to "
            f"format {FORMAT}. Upgrade telemetry to open it."
        )


@dataclass(frozen=True)
class StepFile:
    """The steps of one process."""

    path: Path
    header: dict[str, Any]
    offset: int

    @classmethod
    def open(cls, path: Path) -> "StepFile":
        with open_plain_file(path) as file:
            header, offset = read_header(file), file.tell()
        check_format(header, path)
        numbers = (header.get(key) for key in ("rank", "world_size", "restart", "started"))
        if not all(isinstance(number, int | float) and number >= 0 for number in numbers):
            raise DamagedFileError(path)
        if header.get("fields") != json.loads(json.dumps(FIELDS)):
            raise DamagedFileError(path)
        return cls(path, header, offset)

    @property
    def rank(self) -> int:
        return int(self.header["rank"])

    def windows(self, last: int | None = None) -> pd.DataFrame:
        """All of its windows, or only the last few."""
        whole = (self.path.stat().st_size - self.offset) // RECORD.itemsize
        count = min(last or whole, whole)
        offset = self.offset + (whole - count) * RECORD.itemsize
        records = np.fromfile(self.path, RECORD, count=count, offset=offset)
        with np.errstate(invalid="ignore"):
            frame = pd.DataFrame({name: records[name].astype(float) for name, _ in FIELDS})
        # After a crash, a file system may leave zeros or stale bytes where the data was to go.
        seconds = frame[[*PHASES, "data_cpu", "compute_cpu", "other_cpu", "starved"]]
        sound = seconds.ge(-1e-6).all(axis=1) & seconds.lt(1e8).all(axis=1)
        sound &= (frame["steps"] > 0) & frame["end"].between(1, 1e10)
        return frame[sound].drop_duplicates("step").assign(rank=self.rank)


def _read_counter_file(path: Path) -> dict[Series, tuple[Floats, Floats]]:
    with open_plain_file(path) as file:
        lines = json_lines(file.read())
    if not lines:
        return {}
    check_format(lines[0] if isinstance(lines[0], dict) else {}, path)
    columns: dict[int, Series] = {}
    for line in lines:
        with suppress(TypeError, KeyError, ValueError, AttributeError):
            for column, (name, labels) in enumerate(line["series"], line["column"]):
                columns[column] = Series(name, tuple(sorted(labels.items())))
    try:
        table = pd.DataFrame([line for line in lines if isinstance(line, list)], dtype=float)
    except (TypeError, ValueError) as error:
        raise DamagedFileError(path) from error
    return {
        series: (table[0].to_numpy(), table[column].to_numpy())
        for column, series in columns.items()
        if column in table
    }


def read_counters(paths: Iterable[Path], damaged: list[Path]) -> Counters:
    """One node's counters. A recorder that was started again has left more than one file."""
    parts = defaultdict(list)
    for path in paths:
        try:
            for series, part in _read_counter_file(path).items():
                parts[series].append(part)
        except (OSError, DamagedFileError):
            damaged.append(path)
    traces = {}
    for series, pieces in parts.items():
        times, values = (np.concatenate(column) for column in zip(*pieces, strict=True))
        known = np.isfinite(times) & np.isfinite(values)
        times, first = np.unique(times[known], return_index=True)
        if times.size:
            traces[series] = Trace(times, values[known][first])
    return Counters(traces)
