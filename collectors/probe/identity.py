"""Which rank this process is, as its launcher tells it."""

from __future__ import annotations

import os
from typing import Any

# The first that is set wins: when srun starts torchrun, Slurm's variables count torchruns.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def identify() -> dict[str, Any]:
    """Asked at the first step, as some launchers set their variables after the process starts."""
    pairs = ((_number(rank), _number(size)) for rank, size in LAUNCHERS)
    rank, size = next((pair for pair in pairs if None not in pair), (0, 1))
    return {
        "rank": rank,
        "world_size": size,
        "restart": _number("TORCHELASTIC_RESTART_COUNT") or 0,
        "pid": os.getpid(),
    }
