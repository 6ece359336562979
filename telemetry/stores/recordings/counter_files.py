"""Reads a recording's counters files. Any prefix of a file opens, as a writer may be killed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from collectors.metrics import CLOCK_SHIFT, Series
from collectors.probe.faults import suppress
from collectors.storage.recording import json_lines
from collectors.storage.spool import open_plain_file
from telemetry.models.counters import Counters, Floats, Trace
from telemetry.stores.stored_files import DamagedFileError, check_format, is_time

TAIL_BYTES = 1 << 18
_DECODER = msgspec.json.Decoder()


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


def _parse_lines(data: bytes) -> list[Any]:
    """Gives what `json_lines` does, several times as fast if every line is strict JSON."""
    try:
        return list(map(_DECODER.decode, data.split(b"\n")[:-1]))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return json_lines(data)


def _columns(path: Path, data: bytes, damaged: list[Path]) -> dict[Series, tuple[Floats, Floats]]:
    if b"\n" not in data:
        return {}
    lines = _parse_lines(data)
    check_format(lines[0] if lines and isinstance(lines[0], dict) else {}, path)
    rows = [line for line in lines if _is_row(line)]
    declarations = [
        each for line in lines if isinstance(line, dict) and (each := _declared_columns(line))
    ]
    if 1 + len(declarations) + len(rows) < data.count(b"\n"):
        damaged.append(path)
    try:
        width = max(map(len, rows), default=0)  # Early rows have fewer columns.
        table = np.array([row + [None] * (width - len(row)) for row in rows], float).T.copy()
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
        times, values = np.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]
        if not (known := np.isfinite(times + values)).all():
            times, values = times[known], values[known]
        if (times[1:] <= times[:-1]).any():
            times, first = np.unique(times, return_index=True)
            values = values[first]
        if times.size:
            traces[series] = Trace(times, values)
    return Counters(traces)
