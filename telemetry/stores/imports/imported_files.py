"""Writes and reads the stored form of one imported file."""

import gzip
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from collectors.probe.records import FORMAT
from collectors.storage.recording import json_line
from telemetry.importers import clock
from telemetry.models.counters import Span
from telemetry.stores.imports.captures import StoredCapture
from telemetry.stores.imports.traces import StoredTrace
from telemetry.stores.logs import StoredLog
from telemetry.stores.serialization import CONVERTER
from telemetry.stores.stored_files import check_format, open_gzipped

IMPORT_FILES = "import-*.jsonl.gz"
IF_DAMAGED = "Remove it, and import its file again."
GIVEN = "given"  # The kind of clock of a file whose start the user gave with --start.
DATED = (clock.ZONED, clock.LOCAL, GIVEN)

Content = StoredLog | StoredCapture | StoredTrace
C = TypeVar("C", bound=Content, covariant=True)


@dataclass(frozen=True, kw_only=True)
class ImportHeader:
    """A stored file's first line. The field names are stored keys."""

    run_id: str
    file: str  # As it was typed.
    path: str
    node: str | None  # As the user named it.
    content: str  # The same for the same bytes.
    options: dict[str, Any]
    written: float  # When the file last changed.
    began: float | None = None  # The time of its first dated line.
    utc_offset: float
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # NCCL's network, a schedule, a test.
    has_steps: bool = True


@dataclass(frozen=True, eq=False)
class ImportedPart(Generic[C]):
    """A file's log, its counters or its trace. One file may have several parts."""

    header: ImportHeader
    content: C
    clock: str
    assumption: str | None = None  # How it was placed in time, if the file does not say.

    @property
    def name(self) -> str:
        return self.header.file

    @property
    def span(self) -> Span:
        return self.content.span

    @property
    def is_placed(self) -> bool:
        """Whether its times mean anything: false for counters with no clock and no interval."""
        is_untimed = isinstance(self.content, StoredCapture) and self.clock == clock.NONE
        return not is_untimed or bool(self.header.options.get("interval"))


def write_import(path: Path, header: ImportHeader, lines: Iterable[dict[str, Any]]) -> None:
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(json_line({"format": FORMAT, **CONVERTER.unstructure(header)}))
        for line in lines:  # These hold up to a million numbers, which `json` is slow to write.
            file.write(msgspec.json.encode(line) + b"\n")


def read_header(path: Path) -> ImportHeader:
    with open_gzipped(path, IF_DAMAGED) as file:
        return _parse_header(file.readline(), path)


def read_parts(path: Path) -> list[ImportedPart[Content]]:
    """Reads a stored file, and applies the `--start` and `--interval` that came with it."""
    with open_gzipped(path, IF_DAMAGED) as file:
        header = _parse_header(file.readline(), path)
        contents = list(_parse_contents(header, map(json.loads, file)))
        if contents and (start := header.options.get("start")):
            shift = start - contents[0].span.start
            return [ImportedPart(header, each.shifted(shift), GIVEN) for each in contents]
        return [ImportedPart(header, each, each.info.clock) for each in contents]


def _parse_header(line: bytes, path: Path) -> ImportHeader:
    check_format(header := json.loads(line), path)
    return CONVERTER.structure(header, ImportHeader)


def _parse_contents(header: ImportHeader, lines: Iterable[dict[str, Any]]) -> Iterator[Content]:
    of_logs, of_traces = [], []

    def of_capture() -> Iterator[dict[str, Any]]:  # Lazy, as these lines may be long.
        for line in lines:
            if "log" in line:
                of_logs.append(line)
            elif "trace" in line:
                of_traces.append(line)
            else:
                yield line

    capture = StoredCapture.from_lines(of_capture())
    yield from map(StoredTrace.from_line, of_traces)
    if log := StoredLog.best_in(of_logs):
        yield log.begun_at(header.began)
    if capture:
        interval = header.options.get("interval") if capture.info.clock == clock.NONE else None
        yield capture.shifted(0.0, float(interval or 1.0))
