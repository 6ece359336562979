"""Finds which rank this process is, and of which job, from its launcher's variables."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from .faults import suppress

# The first that is set wins: when srun starts torchrun, Slurm's variables count torchruns.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
# Variables that all ranks of a job share, if the launcher that sets the first started them all.
JOB_ID_VARIABLES = (
    ("WORLD_SIZE", "MASTER_PORT"),
    ("HOROVOD_SIZE", "HOROVOD_GLOO_RENDEZVOUS_PORT"),
    ("OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"),
)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def _tensorflow_rank() -> tuple[int, int] | None:
    """Returns the rank and world size in TF_CONFIG. Only chiefs and workers take steps."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        config = json.loads(os.environ["TF_CONFIG"])
        roles = [(role, len(config["cluster"].get(role, ()))) for role in ("chief", "worker")]
        trainers = [(role, index) for role, count in roles for index in range(count)]
        return trainers.index((config["task"]["type"], config["task"]["index"])), len(trainers)
    return None


def _ray_rank() -> tuple[int, int] | None:
    """Returns the rank and world size of a Ray Train worker. Only PyTorch's get variables."""
    module: Any = sys.modules.get("ray.train.v2._internal.execution.context")
    with suppress(AttributeError, RuntimeError):  # It is no worker.
        context = module and module.get_train_context()
        return context and (int(context.get_world_rank()), int(context.get_world_size()))
    return None


def identify() -> dict[str, Any]:
    """Returns the facts about this rank that head its steps file.

    Call it at the first step, as some launchers set their variables after the process starts.
    """
    pairs = ((_number(rank), _number(size)) for rank, size in LAUNCHERS)
    given = _ray_rank() or _tensorflow_rank() or next((p for p in pairs if None not in p), None)
    rank, size = given or (0, 1)
    sizes = {size, _number("GROUP_WORLD_SIZE")} - {None, 1}  # Of ranks, or of torchruns.
    names = (
        name for count, name in JOB_ID_VARIABLES if _number(count) in sizes and name in os.environ
    )
    return {
        "rank": rank,
        "world_size": size,
        "has_rank": given is not None,
        "job": {name: os.environ[name] for name in names},
        "restart": _number("TORCHELASTIC_RESTART_COUNT") or 0,
        "pid": os.getpid(),
    }
