"""`telemetry import`."""

import argparse
import json
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from tqdm import tqdm

from collectors.storage.recording import default_home, is_run_id
from telemetry.cli import import_report, import_traces
from telemetry.cli.import_options import stated_facts, zone
from telemetry.errors import TelemetryError
from telemetry.importers import files
from telemetry.importers.context import Context
from telemetry.importers.text import RefusedError
from telemetry.stores.imports.assembly import Assembly
from telemetry.stores.imports.imported_files import ImportHeader
from telemetry.stores.imports.stated_facts import with_facts
from telemetry.stores.imports.store import ImportBatch, Imports
from telemetry.stores.lookup import LATEST
from telemetry.text.report import printable, text_width

CLOCK_OPTIONS = ("zone", "start", "interval")
BAR_AFTER_SECONDS = 0.5


@dataclass(frozen=True)
class FileArgument:
    """One `[NODE=]FILE` argument."""

    file: str  # As it was typed.
    node: str | None

    @classmethod
    def of(cls, word: str) -> "FileArgument":
        node, _, file = word.partition("=")
        if os.path.exists(word) or not file or "/" in node or not is_run_id(node):
            return cls(word, None)
        return cls(file, node)

    @property
    def path(self) -> Path:
        return Path(os.path.expanduser(self.file))  # Not every shell expands NODE=~/FILE.

    @property
    def names(self) -> set[str | None]:
        """The names by which `--zone`, `--start` and `--interval` can refer to it."""
        return {self.file, self.node, self.path.name, str(self.path)}

    @property
    def parts(self) -> list[Path]:
        return files.event_files(self.path) if self.path.is_dir() else [self.path]


def main(options: argparse.Namespace) -> int:
    store, run_id = Imports(default_home()), options.run_id
    named, facts = list(map(FileArgument.of, options.files)), stated_facts(options, options.nodes)
    is_recorded = store.is_recorded(run_id)
    _check(options, named, bool(facts), is_recorded or bool(store.paths(run_id)))
    if is_recorded or "/" in run_id:  # Only these need the analysis, which is slow to load.
        from telemetry.cli.import_recorded import place_in_recording, refuse_experiment

        refuse_experiment(store.home, run_id)
    with store.adding(run_id) as batch:
        outcomes = _read_all(list(_with_traces_of_folders(named)), options, batch)
    store.save_facts(run_id, facts)
    assembly = store.assembly(run_id) if store.paths(run_id) else Assembly(run_id, [])
    if is_recorded:
        new = (p for p in assembly.parts if (p.header.content, p.header.node) in outcomes)
        run, places = place_in_recording(store.home, assembly, new)
    else:
        run, places = assembly.run(None), {}
    found = import_report.build(assembly, with_facts(run, store.facts(run_id)), outcomes, places)
    if options.json:
        print(json.dumps(found, indent=2, allow_nan=False))
    else:
        print(import_report.render(found, text_width()))
    return 0


def _with_traces_of_folders(named: list[FileArgument]) -> Iterator[FileArgument]:
    """Puts a folder's traces in its place. It stays too if it has TensorBoard's files, or none."""
    for each in named:
        try:
            traces = import_traces.traces_in(each.path) if each.path.is_dir() else []
        except RefusedError as error:
            raise TelemetryError(printable(f"cannot import {each.file}: {error}.")) from None
        for path in traces:
            yield FileArgument(os.path.join(each.file, path.relative_to(each.path)), each.node)
        if not traces or each.parts:
            yield each


def _check(
    options: argparse.Namespace, named: list[FileArgument], has_facts: bool, exists: bool
) -> None:
    if options.run_id == LATEST:
        options.usage_error(f"`{LATEST}` stands for the newest run, so choose another id")
    if not named and not (exists and has_facts):
        is_file = os.path.exists(options.run_id)
        options.usage_error("give a RUN_ID first" if is_file else "give the files to import")
    for option in CLOCK_OPTIONS:
        for name, _ in getattr(options, option):
            if not any(not name or name in each.names for each in named):
                options.usage_error(f"--{option} needs its file: import {name or 'it'} again")


def _read_all(
    named: list[FileArgument], options: argparse.Namespace, batch: ImportBatch
) -> dict[tuple[str, str | None], str]:
    """Imports every file, and returns each one's outcome by its content hash and node."""
    outcomes: dict[tuple[str, str | None], str] = {}
    refusals = []
    total = sum(part.stat().st_size for each in named for part in each.parts if part.is_file())
    style: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
    with tqdm(total=total or None, delay=BAR_AFTER_SECONDS, **style) as bar:
        for each in named:
            bar.set_description(printable(each.path.name), refresh=False)
            try:
                name, outcome = _read(each, options, batch, files.ReadState(bar.update))
            except RefusedError as error:
                refusals.append(f"cannot import {each.file}: {error}.")
            except OSError as error:
                refusals.append(f"cannot import {each.file}: {error.strerror}.")
            else:
                header = batch.headers[name]
                outcomes.setdefault((header.content, header.node), outcome)
    if refusals:
        lines = "\n".join(map(printable, refusals))
        raise TelemetryError(lines + "\nNothing was imported." * (len(named) > 1))
    return outcomes


def _read(
    named: FileArgument, options: argparse.Namespace, batch: ImportBatch, state: files.ReadState
) -> tuple[str, str]:
    chosen: dict[str, Any] = {}
    for option in CLOCK_OPTIONS:
        for name, value in sorted(getattr(options, option), key=lambda pair: bool(pair[0])):
            if not name or name in named.names:
                chosen[option] = value
    chosen |= {name: text for name in ("pattern", "columns") if (text := getattr(options, name))}
    path = os.path.abspath(named.path)
    written = max((part.stat().st_mtime for part in named.parts), default=time.time())
    earlier = batch.options_of(path, written)
    if "zone" in chosen:
        earlier.pop("start", None)  # It would overrule the zone.
    chosen = earlier | chosen
    its_zone = zone(chosen["zone"]) if "zone" in chosen else None
    columns = tuple(map(str.strip, chosen["columns"].split(","))) if "columns" in chosen else ()
    context = Context(written, its_zone, chosen.get("pattern"), columns)
    lines: Iterable[dict[str, Any]]
    if import_traces.is_trace(named.path):
        lines = import_traces.read(named.path, state)
    else:
        lines = files.read(named.path, context, state)
    then = datetime.fromtimestamp(context.began or written).astimezone(its_zone).utcoffset()
    header = ImportHeader(
        run_id=options.run_id,
        file=named.file,
        path=path,
        node=named.node,
        content=state.content,
        options=chosen,
        written=written,
        began=context.began,
        utc_offset=then.total_seconds() if then else 0.0,
        notes=list(state.notes),
        settings=state.settings,
        has_steps=state.has_steps,
    )
    return batch.add(header, lines)
