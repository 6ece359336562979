"""Caches a large recording in reduced form, so that it is read in full only once."""

import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from collectors.probe.faults import suppress
from telemetry.models.counters import Floats
from telemetry.models.run import Run
from telemetry.stores.cache.code_version import OF_RUNS, code_version
from telemetry.stores.serialization import CONVERTER
from telemetry.stores.stored_files import BAD_CONTENT, atomic_write

ARRAY_KEY = "$array"


@dataclass(frozen=True)
class CachedRun:
    """An .npz file with a run as JSON, in which each array is a range of one long array."""

    path: Path
    stamp: str  # The recording's fingerprint.

    def load(self) -> Run | None:
        """Returns the run, or None unless this code cached it from the recording as it is."""
        unreadable = (OSError, EOFError, zipfile.BadZipFile, *BAD_CONTENT)
        with suppress(*unreadable), self.path.open("rb") as file, np.load(file) as saved:
            if saved["stamp"].tolist() == [code_version(*OF_RUNS), self.stamp]:
                return _decode(saved["run"].tobytes(), saved["numbers"])
        return None

    def save(self, run: Run) -> Run:
        """Caches the run and returns it. A failure to write only makes the next read slower."""
        text, numbers = _encode(run)
        stamp = np.array([code_version(*OF_RUNS), self.stamp])
        with suppress(OSError), atomic_write(self.path) as file:
            with suppress(PermissionError):  # Some file systems have no modes.
                os.fchmod(file.fileno(), 0o600)  # The command and traces are not for others.
            np.savez(file, stamp=stamp, run=np.frombuffer(text, np.uint8), numbers=numbers)
        return run


def _encode(run: Run) -> tuple[bytes, Floats]:
    arrays, size = [np.zeros(0)], 0

    def range_of(array: Floats) -> dict[str, tuple[int, int]]:
        nonlocal size
        arrays.append(np.asarray(array, float))
        size += len(array)
        return {ARRAY_KEY: (size - len(array), size)}

    text = json.dumps(CONVERTER.unstructure(run), default=range_of)
    return text.encode(), np.concatenate(arrays)


def _decode(text: bytes, numbers: Floats) -> Run:
    def restore_array(value: dict[str, Any]) -> Any:
        return numbers[slice(*value[ARRAY_KEY])] if ARRAY_KEY in value else value

    return CONVERTER.structure(json.loads(text, object_hook=restore_array), Run)
