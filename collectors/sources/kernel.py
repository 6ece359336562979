"""The kernel's one-value files, in sysfs and cgroups."""

from pathlib import Path


def attribute(path: Path) -> str:
    """The file's text, or nothing: drivers refuse a read when they have no value to give."""
    try:
        with open(path, "rb", buffering=0) as file:  # A text file's layers cost more than the read.
            return file.readall().decode(errors="replace").strip()
    except OSError:
        return ""


def count(path: Path) -> int | None:
    """The file's number. None for no file, and for such words as `-1`, `max` and `N/A`."""
    text = attribute(path)
    return int(text) if text.isdecimal() else None
