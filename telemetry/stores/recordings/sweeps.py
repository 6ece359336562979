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
from telemetry.stores.recordings.experiment_steps import ExperimentSteps, split_experiments
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.launches import launcher_only_nodes
from telemetry.stores.recordings.notes import ProbeNotes

EXPERIMENT_ID = re.compile(r"(.+)/([1-9][0-9]{0,8})")
# A search for a learning rate raises it by a fixed factor in each step, over decades.
SEARCH_RANGE, SEARCH_STEPS = 1000, 1000


@dataclass
class ExperimentAttempt(Attempt[NodeFolder]):
    """One attempt at one experiment. It covers only its own time, on the nodes that ran it."""

    is_last: bool = False  # Its wrappers have started nothing since.

    @cached_property
    def spans(self) -> dict[str, Span]:
        """The experiment's time on each node, starting with the lowest rank's node."""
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
        files: list[ExperimentSteps] = [file for _, file in self.step_files]
        if self.was_restarted or any(file.has_failed for file in files):
            return "failed"
        if all(file.end_note for file in files):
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
        if self.is_last and not all(file.end_note for _, file in self.step_files):
            # It may have stalled, which shows only in the time since its last step.
            return Span(span.start, max(f.span.end for f in self.folders if f.node == node))
        return span


# One attempt of a whole run: for each experiment, its own attempts, oldest first. A run that is
# not a sweep has one experiment with one attempt.
SweepAttempt = list[list[Attempt[NodeFolder]]]


def find_sweeps(attempts: list[Attempt[NodeFolder]]) -> list[SweepAttempt]:
    """Regroups attempts into experiments. Returns one entry for each attempt of the whole run."""
    found: list[SweepAttempt] = []
    for _, rounds in groupby(attempts, key=lambda attempt: id(attempt.folders)):
        jobs = _group_restarts(list(rounds))
        if len(jobs) > 1:
            found.append(_experiments(jobs))
            continue
        for attempt in jobs[0]:
            files = (file for _, file in attempt.step_files)
            lowest = min(files, key=lambda file: file.rank, default=None)
            is_split = lowest is not None and len(split_experiments(lowest)) > 1
            found.append(_experiments([[attempt]]) if is_split else [[attempt]])
    return found


def experiment_attempts(
    found: list[SweepAttempt], run_id: str, number: int
) -> list[Attempt[NodeFolder]]:
    """Returns all attempts at one experiment, across its restarts and the sweep's reruns."""
    if number > (most := max(map(len, found))):
        raise TelemetryError(f"{run_id} has no experiment {number}: it has 1 to {most}.")
    return [each for sweep in found if number <= len(sweep) for each in sweep[number - 1]]


def select_attempt(
    found: list[SweepAttempt], run_id: str, number: int | None, attempt: int | None
) -> tuple[str, list[Attempt[NodeFolder]], int]:
    """Resolves an experiment and attempt number, either of which may be None for the newest.

    Returns the id of the run or experiment, its attempts, and the number of the one to read.
    """
    if number is None:
        attempt = attempt_number(run_id, attempt, len(found))
        if (number := len(found[attempt - 1])) == 1:
            return run_id, [sweep[-1][-1] for sweep in found], attempt
        attempt = len(experiment_attempts(found[:attempt], run_id, number))
    tries = experiment_attempts(found, run_id, number)
    if attempt is None and number > len(found[-1]):
        raise TelemetryError(
            f"the newest attempt of {run_id} has not reached experiment {number}. "
            f"For an earlier one's, add --attempt {len(tries)}."
        )
    own_id = f"{run_id}/{number}"
    return own_id, tries, attempt_number(own_id, attempt, len(tries))


def sweep_summary(run_id: str, found: list[SweepAttempt]) -> RunSummary:
    """Summarizes the newest attempt of the whole run."""
    newest = [tries[-1] for tries in found[-1]]
    summary = Attempt(newest[0].folders).summary(run_id, sum(map(_steps, newest)), len(found))
    summary = replace(summary, nodes=summary.nodes - len(launcher_only_nodes(newest[0].folders)))
    return replace(summary, experiments=len(newest)) if len(newest) > 1 else summary


def _steps(attempt: Attempt[NodeFolder]) -> int:
    steps = [step for _, file in attempt.step_files for step in file.last_record()["step"]]
    return int(max(steps, default=0))


def experiment_summary(run_id: str, tries: list[Attempt[NodeFolder]], attempts: int) -> RunSummary:
    """Summarizes one experiment. Its time includes any restarts."""
    first, last = tries[0], tries[-1]
    summary = last.summary(run_id, _steps(last), attempts)
    if isinstance(first, ExperimentAttempt) and isinstance(last, ExperimentAttempt):
        seconds = last.span.end - first.span.start
        return replace(summary, started=first.span.start, seconds=seconds, state=last.state)
    return summary


def _group_restarts(rounds: list[Attempt[NodeFolder]]) -> list[list[Attempt[NodeFolder]]]:
    """Groups the successive sets of processes of one launch into jobs, each with its restarts."""
    jobs = [[rounds[0]]]
    for each in rounds[1:]:
        if _is_restart(each, jobs[-1][-1]):
            jobs[-1].append(each)
        else:
            jobs.append([each])
    return jobs


def _is_restart(later: Attempt[NodeFolder], earlier: Attempt[NodeFolder]) -> bool:
    """Returns whether `later` restarts `earlier`, as opposed to being a new experiment.

    It does if torchrun counted a restart, or if two of these hold: the command is the same, the
    earlier one failed, the later one loaded saved state.
    """
    new, old = (
        [ProbeNotes.for_steps_file(file.path) for _, file in a.step_files] for a in (later, earlier)
    )
    commands = [{notes.command for notes in each} - {None} for each in (new, old)]
    counts = [max(file.header["restart"] for _, file in a.step_files) for a in (later, earlier)]
    if not all(commands) or counts[0] > counts[1]:
        return True
    if not _follows(later, earlier):
        return False
    exits = [notes.of_kind("exit") for notes in old if notes.command]
    has_failed = not all(each and not each[0].get("failed") for each in exits)
    has_resumed = any(note["step"] == 0 for notes in new for note in notes.of_kind("resumed"))
    return bool(commands[0] & commands[1]) + has_failed + has_resumed >= 2


def _follows(later: Attempt[NodeFolder], earlier: Attempt[NodeFolder]) -> bool:
    """Returns whether `later` started after `earlier` ended, by the clocks of shared nodes."""
    starts = {folder.node: file.header["started"] for folder, file in later.step_files}
    shared = [(folder, file) for folder, file in earlier.step_files if folder.node in starts]
    return bool(shared) and all(
        (file.last_record()["end"] <= starts[folder.node]).all() for folder, file in shared
    )


def _experiments(jobs: list[list[Attempt[NodeFolder]]]) -> SweepAttempt:
    """Splits jobs into experiments, and drops learning-rate searches."""
    found: SweepAttempt = []
    for job in jobs:
        cuts = [_split_attempt(attempt, was_restarted=attempt is not job[-1]) for attempt in job]
        found += [[each for each in tries if each] for tries in zip_longest(*cuts)]
    return [tries for tries in found if not _is_learning_rate_search(tries[-1])] or found


def _split_attempt(attempt: Attempt[NodeFolder], was_restarted: bool) -> list[ExperimentAttempt]:
    """Splits an attempt into experiments. The nth experiment of every rank is the same one."""
    ranks = [
        [(folder, each) for each in split_experiments(file)] for folder, file in attempt.step_files
    ]
    cut = [
        ExperimentAttempt(attempt.folders, [pair for pair in processes if pair])
        for processes in zip_longest(*ranks)
    ]
    cut[-1].was_restarted, cut[-1].is_last = was_restarted, not attempt.was_restarted
    return cut


def _is_learning_rate_search(experiment: Attempt[NodeFolder]) -> bool:
    """Returns whether the learning rate rose exponentially through a short experiment."""
    file: ExperimentSteps = min(
        (file for _, file in experiment.step_files), key=lambda file: file.rank
    )
    reported = (note["values"].get("learning_rate") for note in file.notes.of_kind("values"))
    rates = np.array([rate for rate in reported if rate is not None])
    return bool(
        file.count <= SEARCH_STEPS
        and len(rates) > 2
        and (np.diff(rates) >= 0).all()
        and 0 < SEARCH_RANGE * rates[0] <= rates[-1]
        and np.median(rates) < rates[-1] / 10  # A linear warm-up is at half by then.
    )
