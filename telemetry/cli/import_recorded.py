"""Tells where the files of `telemetry import` went, if their id is that of a recorded run."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from telemetry.errors import TelemetryError
from telemetry.importers.nccl_info import HOSTS_KEY
from telemetry.importers.nccl_tests import LINK_TEST_KEY
from telemetry.models.run import Run
from telemetry.stores.archives.store import Archives
from telemetry.stores.imports.assembly import Assembly
from telemetry.stores.imports.placement import Part
from telemetry.stores.imports.recorded_runs import explain_not_joined, join, parts_used
from telemetry.stores.lookup import find
from telemetry.stores.recordings.store import Recordings
from telemetry.sweeps.members import experiments_in


def refuse_experiment(home: Path, run_id: str) -> None:
    """Refuses an id such as `sweep/2`, where an import would hide the recorded experiment."""
    recordings = Recordings(home)
    whole, number = recordings.split_id(run_id)
    if number and (summary := recordings.summary(whole)) and summary.experiments:
        raise TelemetryError(
            f"{run_id} is an experiment of the recorded run {whole}. Import under that id, and "
            "each experiment takes what is from its own time."
        )


def place_in_recording(
    home: Path, assembly: Assembly, parts: Iterable[Part]
) -> tuple[Run, dict[Part, str]]:
    """Returns the newest attempt with the files joined, and which attempt each part went to.

    The run's warnings are only those about the files.
    """
    attempts = _attempts(home, assembly.run_id)
    newest = run = next(attempts)
    waiting, notes = list(parts), dict[Part, str]()
    while True:
        used = parts_used(run, assembly)
        notes |= {part: _describe_place(run, assembly) for part in waiting if part in used}
        waiting = [part for part in waiting if part not in used]
        if not waiting or (earlier := next(attempts, None)) is None:
            break
        run = earlier
    joined = join(replace(newest, warnings=()), assembly)
    unused = [explain_not_joined(part, newest) for part in waiting]
    unused += [
        f"NCCL's lines in {header.file} are older than the newest attempt, and not used for it."
        for header in assembly.settings
        if HOSTS_KEY in header.settings
        and not (header.has_steps or LINK_TEST_KEY in header.settings)
        and header.written < newest.clock.span.start
    ]
    return replace(joined, run_id=assembly.run_id, warnings=(*joined.warnings, *unused)), notes


def _attempts(home: Path, run_id: str) -> Iterator[Run]:
    """Yields a run's attempts, or a sweep's experiments, starting with the newest."""
    store, summary = find([Recordings(home), Archives(home)], run_id)
    if members := experiments_in(store, summary):
        yield from (held.load(each.run_id, each.attempts) for held, each in members.found[::-1])
        return
    yield store.load(run_id)
    for attempt in range(summary.attempts - 1, 0, -1):
        try:
            yield store.load(run_id, attempt)
        except TelemetryError:  # Not every attempt need have been archived.
            continue


def _describe_place(run: Run, assembly: Assembly) -> str:
    if run.run_id != assembly.run_id:
        return "Added to the recorded experiments of its time."
    which = f"attempt {run.attempt} of " * (run.attempts > 1)
    return f"Added to {which}the recording, which is used wherever both have the same thing."
