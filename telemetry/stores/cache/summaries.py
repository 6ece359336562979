"""Caches a run's summary, as making one opens every rank's file."""

import json
from dataclasses import dataclass
from pathlib import Path

from collectors import VERSION
from collectors.probe.faults import suppress
from telemetry.models.run import RunSummary
from telemetry.stores.serialization import CONVERTER
from telemetry.stores.stored_files import BAD_CONTENT, atomic_write


@dataclass(frozen=True)
class CachedSummary:
    path: Path
    stamp: str  # The fingerprint of the run's folder.

    def load(self) -> RunSummary | None:
        """Returns the summary, or None unless this version cached it from the run as it is."""
        with suppress(OSError, *BAD_CONTENT):
            version, stamp, fields = json.loads(self.path.read_bytes())
            if (version, stamp) == (VERSION, self.stamp):
                return CONVERTER.structure(fields, RunSummary)
        return None

    def save(self, summary: RunSummary) -> RunSummary:
        """Caches the summary and returns it.

        That of a running job is not cached, because a job can be killed without any file changing.
        """
        if summary.state != "running":
            saved = [VERSION, self.stamp, CONVERTER.unstructure(summary)]
            with suppress(OSError), atomic_write(self.path) as file:
                file.write(json.dumps(saved).encode())
        return summary
