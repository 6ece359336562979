"""Runs that were saved from Prometheus, each attempt in one file beside any recording of it."""

import gzip
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from collectors.metrics import Series
from collectors.probe.records import FORMAT
from collectors.storage.recording import json_line, make_run_folder, run_folder
from telemetry.errors import TelemetryError
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.run import WINDOW_COLUMNS, CollectiveTraffic, Node, Rank, Run, RunSummary
from telemetry.models.windows import with_timed_steps
from telemetry.stores.recordings.files import DamagedFileError, check_format
from telemetry.text.units import listed

ARCHIVE_FILES = "archive-*.jsonl.gz"
FACTS = ("run_id", "world_size", "coverage", "is_wrapped", "is_finished", "has_phases")
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, DamagedFileError)
BAD_CONTENT = (KeyError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Archives:
    home: Path
    kind = "archive"

    @property
    def place(self) -> str:
        return str(self.home)

    def save(self, run: Run, summary: RunSummary) -> tuple[Path, bool]:
        """The file, and whether it was written. Retention may have left less than it holds."""
        folder = run_folder(self.home, run.run_id)
        path = folder / ARCHIVE_FILES.replace("*", f"{summary.started:.0f}-{run.attempt:04}")
        seconds = run.coverage * summary.seconds if run.coverage else 0.0
        if (other := self.summary(run.run_id)) and other.owner != summary.owner:
            raise TelemetryError(
                f"{folder} already holds a run of that name by {other.owner or 'no owner'}. "
                "Set TELEMETRY_HOME to another folder to keep both."
            )
        if path.exists():
            with _opened(path) as (header, _):
                if header["summary"]["steps"] >= summary.steps and header["covered"] >= seconds:
                    return path, False
        folder = make_run_folder(self.home, run.run_id)
        path = folder / path.name
        draft = folder / f".{os.urandom(4).hex()}.draft"
        try:
            with gzip.open(draft, "wb") as file:
                header = {"format": FORMAT, "summary": asdict(summary), "covered": seconds}
                header["attempt"] = run.attempt
                file.write(json_line(header) + json_line(_encoded(run)))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return path, True

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        """Newest first."""
        found = []
        for folder in {path.parent for path in self.home.glob(f"runs/*/{ARCHIVE_FILES}")}:
            try:
                found.append(_summary(sorted(folder.glob(ARCHIVE_FILES))))
            except TelemetryError as error:
                problems.append(str(error))
        return sorted(found, key=lambda each: each.started, reverse=True)

    def run_ids(self) -> list[str]:
        return [each.run_id for each in self.summaries([])]

    def summary(self, run_id: str) -> RunSummary | None:
        return archived_in(run_folder(self.home, run_id))

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        saved = _numbered(self._paths(run_id))
        number = max(saved) if attempt is None else attempt
        if number not in saved:
            numbers = listed(list(map(str, saved)))
            raise TelemetryError(f"attempt {number} of {run_id} was not archived, only {numbers}.")
        with _opened(saved[number]) as (_, file):
            run = replace(_decoded(json.loads(file.read())), attempt=number, attempts=max(saved))
        return run.during(part) if part else run

    def _paths(self, run_id: str) -> list[Path]:
        return sorted(run_folder(self.home, run_id).glob(ARCHIVE_FILES))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, IO[bytes] | gzip.GzipFile]]:
    try:
        with gzip.open(path) as file:
            header = json.loads(file.readline())
            check_format(header, path)
            yield header, file
    except (*DAMAGE, *BAD_CONTENT):
        raise TelemetryError(f"{path} is damaged. Remove it, and archive the run again.") from None


def archived_in(folder: Path) -> RunSummary | None:
    return _summary(paths) if (paths := sorted(folder.glob(ARCHIVE_FILES))) else None


def _numbered(paths: list[Path]) -> dict[int, Path]:
    """By the numbers that the server gave, which start again once retention takes the first."""
    saved: dict[int, Path] = {}
    for path in paths:
        with _opened(path) as (header, _):
            saved[max(int(header.get("attempt", 1)), max(saved, default=0) + 1)] = path
    return saved


def _summary(paths: list[Path]) -> RunSummary:
    with _opened(paths[-1]) as (header, _):
        return replace(RunSummary(**header["summary"]), attempts=max(_numbered(paths)))


def _encoded(run: Run) -> dict[str, Any]:
    windows = run.windows.astype(object).where(run.windows.notna(), None)
    return {
        **{name: getattr(run, name) for name in (*FACTS, "warnings", "step_percentiles")},
        "ranks": [asdict(rank) for rank in run.ranks],
        "collectives": [asdict(each) for each in run.collectives],
        "windows": windows.to_dict("list"),
        "nodes": [
            {
                "name": node.name,
                "span": node.span,
                "series": [
                    [series.name, dict(series.labels), trace.times.tolist(), trace.values.tolist()]
                    for series, trace in node.counters.traces.items()
                ],
            }
            for node in run.nodes
        ],
    }


def _decoded(saved: dict[str, Any]) -> Run:
    def counters(rows: list[Any]) -> Counters:
        return Counters(
            {
                Series(name, tuple(sorted(labels.items()))): Trace(*np.array(samples, dtype=float))
                for name, labels, *samples in rows
            }
        )

    windows = pd.DataFrame(saved["windows"], dtype=float).reindex(columns=list(WINDOW_COLUMNS))
    return Run(
        nodes=tuple(
            Node(n["name"], Span(*n["span"]), counters(n["series"])) for n in saved["nodes"]
        ),
        ranks=tuple(Rank(**rank) for rank in saved["ranks"]),
        windows=with_timed_steps(windows),
        collectives=tuple(CollectiveTraffic(**each) for each in saved.get("collectives", ())),
        warnings=tuple(saved["warnings"]),
        step_percentiles=saved["step_percentiles"] and tuple(saved["step_percentiles"]),
        **{name: saved[name] for name in FACTS},
    )
