"""Cuts one process's steps into the experiments that it ran."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np

from collectors.probe.records import MAX_EXPERIMENTS, PHASES
from telemetry.models.counters import Span
from telemetry.stores.recordings.notes import Note, ProbeNotes
from telemetry.stores.recordings.step_files import Records, StepFile

MIN_STEPS = 4  # Models that typically take fewer are a trial, or the inner loop of one method.


@dataclass(frozen=True, kw_only=True)
class ExperimentSteps(StepFile):
    """One experiment's part of a steps file. It reads like a file whose steps start at 1."""

    rows: int
    notes: ProbeNotes
    end_note: Note | None  # The next experiment's note, or the process's exit note.

    @cached_property
    def count(self) -> int:
        return self.rows

    def records(self, rows: slice, damaged: list[Path] | None = None) -> Records:
        records = super().records(rows, damaged)
        return self._renumbered(records[records["step"] > self.steps_before])

    def mapped(self) -> Records:
        records = super().mapped()
        return self._renumbered(records.copy()) if self.steps_before else records

    def _renumbered(self, records: Records) -> Records:
        records["step"] -= np.uint32(self.steps_before)
        return records

    @property
    def has_failed(self) -> bool:
        return bool(self.end_note and self.end_note.get("failed"))

    @property
    def span(self) -> Span:
        """The time from its set-up to the end of any evaluation or checkpoint after it."""
        first, last = self.records(slice(1)), self.last_record()
        start = end = float(self.header["started"])
        if len(first):
            start = float(first["end"][0]) - sum(float(first[phase][0]) for phase in PHASES)
        if len(last):
            end = float(last["end"][0])
        if self.end_note:
            after = end + self.end_note["evaluation"] + self.end_note["checkpoint"]
            end = max(end, min(after, self.end_note["time"]))
        return Span(min(start, end), end)


def split_experiments(file: StepFile) -> list[ExperimentSteps]:
    """Splits a steps file into experiments. There is always at least one."""
    notes = ProbeNotes.for_steps_file(file.path)
    count = file.count
    starts = _experiment_starts(file, notes) if count else {}
    end_notes = [*starts.values(), next(iter(notes.of_kind("exit")), None)]
    befores = [0, *(note["step"] for note in starts.values())]
    parts = notes.split([note["time"] for note in starts.values()], befores) if starts else [notes]
    return [
        ExperimentSteps(
            path=file.path,
            header=file.header,
            offset=file.offset + first * file.record.itemsize,
            rows=stop - first,
            steps_before=before,
            notes=own,
            end_note=end_note,
        )
        for (first, stop), own, before, end_note in zip(
            pairwise([0, *starts, count]), parts, befores, end_notes, strict=True
        )
    ]


def _experiment_starts(file: StepFile, notes: ProbeNotes) -> dict[int, Note]:
    """Returns the notes that start an experiment, by the experiment's first row.

    The probe's automatic splits are dropped if a `rejoined` note withdraws them, or if there are
    too many or they are too short. Splits that the job marked itself always count.
    """
    undone = [(note["since"], note["step"]) for note in notes.of_kind("rejoined")]
    found = [
        note
        for note in notes.of_kind("experiment")
        if note.get("by_hand") or not any(since < note["step"] <= until for since, until in undone)
    ]
    if not found:
        return {}
    steps = file.mapped()["step"]
    edges = sorted({0, *(note["step"] for note in found), int(steps[-1])})
    lengths = [later - earlier for earlier, later in pairwise(edges)]
    if len(found) >= MAX_EXPERIMENTS or median_low(lengths or [0]) < MIN_STEPS:
        found = [note for note in found if note.get("by_hand")]
    rows = {bisect_right(steps, note["step"], key=int): note for note in found}
    return {row: rows[row] for row in sorted(rows) if 0 < row < len(steps)}
