"""Runs that were saved from Prometheus, each attempt in one file beside any recording of it."""

from dataclasses import dataclass, replace
from pathlib import Path

from collectors.storage.recording import make_run_folder, run_folder
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import Run, RunSummary
from telemetry.stores.archives.archive_files import (
    ARCHIVE_FILES,
    ArchiveHeader,
    read_archive,
    read_archive_header,
    write_archive,
)
from telemetry.text.units import listed


@dataclass(frozen=True)
class Archives:
    home: Path
    kind = "archive"

    @property
    def place(self) -> str:
        return str(self.home)

    def save(self, run: Run, summary: RunSummary) -> tuple[Path, bool]:
        """Saves an attempt, and returns its file and whether that was written.

        An existing file is kept if it holds as much, as retention may since have removed series.
        """
        folder = run_folder(self.home, run.run_id)
        path = folder / ARCHIVE_FILES.replace("*", f"{summary.started:.0f}-{run.attempt:04}")
        seconds = run.coverage * summary.seconds if run.coverage else 0.0
        if (other := self.summary(run.run_id)) and other.owner != summary.owner:
            raise TelemetryError(
                f"{folder} already holds a run of that name by {other.owner or 'no owner'}. "
                "Set TELEMETRY_HOME to another folder to keep both."
            )
        if path.exists():
            saved = read_archive_header(path)
            if saved.summary.steps >= summary.steps and saved.covered >= seconds:
                return path, False
        path = make_run_folder(self.home, run.run_id) / path.name
        write_archive(path, ArchiveHeader(summary, seconds, run.attempt), run)
        return path, True

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        """Lists the runs, newest first. Errors for unreadable runs are added to `problems`."""
        found = []
        for folder in {path.parent for path in self.home.glob(f"runs/*/{ARCHIVE_FILES}")}:
            try:
                found.append(_summary(_paths(folder)))
            except TelemetryError as error:
                problems.append(str(error))
        return sorted(found, key=lambda each: each.started, reverse=True)

    def run_ids(self) -> list[str]:
        return [each.run_id for each in self.summaries([])]

    def summary(self, run_id: str) -> RunSummary | None:
        return archived_in(run_folder(self.home, run_id))

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        saved = _numbered(_paths(run_folder(self.home, run_id)))
        number = max(saved) if attempt is None else attempt
        if number not in saved:
            numbers = listed(list(map(str, saved)))
            raise TelemetryError(f"attempt {number} of {run_id} was not archived, only {numbers}.")
        run = replace(read_archive(saved[number]), attempt=number, attempts=max(saved))
        return run.during(part) if part else run


def archived_in(folder: Path) -> RunSummary | None:
    """Returns the summary of the run that is archived in a folder, or None."""
    return _summary(paths) if (paths := _paths(folder)) else None


def _paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(ARCHIVE_FILES))


def _numbered(paths: list[Path]) -> dict[int, Path]:
    """Maps attempt numbers to files.

    The server's numbers start again once retention removes an attempt, so they are made to rise.
    """
    saved: dict[int, Path] = {}
    for path in paths:
        saved[max(read_archive_header(path).attempt, max(saved, default=0) + 1)] = path
    return saved


def _summary(paths: list[Path]) -> RunSummary:
    return replace(read_archive_header(paths[-1]).summary, attempts=max(_numbered(paths)))
