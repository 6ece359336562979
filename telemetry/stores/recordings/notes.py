"""Reads the notes that a probe keeps beside its steps. A recording may have none."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from collectors.probe.records import NOTES_SUFFIX
from collectors.storage.recording import json_lines
from collectors.storage.spool import open_plain_file
from telemetry.stores.stored_files import is_time

Note = dict[str, Any]
LARGEST = 1e18


def _is_amount(value: Any) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < LARGEST


def _is_amount_or_none(value: Any) -> bool:
    return value is None or _is_amount(value)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value.isprintable()


def _is_text_or_none(value: Any) -> bool:
    return value is None or _is_text(value)


def _is_site(value: Any) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [str, str, int, str]


def _are_waits(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(each, dict)
        and _is_text(each.get("collective"))
        and _is_site(each.get("site"))
        and _is_amount(each.get("seconds"))
        for each in value
    )


def _are_texts(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


def _are_sizes(value: Any) -> bool:
    return isinstance(value, dict) and all(map(_is_amount, value.values()))


def _are_numbers(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(each, float) and math.isfinite(each) for each in value.values()
    )


GROUP_CHECKS: dict[str, Callable[[Any], bool]] = {
    "kind": _is_text,
    "ranks": _is_text,
    "size": lambda value: isinstance(value, int) and 0 < value < LARGEST,
    "leaves_node": lambda value: value is None or isinstance(value, bool),
    "carries": lambda value: value in ("gradients", "parameters", "activations"),
    "bits": _is_amount_or_none,
    "calls": _is_amount,
    "bytes": _is_amount,
}


def _are_groups(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(group, dict) and all(check(group.get(k)) for k, check in GROUP_CHECKS.items())
        for group in value
    )


def _are_names_or_none(value: Any) -> bool:
    return value is None or (isinstance(value, list) and all(map(_is_text, value)))


OUTSIDE_STEPS: dict[str, Callable[[Any], bool]] = {
    "evaluation": _is_amount,
    "checkpoint": _is_amount,
}
CHECKS: dict[str, dict[str, Callable[[Any], bool]]] = {
    "experiment": OUTSIDE_STEPS,
    "exit": OUTSIDE_STEPS,
    "rejoined": {"since": _is_amount},
    "values": {"values": _are_numbers, "not_finite": _are_names_or_none},
    "saved": {"files": _are_sizes, "seconds": _is_amount_or_none},
    "collectives": {"groups": _are_groups, "steps": _is_amount},
    "waits": {"sites": _are_waits, "seconds": _is_amount},
    "overhead": {
        **dict.fromkeys(("seconds", "count"), _is_amount),
        "steps": lambda value: _is_amount(value) and value >= 1,
        "of": _is_text,
        "site": lambda value: value is None or _is_site(value),
    },
    "setup": {
        **dict.fromkeys(("framework", "backend"), _is_text_or_none),
        **dict.fromkeys(("parameters", "product_bits", "tokens"), _is_amount_or_none),
    },
    "environment": {"commit": _is_text_or_none, "versions": _are_texts, "variables": _are_texts},
    "plan": {"steps": _is_amount},
    "data": dict.fromkeys(
        ("samples", "bytes", "batch_size", "batches", "replicas"), _is_amount_or_none
    ),
}


@dataclass(frozen=True)
class ProbeNotes:
    """The notes of one process.

    Each entry has a `kind`, a `time`, and a `step`: how many steps had ended by then.
    """

    path: Path
    command: str | None = None  # A hash of the process's arguments. None where there are no notes.
    entries: tuple[Note, ...] = ()
    is_damaged: bool = False

    @classmethod
    def for_steps_file(cls, steps: Path) -> "ProbeNotes":
        path = steps.with_suffix(NOTES_SUFFIX)
        try:
            status = path.stat()
            return _read(path, status.st_size, status.st_mtime_ns)
        except OSError as error:
            return cls(path, is_damaged=not isinstance(error, FileNotFoundError))

    def of_kind(self, kind: str) -> list[Note]:
        return [note for note in self.entries if note["kind"] == kind]

    def split(self, times: list[float], steps_before: list[int]) -> list["ProbeNotes"]:
        """Splits the notes at the given times, and renumbers each part's steps from its start."""
        parts: list[list[Note]] = [[] for _ in steps_before]
        for note in self.entries:
            part = bisect_right(times, note["time"])
            parts[part].append({**note, "step": note["step"] - steps_before[part]})
        return [replace(self, entries=tuple(part)) for part in parts]


@lru_cache(maxsize=128)  # Sorting a run's processes asks for each file several times.
def _read(path: Path, size: int, _modified: int) -> ProbeNotes:
    with open_plain_file(path) as file:
        data = file.read(size)
    lines = [line for line in json_lines(data) if isinstance(line, dict)]
    command = lines[0].get("command") if lines else None
    entries = tuple(filter(_is_valid, lines))
    is_damaged = 1 + len(entries) < data.count(b"\n")
    return ProbeNotes(path, command if isinstance(command, str) else None, entries, is_damaged)


def _is_valid(note: Note) -> bool:
    kind, step = note.get("kind"), note.get("step")
    return (
        isinstance(kind, str)
        and is_time(note.get("time"))
        and isinstance(step, int)
        and _is_amount(step)
        and all(check(note.get(key)) for key, check in CHECKS.get(kind, {}).items())
    )
