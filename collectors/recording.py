"""Where recordings live, and how a node appends to one. docs/recordings.md gives the format."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from collectors.metrics import Sample, Series
from collectors.probe.records import FORMAT, NOTES_SUFFIX

RUN_FILE = "run.json"
JOB_FILES = "job-*.jsonl"
STEP_FILES = "*.steps"
NOTE_FILES = f"*{NOTES_SUFFIX}"
LOG_FILES = "log-*.jsonl"
COUNTER_FILES = "counters-*.jsonl"
LONGEST_RUN_ID = 200
DENSE_ROWS = 700  # The first ten minutes.
BYTES_A_SECOND = 520  # Of counters after those: 45 MB a day.
LONGEST_PAUSE_SECONDS = 10
SILENT_SECONDS = 15  # Longer than that, so by now a recorder is gone or stuck.


def default_home() -> Path:
    if home := os.environ.get("TELEMETRY_HOME"):
        return Path(os.path.expanduser(home)).absolute()
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.path.expanduser(data), "telemetry").absolute()


def is_run_id(text: str) -> bool:
    return 0 < len(text) <= LONGEST_RUN_ID and text.isprintable()


def file_name(text: str) -> str:
    """A name that any file system takes, and that no other text maps to."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", text):
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', text)[:40]}~{digest}"


def run_folder(home: Path, run_id: str) -> Path:
    return home / "runs" / file_name(run_id)


def json_line(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def json_lines(data: bytes) -> list[Any]:
    """The lines that are whole. A writer may have been killed, or be in mid-line."""
    values = []
    for line in data.split(b"\n")[:-1]:
        try:
            values.append(json.loads(line))
        except (ValueError, RecursionError):
            continue
    return values


def counter_lines(
    columns: dict[Series, None], unix_time: float, samples: Iterable[Sample]
) -> tuple[bytes, dict[Series, None]]:
    """One row for a file that has these columns, and the columns that it has afterwards."""
    values, data = dict(samples), b""
    if new := [series for series in values if series not in columns]:
        declared = [[name, dict(labels)] for name, labels in new]
        data = json_line({"column": len(columns) + 1, "series": declared})
    columns = columns | dict.fromkeys(new)
    row = (round(values[series], 6) if series in values else None for series in columns)
    return data + json_line([round(unix_time, 3), *row]), columns


class CounterWriter:
    """Closes the file after each row, which is what makes NFS show it to other nodes."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / COUNTER_FILES.replace("*", os.urandom(4).hex())
        self._columns: dict[Series, None] = {}
        self._size = self._rows = 0
        self._written_at = self._pause_seconds = 0.0

    def is_due(self, unix_time: float) -> bool:
        """A long run needs no row a second. Counters only count up, so sums lose nothing by it."""
        return self._rows < DENSE_ROWS or abs(unix_time - self._written_at) >= self._pause_seconds

    def write(self, unix_time: float, samples: Iterable[Sample]) -> None:
        with self._path.open("ab") as file:
            if file.tell() < self._size:  # Someone removed the file, so start it again.
                self._columns, self._size = {}, 0
            if file.tell() > self._size:  # A full disk tore the last write.
                file.truncate(self._size)
            lines, columns = counter_lines(self._columns, unix_time, samples)
            data = lines if self._size else json_line({"format": FORMAT}) + lines
            file.write(data)
        self._columns, self._size = columns, self._size + len(data)
        self._rows, self._written_at = self._rows + 1, unix_time
        self._pause_seconds = min(len(data) / BYTES_A_SECOND, LONGEST_PAUSE_SECONDS)
