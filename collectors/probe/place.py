"""Tells whether a process runs where its wrapper does, cheaply enough for every Python's start."""

from __future__ import annotations

import os

# DeepSpeed forwards only variables with a few prefixes, and this is one.
VARIABLE = "PYTHON_TELEMETRY_TICKET"


def place() -> str:
    """Changes when a launcher crosses to another node, or to another of Slurm's daemons."""
    step = (os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    return "/".join((os.uname().nodename, *step))


def read_ticket_fields() -> list[str]:
    """Empty in a batch job that was only submitted under a wrapper: that is another job."""
    try:
        fields = list(map(os.fsdecode, bytes.fromhex(os.environ.get(VARIABLE, "")).split(b"\0")))
        *_, slurm_job, _ = fields
    except ValueError:
        return []
    is_batch = os.environ.get("ENVIRONMENT") == "BATCH"
    return [] if is_batch and os.environ.get("SLURM_JOB_ID", "") != slurm_job else fields
