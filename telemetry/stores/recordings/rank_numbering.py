"""Numbers the processes of a job whose launcher gave them no ranks."""

from dataclasses import replace
from pathlib import Path

from telemetry.models.counters import Span
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.step_files import StepFile

FIRST_STEPS = slice(0, 256)  # Enough to see an exchange, even a rare one.


def stepping_span(file: StepFile) -> Span:
    """Returns the time from a process's first step to its last."""
    started = file.header["started"]
    return Span(started, float(file.last_record()["end"].max(initial=started)))


def _concurrent_groups(folders: list[NodeFolder]) -> list[list[tuple[str, StepFile]]]:
    """Groups the processes that have no rank into sets that were all running at some moment."""
    files = [
        (stepping_span(file), folder.node, file)
        for folder in folders
        for file in folder.step_files
        if file.header.get("has_rank") is False and file.header["world_size"] == 1
    ]
    groups: list[list[tuple[str, StepFile]]] = []
    first_end = 0.0
    for span, node, file in sorted(files, key=lambda each: each[0]):
        if span.start >= first_end:
            groups.append([])
            first_end = span.end
        groups[-1].append((node, file))
        first_end = min(first_end, span.end)
    return groups


def _are_one_job(group: list[tuple[str, StepFile]]) -> bool:
    """Returns whether concurrent processes are ranks of one job.

    They are if each has its own node, or if all run collectives. Experiments may also run
    concurrently, but they share a node and do not communicate.
    """
    is_one_a_node = len({node for node, _ in group}) == len(group)
    return len(group) > 1 and (
        is_one_a_node or all(file.records(FIRST_STEPS)["collectives"].any() for _, file in group)
    )


def assign_ranks(folders: list[NodeFolder]) -> list[NodeFolder]:
    """Gives ranks to the processes of each such job, in order of node and process id."""
    ranked: dict[Path, StepFile] = {}
    for group in filter(_are_one_job, _concurrent_groups(folders)):
        group.sort(key=lambda pair: (pair[0], str(pair[1].header.get("pid")).zfill(10)))
        for rank, (_, file) in enumerate(group):
            header = file.header | {"rank": rank, "world_size": len(group)}
            ranked[file.path] = replace(file, header=header)
    return [
        replace(folder, step_files=[ranked.get(file.path, file) for file in folder.step_files])
        for folder in folders
    ]
