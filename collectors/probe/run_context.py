"""What a process on another node needs in order to join the run that launched it."""

from __future__ import annotations

import os
from typing import NamedTuple

from .location import read_context_fields


class RunContext(NamedTuple):
    """A run's identity and paths, which its processes inherit in an environment variable."""

    run_id: str
    origin: str  # The name of the first wrapper's folder in the recording.
    home: str  # Empty where each node is to use its own default.
    spool_root: str
    python: str
    entry: str  # The script that joins a node to the run.
    libraries: str  # The folders of the recorder's dependencies, as a search path.
    # These two stay last, where `location.py` reads them.
    slurm_job: str  # The first wrapper's.
    location: str  # Where the last wrapper ran, and so where its spool can be used.

    @classmethod
    def from_environment(cls) -> RunContext | None:
        fields = read_context_fields()
        return cls(*fields) if len(fields) == len(cls._fields) else None

    def encoded(self) -> str:
        """Encodes it in hex, as launchers paste variables into shell lines and lists unquoted."""
        return b"\0".join(map(os.fsencode, self)).hex()
