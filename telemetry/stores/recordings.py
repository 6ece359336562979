"""Runs that were recorded in folders under one home."""

import difflib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from collectors.recording import COUNTER_FILES, RUN_FILE, run_folder
from collectors.spool import read_facts
from telemetry.counters import Span
from telemetry.errors import TelemetryError
from telemetry.run import WINDOW_COLUMNS, Node, Rank, Run, RunSummary
from telemetry.stores.attempts import Attempt, NodeFolder, attempts, run_facts
from telemetry.stores.files import TAIL_WINDOWS, DamagedFileError, read_counters
from telemetry.units import listed

LATEST = "latest"
STATES = ("running", "failed", "killed", "finished")  # A run has the first that any node has.


def unknown_run(run_id: str, known: list[str], place: str) -> TelemetryError:
    """`known` is newest first."""
    by_folded = {other.casefold(): other for other in known}
    folded = run_id.casefold()
    near = [other for other in by_folded if folded in other]
    near += [other for other in difflib.get_close_matches(folded, by_folded) if other not in near]
    if near:
        hint = f"Did you mean {listed([by_folded[other] for other in near], 5)}?"
    elif known:
        hint = f"The newest are {', '.join(known[:5])}; `telemetry runs` lists them all."
    else:
        hint = "Record one with `telemetry run -- COMMAND`."
    return TelemetryError(f"there is no run {run_id!r} in {place}. {hint}")


@dataclass(frozen=True)
class Recordings:
    home: Path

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

    def load(self, run_id: str, attempt: int | None = None) -> Run:
        """The newest attempt, unless another is asked for."""
        if not self._folder(run_id).exists():
            known = self.run_ids()
            if run_id != LATEST or not known:
                raise unknown_run(run_id, known, str(self.home))
            run_id = known[0]
        damaged: list[Path] = []
        found = self._attempts(run_id, damaged)
        number = len(found) if attempt is None else attempt
        if not 1 <= number <= len(found):
            raise TelemetryError(f"{run_id} has no attempt {number}: it has 1 to {len(found)}.")
        chosen = found[number - 1]
        frames = [file.windows(damaged=damaged) for _, file in chosen.step_files]
        windows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
        windows = windows.reindex(columns=list(WINDOW_COLUMNS))
        nodes = _nodes(chosen, windows, damaged)
        return Run(
            run_id=run_id,
            nodes=nodes,
            ranks=_ranks(chosen),
            world_size=max((int(f.header["world_size"]) for _, f in chosen.step_files), default=0),
            windows=windows,
            attempt=number,
            attempts=len(found),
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

    def _attempts(self, run_id: str, damaged: list[Path]) -> list[Attempt]:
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


def _ranks(attempt: Attempt) -> tuple[Rank, ...]:
    ranks = (
        Rank(file.rank, folder.node, *map(file.header.get, ("device", "gpu", "threads")))
        for folder, file in attempt.step_files
    )
    return tuple(sorted(ranks, key=lambda rank: rank.rank))


def _nodes(attempt: Attempt, windows: pd.DataFrame, damaged: list[Path]) -> tuple[Node, ...]:
    nodes = []
    for name in sorted({folder.node for folder in attempt.folders}):
        folders = [folder for folder in attempt.folders if folder.node == name]
        span = Span(min(f.span.start for f in folders), max(f.span.end for f in folders))
        ranks = [file.rank for folder, file in attempt.step_files if folder.node == name]
        ends = windows["end"][windows["rank"].isin(ranks)] if ranks else windows["end"]
        if not ends.empty:
            span = Span(
                ends.min() if attempt.is_restart else span.start,
                ends.max() if attempt.was_restarted else span.end,
            )
        paths = [path for folder in folders for path in folder.path.glob(COUNTER_FILES)]
        nodes.append(Node(name, span, read_counters(paths, damaged)))
    return tuple(nodes)


def _summary(run_id: str, found: list[Attempt]) -> RunSummary:
    folders = found[-1].folders
    tails = (file.windows(last=TAIL_WINDOWS) for _, file in found[-1].step_files)
    steps = [step for tail in tails for step in tail["step"][-1:]]
    return RunSummary(
        run_id=run_id,
        started=min(folder.span.start for folder in folders),
        seconds=max(folder.span.seconds for folder in folders),
        nodes=len({folder.node for folder in folders}),
        steps=int(max(steps, default=0)),
        attempts=len(found),
        state=min((folder.state for folder in folders), key=STATES.index),
    )
