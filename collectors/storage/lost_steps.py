"""Carries the count of steps that a rank could not write from the spool to the recording."""

from collections.abc import Iterable
from pathlib import Path

from collectors.probe.records import FORMAT, LOST_INFIX
from collectors.storage.recording import LOST_SUFFIX, json_line, json_lines


def read_lost_steps(path: Path) -> int:
    """Returns the newest count in a recording's file, or 0 if it has none."""
    lines = json_lines(path.read_bytes()) if path.is_file() else []
    count = lines[-1].get("steps") if lines and isinstance(lines[-1], dict) else 0
    return count if isinstance(count, int) else 0


def copy_lost_steps(folders: Iterable[Path], recording: Path, is_last: bool) -> None:
    """Appends each count that has changed. A growing one is written only when it has doubled."""
    counts = {path.stem: 0 for path in recording.glob(f"*{LOST_SUFFIX}")}
    for path in (path for folder in folders for path in folder.glob(f"rank*{LOST_INFIX}*")):
        stem, _, digits = path.name.rpartition(LOST_INFIX)
        if digits.isdecimal():
            counts[stem] = int(digits)
    for stem, count in counts.items():
        path = recording / f"{stem}{LOST_SUFFIX}"
        known = read_lost_steps(path)
        if count != known and (is_last or not known < count < 2 * known):
            with path.open("ab") as file:
                file.write(json_line({"format": FORMAT, "steps": count}))
