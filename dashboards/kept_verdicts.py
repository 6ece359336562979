"""Keeps the verdict of a run that has ended, so that the list need not diagnose it again."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.spool import open_plain_file
from dashboards.entries import Entry, ShortDiagnosis
from dashboards.groups import sweep_entry
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import RunSummary
from telemetry.stores.cache.code_version import OF_VERDICTS, code_version
from telemetry.stores.cache.fingerprint import Fingerprint
from telemetry.stores.cache.folders import cache_folder
from telemetry.stores.recordings.store import Recordings
from telemetry.stores.serialization import CONVERTER
from telemetry.stores.stored_files import BAD_CONTENT, atomic_write

SUFFIX = ".verdict"


@cache
def _version() -> str:
    return code_version(*OF_VERDICTS, "importers", "sweeps", "traces", str(Path(__file__).parent))


def _path(folder: Path, user_id: int) -> Path:
    return cache_folder(folder.parent.parent, user_id) / (folder.name + SUFFIX)


def keep_verdict(
    seen: Fingerprint, summary: RunSummary, diagnoses: Mapping[RunSummary, Diagnosis]
) -> None:
    """Keeps the list's entry for one's own recording. A sweep has a diagnosis for each experiment.

    `seen` must be from before the recording was read, so that any later write voids the entry.
    """

    def entry_of(run: RunSummary, diagnosis: ShortDiagnosis | None) -> Entry:
        return Entry(run.run_id, None, run.started, Recordings.kind, seen.stamp, run, diagnosis)

    parts = [entry_of(run, ShortDiagnosis.of(found)) for run, found in diagnoses.items()]
    entry = sweep_entry(entry_of(summary, None), parts) if summary.experiments else parts[0]
    with suppress(OSError):
        if seen.folder.stat().st_uid == os.getuid():
            with atomic_write(_path(seen.folder, os.getuid())) as file:
                file.write(json.dumps({"rules": _version(), "entry": asdict(entry)}).encode())


def with_kept_verdict(home: Path, folder_name: str, entry: Entry) -> Entry:
    """Completes an unread entry, if the run's owner kept one from these files and this code."""
    folder = home / "runs" / folder_name
    with suppress(OSError, RecursionError, *BAD_CONTENT):
        user_id = folder.stat().st_uid
        with open_plain_file(_path(folder, user_id)) as file:
            if os.fstat(file.fileno()).st_uid != user_id:
                return entry
            saved = json.loads(file.read())
        if saved["rules"] == _version():
            kept = CONVERTER.structure(saved["entry"], Entry)
            if (kept.run_id, kept.stamp) == (entry.run_id, entry.stamp):
                members = tuple(replace(each, owner=entry.owner) for each in kept.members)
                return replace(kept, owner=entry.owner, members=members)
    return entry
