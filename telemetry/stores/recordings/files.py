"""Reads the files of a recording. Any prefix of a file opens, as a writer may be killed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from collectors.metrics import CLOCK_SHIFT, Series
from collectors.probe.faults import suppress
from collectors.probe.records import FORMAT, PHASES
from collectors.storage.recording import json_lines
from collectors.storage.spool import open_plain_file, read_header
from collectors.storage.step_formats import COLUMNS, FIELDS_BY_FORMAT, fields_of
from telemetry.errors import TelemetryError
from telemetry.models.counters import Counters, Floats, Trace

RECORD_BY_FORMAT = {
    version: np.dtype([(name, "<" + code) for name, code in fields])
    for version, fields in FIELDS_BY_FORMAT.items()
}
RECORD = RECORD_BY_FORMAT[FORMAT]
_SECONDS = (*PHASES, "data_cpu", "compute_cpu", "other_cpu", "starved")  # Neighbours in a record.
TIMES_BY_FORMAT = {
    version: np.dtype(
        {
            "names": ["seconds"],
            "formats": [("<f4", len(_SECONDS))],
            "offsets": [sum(record[name].itemsize for name in ("step", "steps", "end"))],
            "itemsize": record.itemsize,
        }
    )
    for version, record in RECORD_BY_FORMAT.items()
}
OPTIONAL_HEADER_TYPES: dict[str, type] = {"device": str, "gpu": str, "threads": int}
LATEST_TIME = 1e10
MAX_RANKS = 1 << 24
TAIL_BYTES = 1 << 18
TAIL_WINDOWS = 1024  # More than the blocks that a crash leaves unwritten.

Records = NDArray[np.void]


class DamagedFileError(Exception):
    """One file cannot be read. The rest of its recording may be intact."""


def is_time(value: Any) -> bool:
    """Returns whether a value is a plausible Unix time."""
    return isinstance(value, int | float) and 1 <= value <= LATEST_TIME


def check_format(header: dict[str, Any], path: Path) -> None:
    """Checks a file's format version.

    Raises DamagedFileError if it has none, and TelemetryError if it is newer than ours.
    """
    version = header.get("format")
    if not isinstance(version, int):
        raise DamagedFileError(path)
    if version > FORMAT:
        raise TelemetryError(
            f"{path} is in recording format {version}, and this version of telemetry reads up to "
            f"format {FORMAT}. Upgrade telemetry to open it."
        )


def columns_of(records: Records) -> dict[str, Floats]:
    """Converts records to float columns. Those that an older format lacks are NaN."""
    with np.errstate(invalid="ignore"):
        known = {name: records[name].astype(float) for name in records.dtype.names or ()}
    known.setdefault("timed_steps", known["steps"])
    return {
        name: known[name] if name in known else np.full(len(records), np.nan) for name in COLUMNS
    }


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
        counts = (header.get(key) for key in ("rank", "world_size", "restart"))
        if not (
            all(isinstance(count, int) and 0 <= count <= MAX_RANKS for count in counts)
            and all(
                isinstance(header.get(key), kind | None)
                for key, kind in OPTIONAL_HEADER_TYPES.items()
            )
            and is_time(header.get("started"))
            and fields_of(header)
        ):
            raise DamagedFileError(path)
        return cls(path, header, offset)

    @property
    def rank(self) -> int:
        return int(self.header["rank"])

    @property
    def record(self) -> np.dtype[np.void]:
        """The layout of its records."""
        return RECORD_BY_FORMAT[self.header["format"]]

    @property
    def count(self) -> int:
        """The number of complete records."""
        return (self.path.stat().st_size - self.offset) // self.record.itemsize

    def records(self, rows: slice, damaged: list[Path] | None = None) -> Records:
        """Reads a range of records. Invalid ones are dropped, and the path added to `damaged`."""
        first, stop, _ = rows.indices(self.count)
        offset = self.offset + first * self.record.itemsize
        records = np.fromfile(self.path, self.record, count=max(stop - first, 0), offset=offset)
        # After a crash, a file system may leave zeros or stale bytes where the data was to go.
        with np.errstate(invalid="ignore"):
            is_valid = (
                (records["steps"] > 0) & (records["end"] >= 1) & (records["end"] <= LATEST_TIME)
            )
            seconds = records.view(TIMES_BY_FORMAT[self.header["format"]])["seconds"].copy()
            if not ((is_sane := (seconds >= -1e-6) & (seconds < 1e8)).all()):
                is_valid &= is_sane.all(axis=1)
        if not is_valid.all():
            records = records[is_valid]
            if damaged is not None:
                damaged.append(self.path)
        if (records["step"][1:] <= records["step"][:-1]).any():
            records = records[np.sort(np.unique(records["step"], return_index=True)[1])]
        return records

    def mapped(self) -> Records:
        """Memory-maps all the records, without validating them."""
        return np.asarray(np.memmap(self.path, self.record, "r", self.offset, self.count))

    def last_record(self) -> Records:
        """Returns the last valid record, or an empty array if there is none near the end."""
        newest = self.records(slice(-2, None))
        is_plain = len(newest) == 2 and newest["step"][0] < newest["step"][1]
        return (newest if is_plain else self.records(slice(-TAIL_WINDOWS, None)))[-1:]

    def windows(self, damaged: list[Path] | None = None) -> pd.DataFrame:
        """Reads all the valid records as rows of `Run.windows`."""
        return pd.DataFrame(columns_of(self.records(slice(None), damaged))).assign(rank=self.rank)


def _is_row(line: Any) -> bool:
    return isinstance(line, list) and bool(line) and is_time(line[0])


def last_sample_time(path: Path) -> float:
    """Returns the time of a counters file's last sample, or 0 if there is none near its end."""
    with suppress(OSError), open_plain_file(path) as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        lines = json_lines(b"\n".join(file.read().rsplit(b"\n", 4)[-4:]))
        return max((float(line[0]) for line in lines if _is_row(line)), default=0.0)
    return 0.0


def _declared_columns(line: Any) -> dict[int, Series]:
    """Returns the columns that a line declares, or none if it is not a valid declaration."""
    with suppress(TypeError, KeyError, ValueError, AttributeError):
        columns = {
            column: Series(name, tuple(sorted(labels.items())))
            for column, (name, labels) in enumerate(line["series"], line["column"])
        }
        words = (word for name, labels in columns.values() for word in chain([name], *labels))
        if all(isinstance(word, str) for word in words):
            return columns
    return {}


def _read_bytes(path: Path) -> bytes:
    with open_plain_file(path) as file:
        return file.read()


def _columns(path: Path, data: bytes, damaged: list[Path]) -> dict[Series, tuple[Floats, Floats]]:
    if b"\n" not in data:
        return {}
    lines = json_lines(data)
    check_format(lines[0] if lines and isinstance(lines[0], dict) else {}, path)
    rows = [line for line in lines if _is_row(line)]
    declarations = [
        each for line in lines if isinstance(line, dict) and (each := _declared_columns(line))
    ]
    if 1 + len(declarations) + len(rows) < data.count(b"\n"):
        damaged.append(path)
    try:
        table = np.array(list(zip_longest(*rows)), dtype=float)  # Early rows have fewer columns.
    except (TypeError, ValueError, OverflowError) as error:
        raise DamagedFileError(path) from error
    if not rows:
        return {}
    # After the clock was set back, sorting by time would make every other row look like a reset.
    increasing_times = np.where(table[0] >= np.maximum.accumulate(table[0]), table[0], np.nan)
    return {
        series: (table[0] if series.name == CLOCK_SHIFT.name else increasing_times, table[column])
        for columns in declarations
        for column, series in columns.items()
        if 0 < column < len(table)
    }


def read_counters(
    paths: Iterable[Path], damaged: list[Path], read: Callable[[Path], bytes] = _read_bytes
) -> Counters:
    """Reads one node's counters. A recorder that was restarted leaves several files."""
    parts = defaultdict(list)
    for path in paths:
        try:
            for series, part in _columns(path, read(path), damaged).items():
                parts[series].append(part)
        except (OSError, DamagedFileError):
            damaged.append(path)
    traces = {}
    for series, pieces in parts.items():
        times, values = (np.concatenate(column) for column in zip(*pieces, strict=True))
        known = np.isfinite(times) & np.isfinite(values)
        times, values = times[known], values[known]
        if (times[1:] <= times[:-1]).any():
            times, first = np.unique(times, return_index=True)
            values = values[first]
        if times.size:
            traces[series] = Trace(times, values)
    return Counters(traces)
