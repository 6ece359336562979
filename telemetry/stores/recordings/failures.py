"""Finds which process of an attempt failed first, from the job files and failure files."""

import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from collectors.storage.recording import FAILURE_FILES
from collectors.storage.spool import read_facts
from telemetry.models.failure import Failure
from telemetry.stores.attempts import Attempt
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.notes import ProbeNotes
from telemetry.stores.recordings.sweeps import ExperimentAttempt
from telemetry.stores.stored_files import is_time

SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
# A shell reports these as a status of 128 more. Other such statuses may be the job's own.
SHELL_SIGNALS = ("SIGINT", "SIGILL", "SIGABRT", "SIGBUS", "SIGKILL", "SIGSEGV", "SIGTERM")


@dataclass(frozen=True)
class _Exit:
    """One process that ended badly."""

    folder: Path
    pid: int | None
    time: float
    failure: Failure
    blames_peer: bool = False
    is_named_by_launcher: bool = False

    @property
    def order(self) -> tuple[bool, bool, bool, float]:
        """A sort key that puts causes before their effects, such as losing a peer."""
        return self.blames_peer, self.failure.is_stop, not self.is_named_by_launcher, self.time


def _integer(value: Any) -> int | None:
    return value if isinstance(value, int) and abs(value) < 1 << 31 else None


def _read_exit(folder: NodeFolder, facts: dict[str, Any], time: Any) -> _Exit:
    status, error = _integer(facts.get("status")), facts.get("error")
    failure = Failure(_integer(facts.get("rank")), folder.node, status=status)
    if status and status < 0:
        name = SIGNAL_NAMES.get(-status, f"signal {-status}")
        failure = replace(failure, status=None, signal=name)
    elif status and SIGNAL_NAMES.get(status - 128) in SHELL_SIGNALS:
        failure = replace(failure, signal=SIGNAL_NAMES[status - 128])
    return _Exit(
        folder.path,
        _integer(facts.get("pid")),
        time if is_time(time) else folder.span.end,
        replace(failure, error=error[:80] if isinstance(error, str) else None),
        blames_peer=bool(facts.get("blames_peer")),
    )


def _read_exits(folder: NodeFolder, is_only_node: bool) -> Iterator[_Exit]:
    """Yields each failed process of a node. A parent's report of a status overrides its own."""
    reports = [facts for path in folder.path.glob(FAILURE_FILES) if (facts := read_facts(path))]
    by_pid = {_integer(facts.get("pid")): facts for facts in reports}
    for job in folder.jobs:
        if job.get("status"):
            pid = _integer(job.get("pid"))
            by_pid[pid] = {"time": job.get("ended"), **by_pid.get(pid, {}), "pid": pid}
            if by_pid[pid].get("error") != "SignalException":  # torchrun's way to end on a signal.
                by_pid[pid]["status"] = job["status"]
    named = set()
    for facts in reports:
        children = facts.get("children")
        for child in children if isinstance(children, list) else ():
            if isinstance(child, dict) and (pid := _integer(child.get("pid"))) is not None:
                named.add(pid)
                known = {"time": facts.get("time"), **by_pid.get(pid, {}), **child}
                if known.get("rank") is None and is_only_node:
                    known["rank"] = child.get("index")
                by_pid[pid] = known
    for pid, facts in by_pid.items():
        yield replace(
            _read_exit(folder, facts, facts.get("time")), is_named_by_launcher=pid in named
        )


def find_failure(attempt: Attempt[NodeFolder]) -> Failure | None:
    """Returns the first failure of an attempt.

    Returns None if the attempt finished, is still running, or its end was not recorded.
    """
    is_experiment = isinstance(attempt, ExperimentAttempt)
    if is_experiment and attempt.is_finished:
        return None
    is_last = (
        attempt.is_last if isinstance(attempt, ExperimentAttempt) else not attempt.was_restarted
    )
    has_failed = is_last and any(job.get("status") for f in attempt.folders for job in f.jobs)
    own = {(f.path, _integer(file.header.get("pid"))): file for f, file in attempt.step_files}
    stepped = {
        (f.path, _integer(file.header.get("pid"))) for f in attempt.folders for file in f.step_files
    }
    began = min((file.header["started"] for file in own.values()), default=0.0)
    exits = []
    for folder in attempt.folders:
        for each in _read_exits(folder, len(attempt.node_names) == 1):
            if file := own.get((each.folder, each.pid)):
                # Under a status of 0, a call of `sys.exit` may have been caught.
                if has_failed or not is_last or is_experiment or each.failure.error:
                    exits.append(replace(each, failure=replace(each.failure, rank=file.rank)))
            elif has_failed and (each.folder, each.pid) not in stepped:
                exits += [each] * (not attempt.is_restart or each.time >= began)
    if not exits:
        return Failure() if has_failed else None
    ranked = [each for each in exits if each.failure.rank is not None]
    first = min(ranked, key=lambda each: each.order, default=None)
    if first and not first.blames_peer:
        return first.failure
    return _blame_by_elimination(attempt, exits, first)


def _blame_by_elimination(
    attempt: Attempt[NodeFolder], exits: list[_Exit], first: _Exit | None
) -> Failure:
    """Picks the failure to report when no rank reported an error of its own.

    If exactly one rank wrote no exit note, it was probably killed, and is named.
    """
    commands = {(f.path, _integer(job.get("pid"))) for f in attempt.folders for job in f.jobs}
    of_commands = [each for each in exits if (each.folder, each.pid) in commands]
    whole = min(of_commands or exits, key=lambda each: each.order).failure
    without_exit = [
        pair
        for pair in attempt.step_files
        if not ProbeNotes.for_steps_file(pair[1].path).of_kind("exit")
    ]
    if len(without_exit) == 1:
        folder, file = without_exit[0]
        known = Failure() if first else replace(whole, error=None)
        return replace(known, rank=file.rank, node=folder.node)
    if first and not whole.is_stop:
        return first.failure
    if attempt.step_files:
        return replace(whole, rank=None)
    newest = max(exits, key=lambda each: (each.failure.error is not None, each.time)).failure
    is_launched = any("launcher" in job for f in attempt.folders for job in f.jobs)
    is_lone_python = len(attempt.folders) == 1 and not is_launched and newest.error is not None
    # A shell passes on the status of its last command.
    is_same = (newest.status, newest.signal) == (whole.status, whole.signal)
    return replace(newest, rank=0 if is_lone_python else None) if is_same else whole
