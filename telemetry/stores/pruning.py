"""Decides which runs may be deleted, and deletes them. It must work without pandas."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.probe.records import FORMAT
from collectors.probe.run_folders import USER_FOLDERS
from collectors.storage.recording import JOB_FILES, RUN_FILE
from collectors.storage.spool import RunSpool, read_facts, spool_root
from telemetry.stores.cache.fingerprint import CACHE, Fingerprint

# A job on another node may be suspended, or cut off from this disk, and yet come back.
UNENDED_SECONDS = 86_400


def run_folders(home: Path) -> list[Path]:
    """Lists the folders that hold our runs. TensorBoard also keeps a folder named `runs`."""
    patterns = (f"*@{'[0-9]' * 19}/", "import-[0-9]*.jsonl.gz", "archive-[0-9]*.jsonl.gz")
    return sorted({path.parent for each in patterns for path in home.glob(f"runs/*/{each}")})


def reason_to_keep(fingerprint: Fingerprint) -> str | None:
    """Returns why a run must not be deleted, or None if it may be."""
    if fingerprint.folder.is_symlink():
        return "it is a link"
    if fingerprint.user_id not in (None, os.getuid()):
        return f"it belongs to {fingerprint.owner}"
    if any(spool.is_live() for spool in _spools(fingerprint.folder)):
        return "it is running"
    is_recent = time.time() - last_change(fingerprint) < UNENDED_SECONDS
    for node in fingerprint.folder.glob("*/"):
        version = read_facts(node / RUN_FILE).get("format")
        if isinstance(version, int) and version > FORMAT:
            return "a newer version of telemetry recorded it"
        jobs = list(map(read_facts, node.glob(JOB_FILES)))
        if is_recent and not (jobs and all("ended" in job for job in jobs)):
            return "it has not ended, and was written to within a day"
    return None


def last_change(fingerprint: Fingerprint) -> float:
    return fingerprint.modified or fingerprint.folder.lstat().st_mtime


def delete(home: Path, folder: Path) -> None:
    """Deletes a run's folder and its cache files."""
    shutil.rmtree(folder)
    for path in (*home.glob(f"{CACHE}/*"), *home.glob(f"{CACHE}~u*/*")):
        if path.name.startswith((f"{folder.name}.", f"{folder.name}@")):
            with suppress(PermissionError):  # Another user's.
                path.unlink(missing_ok=True)


def _spools(folder: Path) -> Iterator[RunSpool]:
    for user in spool_root().glob(USER_FOLDERS):
        if user.lstat().st_uid == os.getuid():
            yield from (RunSpool(p) for p in user.iterdir() if p.name.startswith(f"{folder.name}@"))
