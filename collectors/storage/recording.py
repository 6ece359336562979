"""Where recordings live, and how a node appends to one. docs/recordings.md gives the format."""

import errno
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from collectors.metrics import Sample, Series
from collectors.probe.faults import suppress
from collectors.probe.records import FAILURE_SUFFIX, FORMAT, NOTES_SUFFIX, TRACE_SUFFIX
from collectors.probe.run_folders import RUN_FILE as RUN_FILE
from collectors.probe.run_folders import file_name as file_name
from collectors.probe.run_folders import personal_folder
from collectors.probe.run_folders import run_folder as run_folder

JOB_FILES = "job-*.jsonl"
COMMAND_FILES = "command-*.json"  # For the owner alone: a command line may hold a token.
FAILURE_FILES = f"*{FAILURE_SUFFIX}"
LOST_SUFFIX = ".lost"
STEP_FILES = "*.steps"
NOTE_FILES = f"*{NOTES_SUFFIX}"
TRACE_FILES = f"*{TRACE_SUFFIX}"  # For the owner alone too: a trace holds paths.
LOG_FILES = "log-*.jsonl"
COUNTER_FILES = "counters-*.jsonl"
STACK_FILES = "stacks-*.jsonl"
SQUASHED_ROOT = 65534  # The owner that an NFS server gives to root's files.
LONGEST_RUN_ID = 200
DENSE_ROWS = 700  # The first ten minutes.
BYTES_PER_SECOND = 520  # Of counters after those: 45 MB a day.
LONGEST_PAUSE_SECONDS = 10
SILENT_SECONDS = 15  # Longer than that, so by now a recorder is gone or stuck.


def default_home() -> Path:
    if home := os.environ.get("TELEMETRY_HOME"):
        return Path(os.path.expanduser(home)).absolute()
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.path.expanduser(data), "telemetry").absolute()


def is_run_id(text: str) -> bool:
    return 0 < len(text) <= LONGEST_RUN_ID and text.isprintable()


def make_runs_folder(home: Path) -> None:
    """Makes `runs`, as open to other users as the home is."""
    home.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (home / "runs").mkdir()
        mode = stat.S_IMODE(home.stat().st_mode)
        if mode & (stat.S_IWGRP | stat.S_IWOTH):
            with suppress(PermissionError):  # Some file systems have no modes.
                (home / "runs").chmod(mode)


def make_run_folder(home: Path, run_id: str) -> Path:
    """Makes a folder for the run that this user can write, and returns it."""
    make_runs_folder(home)
    folder = run_folder(home, run_id)
    for each in (folder, personal_folder(home / "runs" / file_name(run_id))):
        each.mkdir(exist_ok=True)
        if not _belongs_to_another_user(each):
            return each
    raise PermissionError(errno.EACCES, "other users own this run's folders", str(folder))


def _belongs_to_another_user(folder: Path) -> bool:
    """Whether a run's folder is another user's, and so not to be used.

    A group may share a run. But where anyone can make a folder, only one's own is safe.
    """
    owner = folder.lstat().st_uid
    if owner == os.getuid() or (os.getuid() == 0 and owner == SQUASHED_ROOT):
        return False
    runs = folder.parent.stat()
    is_open_to_all = runs.st_mode & stat.S_ISVTX and runs.st_mode & stat.S_IWOTH
    return bool(is_open_to_all) or not os.access(folder, os.W_OK)


def file_mode(name: str) -> int:
    """Returns the mode with which to create a recording's file, before the umask."""
    return 0o600 if any(map(Path(name).match, (COMMAND_FILES, TRACE_FILES))) else 0o666


def open_to_append(path: Path) -> BinaryIO:
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, file_mode(name)))


def json_line(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def json_lines(data: bytes) -> list[Any]:
    """Parses the lines that are whole. A writer may have been killed, or be in mid-line."""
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
    """Encodes one row for a file with these columns. Returns it, and the columns afterwards."""
    values, data = dict(samples), b""
    if new := [series for series in values if series not in columns]:
        declared = [[name, dict(labels)] for name, labels in new]
        data = json_line({"column": len(columns) + 1, "series": declared})
    columns = columns | dict.fromkeys(new)
    row = (round(values[series], 6) if series in values else None for series in columns)
    return data + json_line([round(unix_time, 3), *row]), columns


class CounterWriter:
    """Appends rows of counters. It closes the file after each, so NFS shows it to other nodes."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / COUNTER_FILES.replace("*", os.urandom(4).hex())
        self._columns: dict[Series, None] = {}
        self._size = self._rows = 0
        self._written_at = self._pause_seconds = 0.0
        self.has_started_again = False

    def is_due(self, unix_time: float) -> bool:
        """Whether to write a row now. A long run gets fewer, which changes no counter's sum."""
        return self._rows < DENSE_ROWS or abs(unix_time - self._written_at) >= self._pause_seconds

    def write(self, unix_time: float, samples: Iterable[Sample]) -> None:
        with self._path.open("ab") as file:
            if file.tell() < self._size:  # Someone removed the file, so start it again.
                self._columns, self._size, self.has_started_again = {}, 0, True
            if file.tell() > self._size:  # A full disk tore the last write.
                file.truncate(self._size)
            lines, columns = counter_lines(self._columns, unix_time, samples)
            data = lines if self._size else json_line({"format": FORMAT}) + lines
            file.write(data)
        self._columns, self._size = columns, self._size + len(data)
        self._rows, self._written_at = self._rows + 1, unix_time
        self._pause_seconds = min(len(data) / BYTES_PER_SECOND, LONGEST_PAUSE_SECONDS)
