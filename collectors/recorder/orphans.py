"""Finds what a job's command has left running, and how the ranks among that ended."""

import os
from collections.abc import Iterable
from pathlib import Path

from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import suppress
from collectors.probe.records import NOTES_SUFFIX
from collectors.storage.recording import json_lines
from collectors.storage.spool import RunSpool, open_plain_file

TAIL_BYTES = 1 << 16


def find_leftovers(spool: RunSpool) -> list[int]:
    """Lists this user's processes that would write to the spool if they took a step."""
    setting = os.fsencode(f"{SPOOL_VARIABLE}={spool.folder}")
    ours = {job.get(key) for job in spool.jobs() for key in ("wrapper", "recorder")}
    found = []
    for pid in {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {os.getpid()}:
        with suppress(OSError):
            process = Path(f"/proc/{pid}")
            if pid not in ours and process.stat().st_uid == os.getuid():
                found += [pid] * (setting in (process / "environ").read_bytes().split(b"\0"))
    return found


def _has_failed(steps: Path) -> bool | None:
    """Reads a rank's note of its exit. None if it left none, as when it is killed."""
    with suppress(OSError), open_plain_file(steps.with_suffix(NOTES_SUFFIX)) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
        for note in json_lines(file.read()):
            if isinstance(note, dict) and note.get("kind") == "exit":
                return bool(note.get("failed"))
    return None


def infer_status(step_files: Iterable[Path]) -> int | None:
    """Returns 1 if any of these ranks failed, or else None if any was killed, or else 0."""
    failures = set(map(_has_failed, step_files))
    return 1 if True in failures else None if None in failures else 0
