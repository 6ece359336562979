"""The part of `telemetry import` that finds profiler traces and reads them."""

import gzip
import io
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

from collectors.probe.faults import suppress
from telemetry.importers import files
from telemetry.importers.text import RefusedError
from telemetry.stores.imports.traces import trace_line
from telemetry.traces import batches
from telemetry.traces.reader import read_trace

HEAD_BYTES = 1 << 14
MAX_FILES = 4096
MAX_COMPRESSION = 100  # Traces pack to a twentieth or so. A file that is cut short states no size.


def is_trace(path: Path) -> bool:
    """Returns whether a file is a trace. A pipe is not, as looking would use its bytes up."""
    with suppress(OSError, EOFError, zlib.error):
        if path.is_file():
            with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
                return batches.is_trace(file.read(HEAD_BYTES))
    return False


def traces_in(folder: Path) -> list[Path]:
    """Lists the traces in a folder and below it. Raises RefusedError if they are too many."""
    named = sorted(path for name in ("*.json", "*.json.gz") for path in folder.rglob(name))
    found = list(islice(filter(is_trace, named), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise RefusedError(f"it holds over {MAX_FILES:,} traces. Name the files of one window")
    return found


def read(path: Path, state: files.ReadState) -> list[dict[str, Any]]:
    """Reads a trace, and returns the lines to store."""
    with path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        if _is_gzipped(path):  # Its last four bytes state its unpacked size, modulo 4 GiB.
            file.seek(-4, io.SEEK_END)
            stated = int.from_bytes(file.read(4), "little")
            size = max(size, stated if stated < MAX_COMPRESSION * size else 0)
        if size > batches.MAX_BYTES:
            raise RefusedError(batches.TOO_LARGE)
        file.seek(0)
        return [trace_line(read_trace(files.unpacked(file, state), path.name))]


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == files.GZIP
