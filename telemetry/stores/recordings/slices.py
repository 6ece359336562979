"""Cuts one process's steps into the experiments that it ran."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np

from collectors.probe.records import MOST_EXPERIMENTS, PHASES
from telemetry.models.counters import Span
from telemetry.stores.recordings.files import Records, StepFile
from telemetry.stores.recordings.notes import Note, Notes

FEWEST_STEPS = 4  # Models that typically take fewer are a trial, or the inner loop of one method.


@dataclass(frozen=True)
class Slice(StepFile):
    """Reads like a steps file of its own, with its steps counted from 1."""

    rows: int
    steps_before: int
    notes: Notes
    closing: Note | None  # That of the next experiment, or of the process's exit.

    @property
    def count(self) -> int:
        return self.rows

    def records(self, rows: slice, damaged: list[Path] | None = None) -> Records:
        records = super().records(rows, damaged)
        return self._counted_anew(records[records["step"] > self.steps_before])

    def mapped(self) -> Records:
        records = super().mapped()
        return self._counted_anew(records.copy()) if self.steps_before else records

    def _counted_anew(self, records: Records) -> Records:
        records["step"] -= np.uint32(self.steps_before)
        return records

    @property
    def has_failed(self) -> bool:
        return bool(self.closing and self.closing.get("failed"))

    @property
    def span(self) -> Span:
        """From its set-up to the end of any evaluation and checkpoint after its last step."""
        first, last = self.records(slice(1)), self.last_record()
        start = end = float(self.header["started"])
        if len(first):
            start = float(first["end"][0]) - sum(float(first[phase][0]) for phase in PHASES)
        if len(last):
            end = float(last["end"][0])
        if self.closing:
            after = end + self.closing["evaluation"] + self.closing["checkpoint"]
            end = max(end, min(after, self.closing["time"]))
        return Span(min(start, end), end)


def slices(file: StepFile) -> list[Slice]:
    """One at least."""
    notes = Notes.beside(file.path)
    count = file.count
    starts = _starts(file, notes) if count else {}
    closings = [*starts.values(), next(iter(notes.of("exit")), None)]
    befores = [0, *(note["step"] for note in starts.values())]
    parts = notes.cut([note["time"] for note in starts.values()], befores) if starts else [notes]
    return [
        Slice(
            path=file.path,
            header=file.header,
            offset=file.offset + first * file.record.itemsize,
            rows=stop - first,
            steps_before=before,
            notes=own,
            closing=closing,
        )
        for (first, stop), own, before, closing in zip(
            pairwise([0, *starts, count]), parts, befores, closings, strict=True
        )
    ]


def _starts(file: StepFile, notes: Notes) -> dict[int, Note]:
    """The notes that begin an experiment, by its first row. The probe's guesses may be undone."""
    undone = [(note["since"], note["step"]) for note in notes.of("rejoined")]
    found = [
        note
        for note in notes.of("experiment")
        if note.get("by_hand") or not any(since < note["step"] <= until for since, until in undone)
    ]
    if not found:
        return {}
    steps = file.mapped()["step"]
    edges = sorted({0, *(note["step"] for note in found), int(steps[-1])})
    lengths = [later - earlier for earlier, later in pairwise(edges)]
    if len(found) >= MOST_EXPERIMENTS or median_low(lengths or [0]) < FEWEST_STEPS:
        found = [note for note in found if note.get("by_hand")]
    rows = {bisect_right(steps, note["step"], key=int): note for note in found}
    return {row: rows[row] for row in sorted(rows) if 0 < row < len(steps)}
