"""Recovers a run's id from its folder, whichever store wrote it. It must work without pandas."""

from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.recording import RUN_FILE, file_name
from collectors.storage.spool import read_facts
from telemetry.errors import TelemetryError


def run_id_in(folder: Path) -> str:
    """Returns the id of the run in a folder.

    That is the folder's name, unless the name was escaped and the files give the original id.
    """
    name = folder.name
    if file_name(name) == name:
        return name
    for path in folder.glob(f"*/{RUN_FILE}"):
        if file_name(run_id := str(read_facts(path).get("run_id"))) == name:
            return run_id
    with suppress(TelemetryError, OSError, ImportError):  # A bare node has no pandas.
        from telemetry.stores.archives.store import archived_in
        from telemetry.stores.imports.imported_files import IMPORT_FILES, read_header

        if archived := archived_in(folder):
            return archived.run_id
        for path in folder.glob(IMPORT_FILES):
            return str(read_header(path).run_id)
    return name
