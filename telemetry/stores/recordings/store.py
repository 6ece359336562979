"""Runs that were recorded in folders under one home."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.recording import RUN_FILE, run_folder
from collectors.storage.spool import read_facts
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import Run, RunSummary
from telemetry.stores.attempts import Attempt, attempt_number, group_attempts
from telemetry.stores.cache.fingerprint import Fingerprint, fingerprint_of
from telemetry.stores.cache.folders import cache_folder
from telemetry.stores.cache.reduced_runs import CachedRun
from telemetry.stores.cache.summaries import CachedSummary
from telemetry.stores.recordings.environment import with_environment
from telemetry.stores.recordings.failures import find_failure
from telemetry.stores.recordings.folders import NodeFolder, read_watch, run_facts
from telemetry.stores.recordings.job_facts import with_notes
from telemetry.stores.recordings.launches import duplicate_rank_warnings, with_launch
from telemetry.stores.recordings.live_log import (
    has_log,
    split_logged_restarts,
    summary_of,
    with_log,
)
from telemetry.stores.recordings.log_settings import with_log_settings
from telemetry.stores.recordings.lost_steps import describe_losses
from telemetry.stores.recordings.rank_numbering import assign_ranks
from telemetry.stores.recordings.reading import read_reduced, read_whole
from telemetry.stores.recordings.restarts import with_restart
from telemetry.stores.recordings.stack_files import with_stacks
from telemetry.stores.recordings.sweeps import (
    EXPERIMENT_ID,
    SweepAttempt,
    experiment_attempts,
    experiment_summary,
    find_sweeps,
    select_attempt,
)
from telemetry.stores.recordings.trace_files import with_traces
from telemetry.stores.stored_files import DamagedFileError

LARGE_BYTES = 64 << 20  # Reading this much whole takes a few seconds.

Reader = Callable[[str, Attempt[NodeFolder], list[Path]], Run]


@dataclass(frozen=True)
class _OpenRun:
    fingerprint: Fingerprint
    found: list[SweepAttempt]
    damaged: list[Path]

    @property
    def is_running(self) -> bool:
        return any(folder.state == "running" for folder in self.found[-1][-1][-1].folders)


@dataclass(frozen=True)
class Recordings:
    home: Path
    _open_runs: dict[str, _OpenRun] = field(default_factory=dict, compare=False, repr=False)
    _last_large: dict[str, _OpenRun] = field(default_factory=dict, compare=False, repr=False)
    kind = "recording"

    @property
    def place(self) -> str:
        return str(self.home)

    @property
    def _cache(self) -> Path:
        return cache_folder(self.home, os.getuid())

    def with_run_open(self, run_id: str) -> "Recordings":
        """Returns a store that opens this run only once, for reading many of its experiments.

        It does not see later changes to the run.
        """
        return Recordings(
            self.home, {run_id: self._open(run_id, fingerprint_of(self._folder(run_id)))}
        )

    def summary(self, run_id: str) -> RunSummary | None:
        whole, number = self.split_id(run_id)
        folder = self._folder(whole)
        if not any(folder.glob("*/")):
            return None
        if number:
            found = self._attempts(whole, [])
            if all(len(sweep) == 1 for sweep in found):
                return None
            count = len(experiment_attempts(found, whole, number))
            tries = next(sweep[number - 1] for sweep in reversed(found) if number <= len(sweep))
            return experiment_summary(run_id, tries, count)
        if not _is_large(fingerprint := fingerprint_of(folder)):
            return summary_of(run_id, self._attempts(run_id, []))
        cached = CachedSummary(self._cache / f"{folder.name}.summary", fingerprint.stamp)
        return cached.load() or cached.save(
            summary_of(run_id, self._open_large(run_id, fingerprint).found)
        )

    def experiments(self, run_id: str, attempt: int | None = None) -> list[RunSummary]:
        """Lists a sweep's experiments in order of their first steps, or none for another run.

        `load(each.run_id, each.attempts)` reads an experiment as it ran in this attempt of the
        sweep.
        """
        if self.split_id(run_id)[1]:
            return []
        found = self._attempts(run_id, [])
        found = found[: attempt_number(run_id, attempt, len(found))]
        return [
            experiment_summary(
                f"{run_id}/{number}", tries, len(experiment_attempts(found, run_id, number))
            )
            for number, tries in enumerate(found[-1], 1)
            if len(found[-1]) > 1
        ]

    def split_id(self, run_id: str) -> tuple[str, int | None]:
        """Splits `sweep/17` into the run id and experiment number, unless a run has that id."""
        parts = EXPERIMENT_ID.fullmatch(run_id)
        if parts and not self._folder(run_id).exists():
            return parts[1], int(parts[2])
        return run_id, None

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        """Lists the runs, newest first. Errors for unreadable runs are added to `problems`."""
        summaries = []
        for run_id in self.run_ids():
            try:
                summaries.append(summary_of(run_id, self._attempts(run_id, [])))
            except TelemetryError as error:
                problems.append(str(error))
        return summaries

    def run_ids(self) -> list[str]:
        """Lists the run ids, newest first."""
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
        """Reads an attempt, by default the newest. For a sweep, reads its newest experiment.

        A large recording is reduced, and the result is cached.
        """
        whole, number = self.split_id(run_id)
        folder = self._folder(whole)
        fingerprint = (
            self._open_runs[whole].fingerprint
            if whole in self._open_runs
            else fingerprint_of(folder)
        )
        if not _is_large(fingerprint):
            run = _read(self._open(whole, fingerprint), whole, number, attempt, read_whole)
        elif part:
            opened = self._open_large(whole, fingerprint)
            run = _read(opened, whole, number, attempt, partial(read_reduced, part=part))
        else:
            run = self._reduced(fingerprint, whole, number, attempt)
        return run.during(part) if part else run

    def _reduced(
        self, fingerprint: Fingerprint, whole: str, number: int | None, attempt: int | None
    ) -> Run:
        """Reads all of a large attempt, through the cache unless the run is still being written."""
        name = f"{fingerprint.folder.name}{f'@{number}' if number else ''}.{attempt or 0}.npz"
        cached = CachedRun(self._cache / name, fingerprint.stamp)
        if run := cached.load():
            return run
        opened = self._open_large(whole, fingerprint)
        run = _read(opened, whole, number, attempt, read_reduced)
        return run if opened.is_running else cached.save(run)

    def _open(self, run_id: str, fingerprint: Fingerprint) -> _OpenRun:
        damaged: list[Path] = []
        return _OpenRun(fingerprint, self._attempts(run_id, damaged), damaged)

    def _open_large(self, run_id: str, fingerprint: Fingerprint) -> _OpenRun:
        """Opens a large run's files, unless it was the last one opened and has not changed."""
        opened = self._last_large.get(run_id)
        if opened is None or opened.fingerprint != fingerprint:
            opened = self._open(run_id, fingerprint)
            self._last_large.clear()
            self._last_large[run_id] = opened
        return opened

    def _folder(self, run_id: str) -> Path:
        """Returns a run's folder. A folder's own name is accepted as an id too."""
        usual = run_folder(self.home, run_id)
        if usual.exists():
            return usual
        return next((path for path in self.home.glob("runs/*/") if path.name == run_id), usual)

    def _attempts(self, run_id: str, damaged: list[Path]) -> list[SweepAttempt]:
        if opened := self._open_runs.get(run_id):
            damaged += opened.damaged
            return opened.found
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
        return split_logged_restarts(find_sweeps(group_attempts(assign_ranks(folders))), damaged)


def _is_large(fingerprint: Fingerprint) -> bool:
    """Whether a run is to be reduced. Its sums do not count, or they could change its verdict."""
    return fingerprint.size_bytes - fingerprint.sums_bytes >= LARGE_BYTES


def _read(
    opened: _OpenRun, whole: str, number: int | None, attempt: int | None, read: Reader
) -> Run:
    damaged = opened.damaged.copy()
    run_id, tries, attempt = select_attempt(opened.found, whole, number, attempt)
    chosen = tries[attempt - 1]
    run = with_stacks(read(run_id, chosen, damaged), chosen, damaged)
    run = with_log(with_notes(run, chosen, damaged), chosen, damaged)
    run = with_environment(with_traces(with_log_settings(run, chosen), chosen), chosen)
    warnings = (
        f"{path} is damaged, and what could not be read was left out."
        for path in dict.fromkeys(damaged)
    )
    return replace(
        with_launch(with_restart(run, tries[: attempt - 1]), chosen.folders),
        attempt=attempt,
        attempts=len(tries),
        watch=read_watch(chosen.folders, has_log(chosen)),
        warnings=(
            *run.warnings,
            *describe_losses(chosen),
            *duplicate_rank_warnings(chosen),
            *warnings,
        ),
        failure=find_failure(chosen),
    )
