"""What every kind of stored file needs: a format check, damage errors and atomic writes."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from collectors.probe.records import FORMAT
from telemetry.errors import TelemetryError

LATEST_TIME = 1e10
# What code raises when it meets valid JSON of the wrong shape.
BAD_CONTENT = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


class DamagedFileError(Exception):
    """One file cannot be read. The rest of its recording may be intact."""


def is_time(value: Any) -> bool:
    """Returns whether a value is a plausible Unix time."""
    return isinstance(value, (int, float)) and 1 <= value <= LATEST_TIME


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


@contextmanager
def open_gzipped(path: Path, advice: str) -> Iterator[gzip.GzipFile]:
    """Opens a gzipped file for parsing.

    If unpacking or parsing it fails, raises a TelemetryError that names it and gives the advice.
    """
    bad_gzip = (EOFError, zlib.error, gzip.BadGzipFile)
    try:
        with gzip.open(path) as file:
            yield file
    except (*bad_gzip, *BAD_CONTENT, DamagedFileError, RecursionError):
        raise TelemetryError(f"{path} is damaged. {advice}") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file that replaces `path` on success, so no reader sees a partial file."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{os.urandom(4).hex()}.draft")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
