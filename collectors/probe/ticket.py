"""What a process on another node needs in order to join the run that launched it."""

from __future__ import annotations

import os
from typing import NamedTuple

# DeepSpeed forwards only variables with a few prefixes, and this is one.
VARIABLE = "PYTHON_TELEMETRY_TICKET"


def place() -> str:
    """Changes when a launcher crosses to another node, or to another of Slurm's daemons."""
    step = (os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    return "/".join((os.uname().nodename, *step))


class Ticket(NamedTuple):
    run_id: str
    origin: str  # The name of the first wrapper's folder in the recording.
    home: str  # Empty where each node is to use its own default.
    spool_root: str
    python: str
    entry: str  # The script that joins a node to the run.
    libraries: str  # The folders of the recorder's dependencies, as a search path.
    slurm_job: str  # The first wrapper's.
    place: str  # Where the last wrapper ran, and so where its spool can be used.

    @classmethod
    def received(cls) -> Ticket | None:
        """None in a batch job that was only submitted under a wrapper: that is another job."""
        try:
            fields = bytes.fromhex(os.environ.get(VARIABLE, "")).split(b"\0")
            ticket = cls(*map(os.fsdecode, fields))
        except (TypeError, ValueError):
            return None
        is_batch = os.environ.get("ENVIRONMENT") == "BATCH"
        return (
            None if is_batch and os.environ.get("SLURM_JOB_ID", "") != ticket.slurm_job else ticket
        )

    def encoded(self) -> str:
        """In hex, as launchers paste variables into shell lines and comma lists unquoted."""
        return b"\0".join(map(os.fsencode, self)).hex()
