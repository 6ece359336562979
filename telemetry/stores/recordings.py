"""Runs that were recorded in folders under one home."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from collectors.recording import RUN_FILE, run_folder
from collectors.spool import read_facts
from telemetry.counters import Span
from telemetry.errors import TelemetryError
from telemetry.run import Run, RunSummary
from telemetry.stores.attempts import Attempt, attempt_number, attempts
from telemetry.stores.digests import CACHE, Digest, KeptSummary
from telemetry.stores.files import DamagedFileError
from telemetry.stores.folders import NodeFolder, run_facts, watch_of
from telemetry.stores.glances import glance
from telemetry.stores.reading import read_reduced, read_whole

LARGE_BYTES = 64 << 20  # Reading this much whole takes a few seconds.

Reader = Callable[[str, Attempt[NodeFolder], list[Path]], Run]


@dataclass(frozen=True)
class Recordings:
    home: Path
    kind = "recording"

    @property
    def place(self) -> str:
        return str(self.home)

    def summary(self, run_id: str) -> RunSummary | None:
        folder = self._folder(run_id)
        if not any(folder.glob("*/")):
            return None
        if (seen := glance(folder)).size_bytes < LARGE_BYTES:
            return _summary(run_id, self._attempts(run_id, []))
        kept = KeptSummary(self.home / CACHE / f"{folder.name}.summary", seen.stamp)
        return kept.load() or kept.save(_summary(run_id, self._attempts(run_id, [])))

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        """Newest first. A run that cannot be opened is added to `problems` instead."""
        summaries = []
        for run_id in self.run_ids():
            try:
                summaries.append(_summary(run_id, self._attempts(run_id, [])))
            except TelemetryError as error:
                problems.append(str(error))
        return summaries

    def run_ids(self) -> list[str]:
        """Newest first."""
        starts = []
        for folder in self.home.glob("runs/*/*/"):
            with suppress(OSError, DamagedFileError, KeyError, TypeError, ValueError):
                try:
                    facts = run_facts(folder, [])
                except TelemetryError:  # A newer format is listed, and refused when it is opened.
                    facts = read_facts(folder / RUN_FILE)
                run_id = str(facts["run_id"])
                if run_folder(self.home, run_id) != folder.parent:  # Someone renamed it.
                    run_id = folder.parent.name
                starts.append((float(facts["started"]), run_id))
        return list(dict.fromkeys(run_id for _, run_id in sorted(starts, reverse=True)))

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        """The newest attempt, unless another is asked for. A large one is reduced, and kept so."""
        folder = self._folder(run_id)
        seen = glance(folder)
        if seen.size_bytes < LARGE_BYTES:
            run = self._read(run_id, attempt, read_whole)
        elif part:
            run = self._read(run_id, attempt, partial(read_reduced, part=part))
        else:
            digest = Digest(self.home / CACHE / f"{folder.name}.{attempt or 0}.npz", seen.stamp)
            run = digest.load() or digest.save(self._read(run_id, attempt, read_reduced))
        return run.during(part) if part else run

    def _read(self, run_id: str, attempt: int | None, read: Reader) -> Run:
        damaged: list[Path] = []
        found = self._attempts(run_id, damaged)
        number = attempt_number(run_id, attempt, len(found))
        return replace(
            read(run_id, found[number - 1], damaged),
            attempt=number,
            attempts=len(found),
            watch=watch_of(found[number - 1].folders),
            warnings=tuple(
                f"{path} is damaged, and what could not be read was left out."
                for path in dict.fromkeys(damaged)
            ),
        )

    def _folder(self, run_id: str) -> Path:
        """A run whose own files do not give its id goes by its folder's name."""
        usual = run_folder(self.home, run_id)
        if usual.exists():
            return usual
        return next((path for path in self.home.glob("runs/*/") if path.name == run_id), usual)

    def _attempts(self, run_id: str, damaged: list[Path]) -> list[Attempt[NodeFolder]]:
        folders = []
        for path in sorted(self._folder(run_id).glob("*/")):
            try:
                folders.append(NodeFolder.open(path, damaged))
            except (OSError, DamagedFileError):
                damaged.append(path)
        if not folders:
            raise TelemetryError(
                f"nothing in {self._folder(run_id)} can be read. Check its permissions, "
                "or copy it from the nodes again."
            )
        return attempts(folders)


def _summary(run_id: str, found: list[Attempt[NodeFolder]]) -> RunSummary:
    steps = [step for _, file in found[-1].step_files for step in file.last_record()["step"]]
    return found[-1].summary(run_id, int(max(steps, default=0)), len(found))
