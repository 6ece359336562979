"""What a process on another node needs in order to join the run that launched it."""

from __future__ import annotations

import os
from typing import NamedTuple

from .place import read_ticket_fields


class Ticket(NamedTuple):
    run_id: str
    origin: str  # The name of the first wrapper's folder in the recording.
    home: str  # Empty where each node is to use its own default.
    spool_root: str
    python: str
    entry: str  # The script that joins a node to the run.
    libraries: str  # The folders of the recorder's dependencies, as a search path.
    # These two stay last, where `place.py` reads them.
    slurm_job: str  # The first wrapper's.
    place: str  # Where the last wrapper ran, and so where its spool can be used.

    @classmethod
    def received(cls) -> Ticket | None:
        fields = read_ticket_fields()
        return cls(*fields) if len(fields) == len(cls._fields) else None

    def encoded(self) -> str:
        """In hex, as launchers paste variables into shell lines and comma lists unquoted."""
        return b"\0".join(map(os.fsencode, self)).hex()
