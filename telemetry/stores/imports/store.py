"""Imported files, which make a run or add to a recorded one. Each is stored as one file."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from collectors.probe.faults import suppress
from collectors.probe.records import FORMAT
from collectors.storage.recording import json_line, make_run_folder, run_folder
from collectors.storage.spool import read_facts
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import Run, RunSummary
from telemetry.stores.cache.fingerprint import CACHE, fingerprint_of
from telemetry.stores.cache.summaries import CachedSummary
from telemetry.stores.imports.assembly import Assembly
from telemetry.stores.imports.imported_files import (
    IMPORT_FILES,
    ImportHeader,
    read_header,
    read_parts,
    write_import,
)
from telemetry.stores.imports.placement import place_in_time
from telemetry.stores.imports.recorded_runs import join
from telemetry.stores.imports.stated_facts import FACTS, with_facts
from telemetry.stores.lookup import Store, StoreWithImports
from telemetry.stores.stored_files import atomic_write

FACTS_FILE = "given.json"


@dataclass(frozen=True)
class Imports:
    home: Path
    kind = "import"

    @property
    def place(self) -> str:
        return str(self.home)

    def paths(self, run_id: str) -> list[Path]:
        """Lists a run's stored files, in the order of their import."""
        return sorted(run_folder(self.home, run_id).glob(IMPORT_FILES))

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        found = []
        for path in {
            path.parent: path for path in self.home.glob(f"runs/*/{IMPORT_FILES}")
        }.values():
            try:
                found.append(self.summary(read_header(path).run_id))
            except (TelemetryError, OSError) as error:
                problems.append(str(error))
        return sorted(filter(None, found), key=lambda each: each.started, reverse=True)

    def run_ids(self) -> list[str]:
        return [each.run_id for each in self.summaries([])]

    def summary(self, run_id: str) -> RunSummary | None:
        if not self.paths(run_id) or self.is_recorded(run_id):
            return None
        folder = run_folder(self.home, run_id)
        cached = CachedSummary(
            self.home / CACHE / f"{folder.name}.imported", fingerprint_of(folder).stamp
        )
        if summary := cached.load():
            return summary
        run = self.load(run_id)
        span, steps = run.clock.span, int(max(run.windows["step"], default=0))
        nodes = max(len(run.nodes), run.given.nodes or 0)
        return cached.save(
            RunSummary(run_id, span.start, span.seconds, nodes, steps, run.attempts, "imported")
        )

    def is_recorded(self, run_id: str) -> bool:
        """Returns whether the id is that of a recording or an archive, which files only add to."""
        folder = run_folder(self.home, run_id)
        return any(folder.glob("*/")) or any(folder.glob("archive-*"))

    def joined_to(self, store: Store, run_id: str) -> Store:
        """Returns a store that adds to a recorded run what was imported under its id, if any."""
        whole, _, number = run_id.rpartition("/")
        if whole and number.isdecimal() and not run_folder(self.home, run_id).exists():
            run_id = whole  # An experiment's files are in the folder of its sweep.
        if self.is_recorded(run_id) and (self.paths(run_id) or self.facts(run_id)):
            return StoreWithImports(store, _AddedFiles(self, run_id).add_to)
        return store

    def assembly(self, run_id: str) -> Assembly:
        paths = self.paths(run_id)
        parts = [part for path in paths for part in read_parts(path)]
        with_settings = tuple(header for header in map(read_header, paths) if header.settings)
        if not parts and not with_settings:
            raise TelemetryError(f"nothing in {run_folder(self.home, run_id)} can be read.")
        return Assembly(run_id, place_in_time(parts), with_settings)

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        run = with_facts(self.assembly(run_id).run(attempt), self.facts(run_id))
        return run.during(part) if part else run

    def facts(self, run_id: str) -> dict[str, float]:
        facts = read_facts(run_folder(self.home, run_id) / FACTS_FILE)
        known = {name: value for name, value in facts.items() if isinstance(value, int | float)}
        return {name: known[name] for name in FACTS if 0 < known.get(name, 0) < 1e18}

    def save_facts(self, run_id: str, facts: dict[str, float]) -> None:
        """Adds facts that the user stated to those that are kept with the run."""
        known = self.facts(run_id)
        if known | facts != known:
            with atomic_write(run_folder(self.home, run_id) / FACTS_FILE) as file:
                file.write(json_line({"format": FORMAT, **known, **facts}))

    @contextmanager
    def adding(self, run_id: str) -> Iterator["ImportBatch"]:
        """Opens a batch of files, which join the run together if the block raises nothing."""
        self.home.mkdir(parents=True, exist_ok=True)
        drafts = Path(tempfile.mkdtemp(prefix=".import-", dir=self.home))
        try:
            batch = ImportBatch(
                drafts, {path.name: read_header(path) for path in self.paths(run_id)}
            )
            yield batch
            for draft in sorted(drafts.iterdir()):
                os.replace(draft, make_run_folder(self.home, run_id) / draft.name)
        finally:
            with suppress(OSError):
                shutil.rmtree(drafts)


@dataclass(frozen=True)
class _AddedFiles:
    """The files in one recorded run's folder. They are read once, for all of its experiments."""

    imports: Imports
    run_id: str

    @cached_property
    def _assembly(self) -> Assembly:
        return self.imports.assembly(self.run_id)

    def add_to(self, run: Run) -> Run:
        if self.imports.paths(self.run_id):
            try:
                run = join(run, self._assembly)
            except TelemetryError as error:  # The recording must still open.
                run = replace(run, warnings=(*run.warnings, f"The imported files: {error}"))
        return with_facts(run, self.imports.facts(self.run_id))


@dataclass(frozen=True)
class ImportBatch:
    """The files of one import, which wait in a folder of drafts until all have been read."""

    drafts: Path
    headers: dict[str, ImportHeader]  # Of all the run's files, by the name of the stored file.

    def options_of(self, path: str, written: float) -> dict[str, Any]:
        """Returns the options with which a file was imported, if it has not changed since."""
        known = (h for h in self.headers.values() if (h.path, h.written) == (path, written))
        return next((dict(header.options) for header in known), {})

    def add(self, header: ImportHeader, lines: Iterable[dict[str, Any]]) -> tuple[str, str]:
        """Stores the lines that a reader made of a file.

        Returns the stored file's name, and whether it is `new`, `unchanged` or `replaced`.
        """
        name = IMPORT_FILES.replace("*", f"{len(self.headers) + 1:04}-{header.content}")
        outcome = "new"
        for its_name, known in self.headers.items():
            nodes = {known.node, header.node} - {None}
            if known.content == header.content and len(nodes) < 2:
                name, outcome = its_name, "replaced"
                header = replace(header, node=next(iter(nodes), None))
                if header.options in ({}, known.options) and header.node == known.node:
                    return name, "unchanged"
                break
        write_import(self.drafts / name, header, lines)
        self.headers[name] = header
        return name, outcome
