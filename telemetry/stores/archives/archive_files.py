"""Writes and reads an archive: a gzipped file with a header line and a line for the run."""

import gzip
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from collectors.probe.records import FORMAT
from collectors.storage.recording import json_line
from telemetry.models.counters import Floats
from telemetry.models.run import Run, RunSummary
from telemetry.models.windows import with_timed_steps
from telemetry.stores.serialization import CONVERTER
from telemetry.stores.stored_files import atomic_write, check_format, open_gzipped

ARCHIVE_FILES = "archive-*.jsonl.gz"
# The fields of `Run` that Prometheus can give. Their names are the stored keys.
ARCHIVED_FIELDS = (
    *("run_id", "world_size", "coverage", "is_wrapped", "is_finished", "has_phases"),
    *("warnings", "step_percentiles", "ranks", "collectives", "windows", "nodes", "job"),
)
IF_DAMAGED = "Remove it, and archive the run again."


@dataclass(frozen=True)
class ArchiveHeader:
    """An archive's first line. The field names are stored keys."""

    summary: RunSummary
    covered: float  # The seconds of the run that scrapes cover.
    attempt: int = 1


def write_archive(path: Path, header: ArchiveHeader, run: Run) -> None:
    fields = CONVERTER.unstructure(run)
    archived = {name: fields[name] for name in ARCHIVED_FIELDS}
    with atomic_write(path) as packed, gzip.open(packed, "wb") as file:
        file.write(json_line({"format": FORMAT, **CONVERTER.unstructure(header)}))
        file.write(json.dumps(archived, separators=(",", ":"), default=_nan_to_null).encode())
        file.write(b"\n")


def read_archive_header(path: Path) -> ArchiveHeader:
    with open_gzipped(path, IF_DAMAGED) as file:
        check_format(header := json.loads(file.readline()), path)
        return CONVERTER.structure(header, ArchiveHeader)


def read_archive(path: Path) -> Run:
    with open_gzipped(path, IF_DAMAGED) as file:
        check_format(json.loads(file.readline()), path)
        run = CONVERTER.structure(json.loads(file.read()), Run)
    return replace(run, windows=with_timed_steps(run.windows))


def _nan_to_null(values: Floats) -> Any:
    return np.where(pd.isna(values), np.array(None), values).tolist()
