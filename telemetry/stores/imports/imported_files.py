"""One imported file as it is stored, and where on the run's clock it lies."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from collectors.metrics import Series
from telemetry.errors import TelemetryError
from telemetry.importers import clock
from telemetry.models.counters import Span, Trace, overlap
from telemetry.stores.imports.logs import BAD_CONTENT, StoredLog
from telemetry.stores.recordings.files import DamagedFileError, check_format

IMPORT_FILES = "import-*.jsonl.gz"
HEADER_KEYS = ("run_id", "file", "path", "node", "content", "options", "written", "utc_offset")
GIVEN = "given"  # A clock that the user set with --start.
DATED = (clock.ZONED, clock.LOCAL, GIVEN)
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, DamagedFileError, RecursionError, *BAD_CONTENT)
SLACK_SECONDS = 3600
UNDATED = "Its date is missing or ambiguous"


@dataclass(frozen=True, eq=False)
class StoredCapture:
    state: dict[str, Any]
    traces: dict[Series, Trace]

    @property
    def span(self) -> Span:
        traces = self.traces.values()
        return Span(min(float(t.times[0]) for t in traces), max(float(t.times[-1]) for t in traces))

    def shifted(self, seconds: float, scale: float = 1.0) -> "StoredCapture":
        traces = {s: Trace(t.times * scale + seconds, t.values) for s, t in self.traces.items()}
        return replace(self, traces=traces)


@dataclass(frozen=True, eq=False)
class Source:
    """A file's steps, or its counters. A file that holds both is two sources."""

    header: dict[str, Any]
    content: StoredLog | StoredCapture
    clock: str
    assumed: str | None = None  # How it was placed in time, if the file does not say.

    @property
    def name(self) -> str:
        return str(self.header["file"])

    @property
    def span(self) -> Span:
        return self.content.span

    @property
    def is_placed(self) -> bool:
        """Counters that give neither their times nor their pace could be from any time."""
        is_capture = isinstance(self.content, StoredCapture)
        return (
            self.clock != clock.NONE
            or not is_capture
            or bool(self.header["options"].get("interval"))
        )

    def placed(self, others: Span | None) -> "Source":
        """`others` is the time of the run's files that have a date."""
        written, span = float(self.header["written"]), self.span

        def fit(shift: float) -> float:
            return overlap(Span(span.start + shift, span.end + shift), others or span)

        if self.clock == clock.NONE:
            shift = written - span.end
            how = "It prints no time of day, so it is taken to end when the file last changed"
        elif self.clock == clock.NO_DATE:
            days = (written + SLACK_SECONDS - span.end) // clock.DAY
            shift, how = days * clock.DAY, f"{UNDATED}, so the file's own is taken"
            if others:
                near = round((others.start - span.start) / clock.DAY)
                better = max((n * clock.DAY for n in (near, near - 1, near + 1)), key=fit)
                if fit(better) > max(fit(shift), 0):
                    shift, how = better, f"{UNDATED}, so the other files' is taken"
        elif self.clock == clock.NO_YEAR:
            shift, how = 0.0, "It prints no year, so the file's own is taken"
            own = datetime.fromtimestamp(span.start, UTC)
            if others and (own.month, own.day) != (2, 29):
                year = datetime.fromtimestamp(others.start, UTC).year
                moved = own.replace(year=year).timestamp() - span.start
                if moved and fit(moved) > -clock.DAY:
                    shift, how = moved, "It prints no year, so the other files' is taken"
        elif self.clock == clock.NEARBY:
            shift, how = (
                0.0,
                "Its steps have no time of day, so they follow the last one before them",
            )
        else:
            return self
        return replace(self, content=self.content.shifted(shift), assumed=how)


def read_header(path: Path) -> dict[str, Any]:
    return next(_lines(path))


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    try:
        with gzip.open(path) as file:
            header = json.loads(file.readline())
            check_format(header, path)
            yield header | {key: header[key] for key in HEADER_KEYS}
            yield from map(json.loads, file)
    except DAMAGE:
        raise _damaged(path) from None


def _damaged(path: Path) -> TelemetryError:
    return TelemetryError(f"{path} is damaged. Remove it, and import its file again.")


def read_sources(path: Path) -> list[Source]:
    lines = _lines(path)
    try:
        return list(_sources(next(lines), lines))
    except DAMAGE:
        raise _damaged(path) from None


def _sources(header: dict[str, Any], lines: Iterable[dict[str, Any]]) -> Iterator[Source]:
    steps, state, traces = [], {}, {}
    for line in lines:
        if "log" in line:
            steps.append(line)
        elif "capture" in line:
            state = line
        elif line["points"]:
            points = np.array(line["points"], float).reshape(-1, 2)
            points = points[np.argsort(points[:, 0], kind="stable")]
            name, labels = line["series"]
            traces[Series(name, tuple(sorted(labels.items())))] = Trace(*points.T.copy())
    found: list[StoredLog | StoredCapture] = []
    if log := StoredLog.best_in(steps):
        found.append(log.begun_at(header.get("began")))
    if traces:
        is_counted = state["clock"] == clock.NONE
        pace = float(header["options"].get("interval") or 1.0) if is_counted else 1.0
        found.append(StoredCapture(state, traces).shifted(0.0, pace))
    for content in found:
        if start := header["options"].get("start"):
            yield Source(header, content.shifted(start - found[0].span.start), GIVEN)
        else:
            yield Source(header, content, content.state["clock"])


def aligned(sources: list[Source]) -> list[Source]:
    dated = [each.span for each in sources if each.clock in (*DATED, clock.NEARBY)]
    others = Span(min(s.start for s in dated), max(s.end for s in dated)) if dated else None
    return [each.placed(others) for each in sources]
