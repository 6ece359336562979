"""Records a container's steps where no Python in it can run a recorder."""

from __future__ import annotations

import atexit
import json
import os
import time
from pathlib import Path

from .faults import suppress
from .records import FORMAT
from .run_context import RunContext
from .run_folders import RUN_FILE, file_name, run_folder, user_folder
from .timeouts import call_with_timeout


def find_wrappers_spool(context: RunContext) -> str | None:
    """Returns the first wrapper's spool if that is on this node. Its recorder finds the ranks."""
    folder = user_folder(Path(context.spool_root)) / f"{file_name(context.run_id)}@{context.origin}"
    is_here = context.origin.startswith(f"{file_name(os.uname().nodename)}@")
    return str(folder) if is_here and folder.is_dir() else None


def open_recording(context: RunContext, started: float) -> str:
    """Returns this node's folder in the recording itself, which then has steps and no counters."""
    node, start = os.uname().nodename, context.origin.rpartition("@")[2]
    folder = run_folder(Path(context.home), context.run_id) / f"{file_name(node)}@{start}"
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        facts = {"run_id": context.run_id, "node": node, "started": started}
        _append(folder / RUN_FILE, origin=context.origin, **facts)
    job = folder / f"job-{os.getpid()}.jsonl"
    _append(job, guest=True)
    atexit.register(_write_end, job, os.getpid())
    return str(folder)


def _write_end(job: Path, pid: int) -> None:
    if os.getpid() == pid:
        with suppress(OSError):  # The first wrapper has the launcher's status.
            call_with_timeout(lambda: _append(job, ended=time.time(), status=0), job.parent)


def _append(path: Path, **facts: object) -> None:
    with path.open("a") as file:
        file.write(json.dumps({"format": FORMAT, **facts}) + "\n")
