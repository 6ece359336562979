"""Reads one file, or a folder of TensorBoard's, into the lines that are stored for it."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from math import inf
from pathlib import Path
from typing import IO, Any

from telemetry.importers import events
from telemetry.importers.context import Context
from telemetry.importers.counters import dstat, sar
from telemetry.importers.nccl_info import HOSTS_KEY
from telemetry.importers.nccl_tests import LINK_TEST_KEY, NcclTests
from telemetry.importers.scanner import Scanner
from telemetry.importers.schedules import SCHEDULE_KEY
from telemetry.importers.steps.tensorboard import TensorBoard
from telemetry.importers.text import LineSplitter, RefusedError

BLOCK_BYTES = 1 << 18
MAX_EVENT_FILES = 500
MAX_RUN_SECONDS = 1e9
GZIP = b"\x1f\x8b"
PACKED = (b"PK\x03\x04", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd", b"\xd0\xcf\x11\xe0")
TRAINING_WORDS = re.compile(r"\b(?:loss|step|iter|it/s)", re.I)
MIN_LINES_OF_TRAINING = 3
SETTINGS_KEYS = (HOSTS_KEY, SCHEDULE_KEY, "nodes", "gpus")
NO_KNOWN_FORMAT = (
    "it holds no steps and no counters in a known format. If the job prints its steps, describe "
    "such a line with --pattern"
)


@dataclass
class ReadState:
    """The progress, checksum, notes and settings of one file while it is read."""

    on_progress: Callable[[int], object]
    checksum: int = 0
    size: int = 0
    notes: dict[str, None] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    other_lines: float = inf  # Those that NCCL and nccl-tests did not print.
    has_steps: bool = False

    @property
    def content(self) -> str:
        """An id for the file's bytes, which is the same whether or not they were gzipped."""
        return f"{self.size:x}-{self.checksum:08x}"


class _Stream(io.RawIOBase):
    """Reads a file, gunzipping it if need be, and stops where its gzip data is damaged."""

    def __init__(self, file: io.BufferedReader, state: ReadState) -> None:
        self._file, self._state, self._position = file, state, 0
        self._unpacked = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP else file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        state = self._state
        try:
            data = self._unpacked.read1(len(buffer))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            state.notes["Its gzip data is cut short or damaged, and the rest was skipped."] = None
            self._unpacked, data = io.BufferedReader(io.BytesIO()), b""
        state.checksum, state.size = (
            zlib.crc32(data, state.checksum),
            state.size + len(data),
        )
        position = self._file.tell() if self._file.seekable() else self._position + len(data)
        state.on_progress(position - self._position)
        self._position = position
        buffer[: len(data)] = data
        return len(data)


def unpacked(file: io.BufferedReader, state: ReadState) -> IO[bytes]:
    """Returns a file's bytes, gunzipped if need be, and counts them in `state` as they are read."""
    return io.BufferedReader(_Stream(file, state), BLOCK_BYTES)


def event_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*tfevents*") if path.is_file())


def read(path: Path, context: Context, state: ReadState) -> Iterator[dict[str, Any]]:
    """Reads a file or folder, and returns the lines to store.

    Raises RefusedError, before any line is returned, if it holds nothing usable.
    """
    paths = event_files(path) if path.is_dir() else [path]
    if not 0 < len(paths) <= MAX_EVENT_FILES:
        raise RefusedError(
            f"it is a folder with {len(paths):,} TensorBoard event files, where 1 to "
            f"{MAX_EVENT_FILES} can be read. Name the files, or one run's folder"
        )
    scanner = Scanner(context)
    with ExitStack() as stack:
        files = [stack.enter_context(each.open("rb")) for each in paths]
        streams = [io.BufferedReader(_Stream(file, state)) for file in files]
        head = streams[0].peek(events.HEADER.size)
        if path.is_dir() or events.is_frame(head[: events.HEADER.size]):
            folders = [each.parent.name if each.parent != path else "" for each in paths]
            _read_events(scanner, streams, folders if path.is_dir() else [""])
        elif head.startswith(sar.BINARY_MAGIC):
            raise RefusedError(sar.BINARY_ADVICE)
        elif head.startswith(PACKED):
            raise RefusedError("it is an archive or a workbook. Unpack it, or save it as CSV")
        else:
            _read_text(scanner, streams[0], state)
    scanner.finish()
    return _stored_lines(scanner, state)


def _read_events(scanner: Scanner, streams: Sequence[IO[bytes]], folders: list[str]) -> None:
    reader = TensorBoard(scanner.context)
    scanner.step_readers = [reader]

    def on_damage() -> None:
        reader.damaged += 1

    scalars = (events.scalars(stream.read, on_damage) for stream in streams)
    reader.read_files(zip(folders, scalars, strict=True))


def _read_text(scanner: Scanner, stream: IO[bytes], state: ReadState) -> None:
    tests, other_lines = NcclTests(scanner.context), 0
    for block in _blocks(stream):
        if not scanner.context.earlier and _is_only_a_capture(block):
            scanner.step_readers = []
        scanner.read(block)
        tests.read(block)
        other_lines += block.count("\n")
        if HOSTS_KEY in scanner.context.facts:
            other_lines -= block.count("NCCL INFO")
    state.other_lines = other_lines - tests.own_lines
    facts = scanner.context.facts
    if HOSTS_KEY in facts or SCHEDULE_KEY in facts:
        state.settings = {key: facts[key] for key in SETTINGS_KEYS if key in facts}
    if result := tests.result():
        state.settings[LINK_TEST_KEY] = result


def _blocks(stream: IO[bytes]) -> Iterator[str]:
    lines = LineSplitter()
    while data := stream.read(BLOCK_BYTES):
        yield lines.feed(data)
    yield lines.rest()


def _has_nccl_output(state: ReadState) -> bool:
    return HOSTS_KEY in state.settings or LINK_TEST_KEY in state.settings


def _is_only_a_capture(start: str) -> bool:
    """Returns whether a file is sar's or dstat's alone. Their rows count up, as steps do."""
    is_capture = sar.has_heading(start) or dstat.has_heading(start)
    return is_capture and len(TRAINING_WORDS.findall(start)) < MIN_LINES_OF_TRAINING


def _stored_lines(scanner: Scanner, state: ReadState) -> Iterator[dict[str, Any]]:
    best = scanner.best()
    if best and _has_nccl_output(state) and best[1].records > state.other_lines:
        best = None  # What seemed to be steps are NCCL's own lines.
    if best and best[1].seconds > MAX_RUN_SECONDS:
        raise RefusedError("its steps add up to decades, so it is damaged or not in seconds")
    steps = [scanner.line(*best, is_last=True)] if best and best[1].window_count else []
    state.has_steps = bool(steps)
    counters = [reader for reader in scanner.counter_readers if reader.has_records]
    if counters:
        most = max(counters, key=lambda reader: reader.capture.samples)
        most.capture.damaged = most.damaged
        return chain(steps, most.capture.lines())
    if steps or (not best and _has_nccl_output(state)):
        return iter(steps)
    if not state.size and not state.notes:
        raise RefusedError("it is empty")
    readers = (*scanner.step_readers, *scanner.counter_readers)
    refusal_reason = next(
        (reader.refusal_reason for reader in readers if reader.refusal_reason), None
    )
    if best and not (refusal_reason and best[1].format == TensorBoard.name):
        reason = "too few to time" if best[1].records < 3 else "no time can be told from them"
        refusal_reason = f"it has {best[1].records:,} records of {best[1].format}, but {reason}"
    raise RefusedError(
        ". ".join([refusal_reason or NO_KNOWN_FORMAT, *(n.rstrip(".") for n in state.notes)])
    )
