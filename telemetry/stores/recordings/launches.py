"""What the wrappers noted of a job's launcher: whom it started, and where."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.models.counters import overlap
from telemetry.models.run import Launch, Run
from telemetry.stores.attempts import Attempt, differing_marks
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.rank_numbering import stepping_span
from telemetry.text.hosts import expand_hosts

T = TypeVar("T")
USUAL_HOME = "/.local/share/telemetry"


def _noted(folders: Sequence[NodeFolder], key: str, kind: type[T]) -> Iterator[T]:
    values: Iterator[Any] = (job.get(key) for folder in folders for job in folder.jobs)
    return (value for value in values if isinstance(value, kind))


def only_launched(folders: Sequence[NodeFolder]) -> set[str]:
    """A login node's counters are not the job's. It is known by the others holding every rank."""
    working = [f for f in folders if f.step_files or any(_noted([f], "guest", bool))]
    ranks = {file.rank for folder in working for file in folder.step_files}
    sizes = [file.header["world_size"] for folder in working for file in folder.step_files]
    if not ranks:
        ranks, sizes = set(_noted(working, "task", int)), list(_noted(working, "tasks", int))
    has_guests = any(_noted(working, "guest", bool))
    # No task of srun's escapes being a guest by running on its caller's node.
    is_whole = "srun" in _noted(folders, "launcher", str) or (sizes and len(ranks) >= max(sizes))
    if not (has_guests and is_whole):
        return set()
    return {folder.node for folder in folders} - {folder.node for folder in working}


def doubles(attempt: Attempt[NodeFolder]) -> Iterator[str]:
    """Warns of a second job under the same id and at the same time, that nothing tells apart."""
    paths = {file.path for _, file in attempt.step_files}
    files = [(folder.node, file) for folder in attempt.folders for file in folder.step_files]
    own = next((file for _, file in files if file.path in paths), None)
    if own is None or len({folder.node for folder, _ in attempt.step_files}) < 2:
        return
    span = stepping_span(own)
    for node, file in files:
        is_alike = file.rank == own.rank and file.header["world_size"] == own.header["world_size"]
        if is_alike and file.path not in paths and not differing_marks(file, own):
            other = stepping_span(file)
            if overlap(span, other) > min(span.seconds, other.seconds) / 2:
                yield (
                    f"Which ranks belong together: {node} ran another rank {own.rank} under this "
                    "id at the same time. Give each job its own --run-id."
                )
                return


def _hosts(folders: Sequence[NodeFolder]) -> tuple[str, ...]:
    with suppress(TelemetryError):
        listed = next(_noted(folders, "hosts", str), "")
        return tuple(expand_hosts(re.sub(r"(?<![^,])([^,:]+):\d+(?![^,])", r"\1", listed)))
    return ()


def with_launch(run: Run, folders: Sequence[NodeFolder]) -> Run:
    idle = only_launched(folders)
    nodes = tuple(node for node in run.nodes if node.name not in idle)
    # Steps from a log count as those of the node that read it.
    ranks = (replace(r, node=nodes[0].name) if r.node in idle else r for r in run.ranks)
    home = next(_noted(folders, "home", str), USUAL_HOME)
    launch = Launch(
        launcher=next(_noted(folders, "launcher", str), None),
        hosts=_hosts(folders),
        tasks=tuple(sorted(set(_noted(folders, "task", int)))),
        task_count=max(_noted(folders, "tasks", int), default=0),
        has_guests=any(_noted(folders, "guest", bool)),
        home=None if home.endswith(USUAL_HOME) else home,
    )
    return replace(run, nodes=nodes, ranks=tuple(ranks), launch=launch)
