"""Reads the sums file beside a steps file. It only spares work, so any fault means no sums."""

import zlib
from pathlib import Path

import numpy as np

from collectors.probe.faults import suppress
from collectors.storage.spool import open_plain_file
from collectors.storage.step_sums import CHECKSUM, SUM_COLUMNS, SUMS_HEADER, SUMS_SUFFIX
from telemetry.models.counters import Floats

ROW = np.dtype([("values", "<f8", len(SUM_COLUMNS)), ("checksum", "<u4")])


def read_sums(steps: Path) -> Floats:
    """Returns the whole rows of a steps file's sums, in `SUM_COLUMNS`, or none if it is damaged."""
    with suppress(OSError), open_plain_file(steps.with_suffix(SUMS_SUFFIX)) as file:
        data = file.read()
        count = (len(data) - len(SUMS_HEADER)) // ROW.itemsize
        if count > 0 and data.startswith(SUMS_HEADER):
            rows = np.frombuffer(data, ROW, count, len(SUMS_HEADER))
            checked = memoryview(data)[: len(SUMS_HEADER) + rows.nbytes - CHECKSUM.size]
            if zlib.crc32(checked) == rows["checksum"][-1]:
                return np.asarray(rows["values"])
    return np.zeros((0, len(SUM_COLUMNS)))
