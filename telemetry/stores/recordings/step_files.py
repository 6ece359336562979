"""Reads a recording's steps files. Any prefix of a file opens, as a writer may be killed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from collectors.probe.records import FORMAT
from collectors.storage.spool import open_plain_file, read_header
from collectors.storage.step_formats import COLUMNS, FIELDS_BY_FORMAT, SECONDS_COLUMNS, fields_of
from telemetry.models.counters import Floats
from telemetry.stores.stored_files import LATEST_TIME, DamagedFileError, check_format, is_time

RECORD_BY_FORMAT = {
    version: np.dtype([(name, "<" + code) for name, code in fields])
    for version, fields in FIELDS_BY_FORMAT.items()
}
RECORD = RECORD_BY_FORMAT[FORMAT]
TIMES_BY_FORMAT = {
    version: np.dtype(
        {
            "names": ["seconds"],
            "formats": [("<f4", len(SECONDS_COLUMNS))],
            "offsets": [sum(record[name].itemsize for name in ("step", "steps", "end"))],
            "itemsize": record.itemsize,
        }
    )
    for version, record in RECORD_BY_FORMAT.items()
}
OPTIONAL_HEADER_TYPES: dict[str, type] = {"device": str, "gpu": str, "threads": int}
MAX_RANKS = 1 << 24
TAIL_WINDOWS = 1024  # More than the blocks that a crash leaves unwritten.

Records = NDArray[np.void]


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
    """The steps of one process. It does not see those that are written after it is first read."""

    path: Path
    header: dict[str, Any]
    offset: int
    steps_before: int = 0  # Those of earlier experiments, which lie before the offset.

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

    @cached_property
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
            is_valid = (records["steps"] > 0) & (records["step"] > 0)
            is_valid &= (records["end"] >= 1) & (records["end"] <= LATEST_TIME)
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
        return self._last_record

    @cached_property
    def _last_record(self) -> Records:
        newest = self.records(slice(-2, None))
        is_plain = len(newest) == 2 and newest["step"][0] < newest["step"][1]
        return (newest if is_plain else self.records(slice(-TAIL_WINDOWS, None)))[-1:]

    def windows(self, damaged: list[Path] | None = None) -> pd.DataFrame:
        """Reads all the valid records as rows of `Run.windows`."""
        return pd.DataFrame(columns_of(self.records(slice(None), damaged))).assign(rank=self.rank)
