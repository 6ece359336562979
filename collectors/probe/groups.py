"""Finds which ranks a process group holds, and whether they are all on this node."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from typing import Any

from .traffic import Group

# The variables for this process's local rank, and how many ranks the node has.
LAUNCHERS = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("LOCAL_RANK", "LOCAL_SIZE"),
    ("HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
LONGEST_LIST = 60


def ranks_on_node(rank: int) -> Sequence[int] | None:
    """Returns the ranks on this node, or None unless the launcher's variables tell.

    Asking the other ranks would take a collective.
    """
    for names in LAUNCHERS:
        local_rank, count = (os.environ.get(name, "") for name in names)
        if local_rank.isdecimal() and count.isdecimal() and int(count):
            is_in_blocks = rank % int(count) == int(local_rank)  # As opposed to round-robin.
            return (
                range(rank - int(local_rank), rank - int(local_rank) + int(count))
                if is_in_blocks
                else None
            )
    tasks = [int(task) for task in os.environ.get("SLURM_GTIDS", "").split(",") if task.isdecimal()]
    return tasks if rank in tasks and os.environ.get("SLURM_PROCID") == str(rank) else None


def format_ranks(ranks: Sequence[int]) -> str:
    """Formats ranks as in "0-7,16", cut short if that is long."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and rank == runs[-1][-1] + 1:
            runs[-1][1:] = [rank]
        else:
            runs.append([rank])
    text = ",".join("-".join(map(str, run)) for run in runs)
    return text if len(text) <= LONGEST_LIST else text[:LONGEST_LIST].rpartition(",")[0] + ",..."


class Groups:
    def __init__(self, distributed: Any) -> None:
        self._distributed = distributed
        self._known: weakref.WeakKeyDictionary[Any, dict[int | None, Group]] = (
            weakref.WeakKeyDictionary()
        )

    def describe(self, group: Any, peer: int | None = None) -> Group:
        """Describes a process group, or with `peer` (a rank in it) only that rank and this one."""
        known = self._known.setdefault(group, {})
        if peer not in known:
            known[peer] = self._describe(group, peer)
        return known[peer]

    def _describe(self, group: Any, peer: int | None) -> Group:
        distributed = self._distributed
        try:
            ranks, own = distributed.get_process_group_ranks(group), distributed.get_rank()
            ranks = ranks if peer is None else [own, ranks[peer]]
        except (LookupError, RuntimeError, ValueError):  # It was made outside torch.distributed.
            return Group("", group.size() if peer is None else 2, None, True)
        if (here := ranks_on_node(own)) is None:
            return Group(format_ranks(ranks), len(ranks), None, True)
        leaves_node = any(rank not in here for rank in ranks)
        is_one_node = len(here) >= distributed.get_world_size()
        return Group(format_ranks(ranks), len(ranks), leaves_node, leaves_node or is_one_node)
