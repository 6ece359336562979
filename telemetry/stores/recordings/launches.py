"""Reads what the job files say about the launcher: which tasks it started, and where."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.models.counters import overlap
from telemetry.models.run import Launch, Run
from telemetry.stores.attempts import Attempt, differing_job_ids
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.rank_numbering import stepping_span
from telemetry.text.hosts import expand_hosts

T = TypeVar("T")
USUAL_HOME = "/.local/share/telemetry"


def _job_values(folders: Sequence[NodeFolder], key: str, kind: type[T]) -> Iterator[T]:
    """Yields the values of one key in all job files, skipping those of another type."""
    values: Iterator[Any] = (job.get(key) for folder in folders for job in folder.jobs)
    return (value for value in values if isinstance(value, kind))


def launcher_only_nodes(folders: Sequence[NodeFolder]) -> set[str]:
    """Returns the nodes that only launched the job, such as a login node.

    Their counters are not the job's. They can be identified only if the other nodes hold every
    rank.
    """
    working = [f for f in folders if f.step_files or any(_job_values([f], "guest", bool))]
    ranks = {file.rank for folder in working for file in folder.step_files}
    sizes = [file.header["world_size"] for folder in working for file in folder.step_files]
    if not ranks:
        ranks, sizes = (
            set(_job_values(working, "task", int)),
            list(_job_values(working, "tasks", int)),
        )
    has_joined = any(_job_values(working, "guest", bool))
    # Every srun task joins the run through its own wrapper, even on the node that called srun.
    is_whole = "srun" in _job_values(folders, "launcher", str) or (
        sizes and len(ranks) >= max(sizes)
    )
    if not (has_joined and is_whole):
        return set()
    return {folder.node for folder in folders} - {folder.node for folder in working}


def duplicate_rank_warnings(attempt: Attempt[NodeFolder]) -> Iterator[str]:
    """Yields a warning if an indistinguishable job ran under the same id at the same time."""
    paths = {file.path for _, file in attempt.step_files}
    files = [(folder.node, file) for folder in attempt.folders for file in folder.step_files]
    own = next((file for _, file in files if file.path in paths), None)
    if own is None or len({folder.node for folder, _ in attempt.step_files}) < 2:
        return
    span = stepping_span(own)
    for node, file in files:
        is_alike = file.rank == own.rank and file.header["world_size"] == own.header["world_size"]
        if is_alike and file.path not in paths and not differing_job_ids(file, own):
            other = stepping_span(file)
            if overlap(span, other) > min(span.seconds, other.seconds) / 2:
                yield (
                    f"Which ranks belong together: {node} ran another rank {own.rank} under this "
                    "id at the same time. Give each job its own --run-id."
                )
                return


def _hosts(folders: Sequence[NodeFolder]) -> tuple[str, ...]:
    """Returns the hosts that the launcher was given, without their slot counts."""
    with suppress(TelemetryError):
        listed = next(_job_values(folders, "hosts", str), "")
        return tuple(expand_hosts(re.sub(r"(?<![^,])([^,:]+):\d+(?![^,])", r"\1", listed)))
    return ()


def with_launch(run: Run, folders: Sequence[NodeFolder]) -> Run:
    """Adds the launcher's facts to a run, and drops the nodes that only launched it."""
    idle = launcher_only_nodes(folders)
    nodes = tuple(node for node in run.nodes if node.name not in idle)
    # Steps from a log count as those of the node that read it.
    ranks = (replace(r, node=nodes[0].name) if r.node in idle else r for r in run.ranks)
    home = next(_job_values(folders, "home", str), USUAL_HOME)
    launch = Launch(
        launcher=next(_job_values(folders, "launcher", str), None),
        hosts=_hosts(folders),
        tasks=tuple(sorted(set(_job_values(folders, "task", int)))),
        task_count=max(_job_values(folders, "tasks", int), default=0),
        has_guests=any(_job_values(folders, "guest", bool)),
        home=None if home.endswith(USUAL_HOME) else home,
    )
    return replace(run, nodes=nodes, ranks=tuple(ranks), launch=launch)
