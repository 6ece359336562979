"""Tells whether a process runs where its wrapper does, cheaply enough for every Python's start."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# Holds the `RunContext`. DeepSpeed forwards only a few prefixes, and PYTHON is one.
CONTEXT_VARIABLE = "PYTHON_TELEMETRY_TICKET"
# Holds the steps that `--profile` asks for, as FIRST-LAST.
PROFILE_VARIABLE = "PYTHON_TELEMETRY_PROFILE"
# Locations that no process is at, so each joins its node to the run. A Ray worker waits with that.
IN_CONTAINER, AT_FIRST_STEP = "container", "first-step"
FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps.
USUAL_PORTS = ("", "29400", "29500")  # Of a rendezvous. A run's id leaves them out.


def slurm_job(variables: Mapping[str, str]) -> str:
    """Returns the cluster and job, as `lab-42` or `lab-42_7`, or nothing outside Slurm."""
    job = variables.get("SLURM_JOB_ID", "")
    array = [variables.get(f"SLURM_ARRAY_{name}_ID", "") for name in ("JOB", "TASK")]
    job = "_".join([array[0] or job, array[1]]) if array[1] else job
    return job and f"{variables.get('SLURM_CLUSTER_NAME') or 'slurm'}-{job}"


def slurm_step(variables: Mapping[str, str]) -> str:
    """Returns the job and step, as `lab-42.0`, or nothing outside srun."""
    job, step = slurm_job(variables), variables.get("SLURM_STEP_ID", "")
    return f"{job}.{step}" if job and step.isdecimal() and int(step) < FIRST_SPECIAL_STEP else ""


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
        *_, first_job, location = fields
    except ValueError:
        return []
    # A Ray cluster may be a batch job of its own.
    is_batch = os.environ.get("ENVIRONMENT") == "BATCH" and location != AT_FIRST_STEP
    return [] if is_batch and os.environ.get("SLURM_JOB_ID", "") != first_job else fields
