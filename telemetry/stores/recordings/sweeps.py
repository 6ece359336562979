"""Finds the experiments that one run id holds, and tells them from restarts."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, zip_longest

import numpy as np
import pandas as pd

from collectors.storage.recording import SILENT_SECONDS
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import RunSummary
from telemetry.stores.attempts import Attempt, attempt_number
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.launches import only_launched
from telemetry.stores.recordings.notes import Notes
from telemetry.stores.recordings.slices import Slice, slices

EXPERIMENT_ID = re.compile(r"(.+)/([1-9][0-9]{0,8})")
# A search for a learning rate raises it by a fixed factor in each step, over decades.
SEARCH_RANGE, SEARCH_STEPS = 1000, 1000


@dataclass
class Experiment(Attempt[NodeFolder]):
    """One try at one experiment. It has only its own time on the nodes that ran it."""

    is_last: bool = False  # Its wrappers have started nothing since.

    @cached_property
    def spans(self) -> dict[str, Span]:
        """By node, with that of the lowest rank first."""
        found: dict[str, list[Span]] = {}
        for folder, file in sorted(self.step_files, key=lambda pair: pair[1].rank):
            found.setdefault(folder.node, []).append(file.span)
        return {
            node: Span(min(span.start for span in spans), max(span.end for span in spans))
            for node, spans in found.items()
        }

    @property
    def span(self) -> Span:
        return next(iter(self.spans.values()))

    @property
    def node_names(self) -> list[str]:
        return sorted(self.spans)

    @property
    def state(self) -> str:
        files: list[Slice] = [file for _, file in self.step_files]
        if self.was_restarted or any(file.has_failed for file in files):
            return "failed"
        if all(file.closing for file in files):
            return "finished"
        folder = self.step_files[0][0]
        is_recent = folder.span.end - self.spans[folder.node].end < SILENT_SECONDS
        if self.is_last or (is_recent and folder.state == "running"):
            return folder.state
        return "killed"

    @property
    def is_finished(self) -> bool:
        return self.state == "finished"

    def span_on(self, node: str, windows: pd.DataFrame) -> Span:
        span = self.spans[node]
        if self.is_last and not all(file.closing for _, file in self.step_files):
            # It may have stalled, which shows only in the time since its last step.
            return Span(span.start, max(f.span.end for f in self.folders if f.node == node))
        return span


# For each experiment its tries, oldest first. Any other run has one experiment with one try.
Sweep = list[list[Attempt[NodeFolder]]]


def sweeps(attempts: list[Attempt[NodeFolder]]) -> list[Sweep]:
    """One for each attempt of the whole run, oldest first."""
    found: list[Sweep] = []
    for _, rounds in groupby(attempts, key=lambda attempt: id(attempt.folders)):
        jobs = _jobs(list(rounds))
        if len(jobs) > 1:
            found.append(_experiments(jobs))
            continue
        for attempt in jobs[0]:
            files = (file for _, file in attempt.step_files)
            lowest = min(files, key=lambda file: file.rank, default=None)
            is_split = lowest is not None and len(slices(lowest)) > 1
            found.append(_experiments([[attempt]]) if is_split else [[attempt]])
    return found


def tries_at(found: list[Sweep], run_id: str, number: int) -> list[Attempt[NodeFolder]]:
    """An experiment's attempts: its own restarts, and its turns in each attempt of the sweep."""
    if number > (most := max(map(len, found))):
        raise TelemetryError(f"{run_id} has no experiment {number}: it has 1 to {most}.")
    return [each for sweep in found if number <= len(sweep) for each in sweep[number - 1]]


def choose(
    found: list[Sweep], run_id: str, number: int | None, attempt: int | None
) -> tuple[str, list[Attempt[NodeFolder]], int]:
    """The id of what was asked for, its attempts, and the number of the one to read."""
    if number is None:
        attempt = attempt_number(run_id, attempt, len(found))
        if (number := len(found[attempt - 1])) == 1:
            return run_id, [sweep[-1][-1] for sweep in found], attempt
        attempt = len(tries_at(found[:attempt], run_id, number))
    tries = tries_at(found, run_id, number)
    if attempt is None and number > len(found[-1]):
        raise TelemetryError(
            f"the newest attempt of {run_id} has not reached experiment {number}. "
            f"For an earlier one's, add --attempt {len(tries)}."
        )
    own_id = f"{run_id}/{number}"
    return own_id, tries, attempt_number(own_id, attempt, len(tries))


def sweep_summary(run_id: str, found: list[Sweep]) -> RunSummary:
    """Of the newest attempt of the whole run."""
    newest = [tries[-1] for tries in found[-1]]
    summary = Attempt(newest[0].folders).summary(run_id, sum(map(_steps, newest)), len(found))
    summary = replace(summary, nodes=summary.nodes - len(only_launched(newest[0].folders)))
    return replace(summary, experiments=len(newest)) if len(newest) > 1 else summary


def _steps(attempt: Attempt[NodeFolder]) -> int:
    steps = [step for _, file in attempt.step_files for step in file.last_record()["step"]]
    return int(max(steps, default=0))


def experiment_summary(run_id: str, tries: list[Attempt[NodeFolder]], attempts: int) -> RunSummary:
    """Its time takes in any restarts."""
    first, last = tries[0], tries[-1]
    summary = last.summary(run_id, _steps(last), attempts)
    if isinstance(first, Experiment) and isinstance(last, Experiment):
        seconds = last.span.end - first.span.start
        return replace(summary, started=first.span.start, seconds=seconds, state=last.state)
    return summary


def _jobs(rounds: list[Attempt[NodeFolder]]) -> list[list[Attempt[NodeFolder]]]:
    """The sets of processes that one launch ran, grouped with their restarts."""
    jobs = [[rounds[0]]]
    for each in rounds[1:]:
        if _is_restart(each, jobs[-1][-1]):
            jobs[-1].append(each)
        else:
            jobs.append([each])
    return jobs


def _is_restart(later: Attempt[NodeFolder], earlier: Attempt[NodeFolder]) -> bool:
    """If torchrun says so, or by two of these: the same command, a failure, a loaded optimizer."""
    new, old = ([Notes.beside(file.path) for _, file in a.step_files] for a in (later, earlier))
    commands = [{notes.command for notes in each} - {None} for each in (new, old)]
    counts = [max(file.header["restart"] for _, file in a.step_files) for a in (later, earlier)]
    if not all(commands) or counts[0] > counts[1]:
        return True
    if not _follows(later, earlier):
        return False
    exits = [notes.of("exit") for notes in old if notes.command]
    has_failed = not all(each and not each[0].get("failed") for each in exits)
    has_resumed = any(note["step"] == 0 for notes in new for note in notes.of("resumed"))
    return bool(commands[0] & commands[1]) + has_failed + has_resumed >= 2


def _follows(later: Attempt[NodeFolder], earlier: Attempt[NodeFolder]) -> bool:
    """False for two that ran side by side. Only one node's own times can be compared."""
    starts = {folder.node: file.header["started"] for folder, file in later.step_files}
    shared = [(folder, file) for folder, file in earlier.step_files if folder.node in starts]
    return bool(shared) and all(
        (file.last_record()["end"] <= starts[folder.node]).all() for folder, file in shared
    )


def _experiments(jobs: list[list[Attempt[NodeFolder]]]) -> Sweep:
    """Ranks are joined by the order of their experiments, as they are by that of their steps."""
    found: Sweep = []
    for job in jobs:
        cuts = [_cut(attempt, was_restarted=attempt is not job[-1]) for attempt in job]
        found += [[each for each in tries if each] for tries in zip_longest(*cuts)]
    return [tries for tries in found if not _is_rate_search(tries[-1])] or found


def _cut(attempt: Attempt[NodeFolder], was_restarted: bool) -> list[Experiment]:
    ranks = [[(folder, each) for each in slices(file)] for folder, file in attempt.step_files]
    cut = [
        Experiment(attempt.folders, [pair for pair in processes if pair])
        for processes in zip_longest(*ranks)
    ]
    cut[-1].was_restarted, cut[-1].is_last = was_restarted, not attempt.was_restarted
    return cut


def _is_rate_search(experiment: Attempt[NodeFolder]) -> bool:
    file: Slice = min((file for _, file in experiment.step_files), key=lambda file: file.rank)
    reported = (note["values"].get("learning_rate") for note in file.notes.of("values"))
    rates = np.array([rate for rate in reported if rate is not None])
    return bool(
        file.count <= SEARCH_STEPS
        and len(rates) > 2
        and (np.diff(rates) >= 0).all()
        and 0 < SEARCH_RANGE * rates[0] <= rates[-1]
        and np.median(rates) < rates[-1] / 10  # A linear warm-up is at half by then.
    )
