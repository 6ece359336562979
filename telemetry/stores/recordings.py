"""Runs that were recorded in folders under one home."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from collectors.recording import COUNTER_FILES, RUN_FILE, run_folder
from collectors.spool import read_facts
from telemetry.errors import TelemetryError
from telemetry.run import WINDOW_COLUMNS, Node, Run, RunSummary
from telemetry.stores.attempts import Attempt, attempt_number, attempts
from telemetry.stores.files import TAIL_WINDOWS, DamagedFileError, read_counters
from telemetry.stores.folders import NodeFolder, run_facts


@dataclass(frozen=True)
class Recordings:
    home: Path
    kind = "recording"

    @property
    def place(self) -> str:
        return str(self.home)

    def summary(self, run_id: str) -> RunSummary | None:
        if not any(self._folder(run_id).glob("*/")):
            return None
        return _summary(run_id, self._attempts(run_id, []))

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
        damaged: list[Path] = []
        found = self._attempts(run_id, damaged)
        number = attempt_number(run_id, attempt, len(found))
        chosen = found[number - 1]
        frames = [file.windows(damaged=damaged) for _, file in chosen.step_files]
        windows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
        windows = windows.reindex(columns=list(WINDOW_COLUMNS))
        nodes = tuple(_nodes(chosen, windows, damaged))
        return Run(
            run_id=run_id,
            nodes=nodes,
            ranks=chosen.ranks(),
            world_size=chosen.world_size,
            windows=windows,
            is_finished=chosen.is_finished,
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


def _nodes(
    attempt: Attempt[NodeFolder], windows: pd.DataFrame, damaged: list[Path]
) -> Iterator[Node]:
    for name in attempt.node_names:
        folders = (folder.path for folder in attempt.folders if folder.node == name)
        paths = [path for folder in folders for path in folder.glob(COUNTER_FILES)]
        yield Node(name, attempt.span_on(name, windows), read_counters(paths, damaged))


def _summary(run_id: str, found: list[Attempt[NodeFolder]]) -> RunSummary:
    tails = (file.windows(last=TAIL_WINDOWS) for _, file in found[-1].step_files)
    steps = [step for tail in tails for step in tail["step"][-1:]]
    return found[-1].summary(run_id, int(max(steps, default=0)), len(found))
