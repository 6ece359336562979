"""Says which ranks and nodes a run lacks, and how to get them."""

import re
import shlex
from collections.abc import Collection, Iterator
from itertools import pairwise

from telemetry.models.run import Run
from telemetry.text.units import listed

MAX_NAMED = 8
ON_EVERY_NODE = (None, "torchrun", "accelerate")  # Other launchers start all nodes from one.


def describe_missing_ranks(run: Run) -> str | None:
    """Says which ranks are missing and what to do, or returns None if none is known to be."""
    launch, absent = run.launch, _absent_hosts(run)
    if run.has_phases and not run.windows.empty:
        present, size = set(map(int, run.windows["rank"].unique())), run.world_size
    else:
        present, size = set(launch.tasks), launch.task_count
    if len(present) < size:
        gaps = listed(list(_ranges(present, size)), MAX_NAMED)
        lead = (
            f"{size - len(present):,} of {size:,} ranks ({gaps}), so a slow peer cannot be "
            "ruled out."
        )
    elif not size and not launch.has_guests and (absent or launch.launcher == "srun"):
        lead = f"Any other node that {launch.launcher or 'the launcher'} ran the job on."
    else:
        return None
    return " ".join([lead, *_remedies(run, absent)])


def _ranges(present: Collection[int], size: int) -> Iterator[str]:
    for low, high in pairwise([-1, *sorted(rank for rank in present if rank < size), size]):
        if high - low > 3:
            yield f"{low + 1}–{high - 1}"
        else:
            yield from map(str, range(low + 1, high))


def _short(host: str) -> str:
    return host.rpartition("@")[2].partition(".")[0].lower()


def _absent_hosts(run: Run) -> list[str]:
    """Returns the launcher's hosts that are not in the recording. An address cannot be matched."""
    known = {"localhost", *(_short(node.name) for node in run.nodes)}
    names = (host for host in run.launch.hosts if not re.fullmatch(r"[\d.]+|.*:.*", host))
    return [host for host in names if _short(host) not in known]


def _remedies(run: Run, absent: list[str]) -> Iterator[str]:
    if run.is_imported:
        yield "Import their files under the same id."
        return
    launch = run.launch
    with_ranks = {rank.node for rank in run.ranks}
    stepless = [node.name for node in run.nodes if node.name not in with_ranks]
    is_from_one = launch.has_guests or launch.launcher not in ON_EVERY_NODE
    if absent:
        yield f"Nothing came from {listed(absent, MAX_NAMED)}."
    if with_ranks and stepless:
        yield (
            f"No step was seen on {listed(stepless, MAX_NAMED)}: a rank there may have failed "
            "before its first, or its Python runs with -I, -E or -S."
        )
    if run.coverage is not None:
        yield "Wrap the job on every node, and have Prometheus scrape `telemetry collect` on each."
        return
    hosts = shlex.join(absent) if 0 < len(absent) <= MAX_NAMED else "HOST…"
    source = f" --from {shlex.quote(launch.home)}" if launch.home else ""
    yield f"If the nodes share no home, run `telemetry fleet pull {hosts}{source}`."
    if is_from_one:
        yield f"A node with no telemetry records nothing: `telemetry fleet deploy {hosts}` adds it."
    elif launch.task_count:
        yield "Otherwise, see that the launcher starts `telemetry run` on every node."
    else:
        yield "Otherwise, wrap the job on every node, with the same --run-id."
