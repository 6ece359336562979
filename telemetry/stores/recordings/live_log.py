"""Adds to a recording the log that was read while its job ran."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.storage.recording import LOG_FILES, json_lines
from collectors.storage.spool import open_plain_file
from telemetry.models.counters import Span, overlap
from telemetry.models.run import Run, RunSummary
from telemetry.stores.attempts import Attempt
from telemetry.stores.logs import LogAttempt, StoredLog, merge_curves
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.sweeps import SweepAttempt, sweep_summary
from telemetry.stores.stored_files import BAD_CONTENT, DamagedFileError, check_format

MAX_BUFFERING_SECONDS = 10  # A buffer may let go of a short job's lines only as it exits.
NO_STEPS = (
    "Steps: the log had none in a known format. Describe the line that the job prints with "
    "--pattern."
)


@dataclass
class LogOnlyAttempt(Attempt[NodeFolder]):
    """An attempt whose steps come only from a log.

    `log_attempts` ends with its own, after the earlier ones that it may have resumed.
    """

    node: str = ""
    log_attempts: tuple[LogAttempt, ...] = ()


def _paths(attempt: Attempt[NodeFolder]) -> list[tuple[str, Path]]:
    return [(f.node, path) for f in attempt.folders for path in sorted(f.path.glob(LOG_FILES))]


def _best_log(attempt: Attempt[NodeFolder], damaged: list[Path]) -> tuple[str, list[LogAttempt]]:
    """Returns the node and the attempts of the best log, as several wrappers may have read one."""
    found = []
    for node, path in _paths(attempt):
        try:
            with open_plain_file(path) as file:
                lines = json_lines(file.read())
            if lines:
                check_format(lines[0], path)
            if log := StoredLog.best_in(lines[1:]):
                found.append((log.info.merit, node, log.attempts))
        except (OSError, DamagedFileError, *BAD_CONTENT):
            damaged.append(path)
    return max(found, key=lambda each: each[0])[1:] if found else ("", [])


def split_logged_restarts(found: list[SweepAttempt], damaged: list[Path]) -> list[SweepAttempt]:
    """Splits an attempt in which no probe saw a step at the restarts that its log shows."""
    split: list[SweepAttempt] = []
    for sweep in found:
        whole = sweep[0][0]
        node, logged = ("", []) if whole.step_files else _best_log(whole, damaged)
        split += [
            [[LogOnlyAttempt(whole.folders, [], n > 1, n < len(logged), node, tuple(logged[:n]))]]
            for n in range(1, len(logged) + 1)
        ] or [sweep]
    return split


def summary_of(run_id: str, found: list[SweepAttempt]) -> RunSummary:
    summary, newest = sweep_summary(run_id, found), found[-1][-1][-1]
    if isinstance(newest, LogOnlyAttempt):
        return replace(summary, steps=newest.log_attempts[-1].steps[1])
    return summary


def has_log(attempt: Attempt[NodeFolder]) -> bool:
    return bool(_paths(attempt))


def with_log(run: Run, attempt: Attempt[NodeFolder], damaged: list[Path]) -> Run:
    """Adds a log's curves and facts to a run, and its steps if the probe saw none."""
    if isinstance(attempt, LogOnlyAttempt):
        own = attempt.log_attempts[-1]
        start = own.span.start if attempt.is_restart else 0.0
        end = own.span.end if attempt.was_restarted else float("inf")
        nodes = (
            replace(node, span=Span(*(min(max(time, start), end) for time in node.span)))
            for node in run.nodes
        )
        run = replace(_with_values(run, attempt.log_attempts), nodes=tuple(nodes))
        return own.as_steps_of(run, attempt.node)
    if run.windows.empty:
        return replace(run, warnings=(*run.warnings, *[NO_STEPS] * has_log(attempt)))
    stepping = Span(run.windows["end"].min(), run.windows["end"].max())
    logged = _best_log(attempt, damaged)[1]
    shared = [overlap(each.stepping, stepping) for each in logged]
    if not shared or max(shared) < -MAX_BUFFERING_SECONDS:
        return run
    return _with_values(run, logged[: shared.index(max(shared)) + 1])


def _with_values(run: Run, log_attempts: Sequence[LogAttempt]) -> Run:
    *earlier, own = log_attempts
    curves = merge_curves(run.curves, own.curves(earlier))
    return replace(run, given=own.log.given.overridden_by(run.given), curves=curves)
