"""Picks evenly spaced rows out of a long counters file. A counter's totals lose nothing by it."""

import mmap
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from collectors.storage.spool import open_plain_file
from telemetry.models.counters import Span

ROW = re.compile(rb"\n(\[(\d+(?:\.\d+)?)[^\n]*\n)")


def downsample(path: Path, span: Span, rows: int) -> bytes:
    """Returns a counters file's bytes with about `rows` rows, evenly spaced over a span.

    The rows reach just past both ends of the span, and every column's declaration is kept.
    """
    with open_plain_file(path) as file:
        if not path.stat().st_size:
            return b""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return b"".join(_lines(data, span, rows))


def _lines(data: mmap.mmap, span: Span, rows: int) -> Iterator[bytes]:
    def time_after(offset: int) -> float:
        row = ROW.search(data, offset)
        return float(row[2]) if row else np.inf

    def width_after(offset: int) -> float:
        row = ROW.search(data, offset)
        return row[1].count(b",") if row else np.inf

    offsets = range(data.rfind(b"\n") + 1)
    first, last = (bisect_left(offsets, time, key=time_after) for time in span)
    spaced = np.linspace(max(first - 1, 0), last, rows).astype(int).tolist()
    chosen, lines, place = sorted([*spaced, max(last - 1, 0)]), {}, 0
    while place < len(chosen) and (row := ROW.search(data, chosen[place])):
        lines[row.start()] = row[1]
        place = bisect_right(chosen, row.start())  # In a short span, most lead to the same row.
    yield data[: data.find(b"\n") + 1]
    # Rows only ever widen, and each time a declaration stands just before the first wider one.
    width, widest = 0.0, max((line.count(b",") for line in lines.values()), default=0)
    while width < widest:
        offset = bisect_left(offsets, width + 1, key=width_after)
        if (row := ROW.search(data, offset)) is None:
            break
        yield data[data.rfind(b"\n", 0, row.start()) + 1 : row.start() + 1]
        width = max(width + 1, width_after(offset))
    yield from lines.values()
