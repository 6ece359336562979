"""Tells whether a process runs where its wrapper does, cheaply enough for every Python's start."""

from __future__ import annotations

import os

# Holds the `RunContext`. DeepSpeed forwards only a few prefixes, and PYTHON is one.
CONTEXT_VARIABLE = "PYTHON_TELEMETRY_TICKET"
# Holds the steps that `--profile` asks for, as FIRST-LAST.
PROFILE_VARIABLE = "PYTHON_TELEMETRY_PROFILE"


def current_location() -> str:
    """Returns the host, Slurm job and step. It changes when a launcher leaves any of them."""
    step = (os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    return "/".join((os.uname().nodename, *step))


def read_context_fields() -> list[str]:
    """Returns the fields of the inherited `RunContext`, or none if there is none.

    A batch job that was only submitted under a wrapper is another job, and also gets none.
    """
    try:
        fields = list(
            map(os.fsdecode, bytes.fromhex(os.environ.get(CONTEXT_VARIABLE, "")).split(b"\0"))
        )
        *_, slurm_job, _ = fields
    except ValueError:
        return []
    is_batch = os.environ.get("ENVIRONMENT") == "BATCH"
    return [] if is_batch and os.environ.get("SLURM_JOB_ID", "") != slurm_job else fields
