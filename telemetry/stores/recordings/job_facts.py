"""Adds to a run what its probes noted: curves, checkpoints, collectives, data and the plan."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from telemetry.importers import names
from telemetry.models.given import Given
from telemetry.models.run import Checkpoint, CollectiveTraffic, Curve, Run, TrainingSet
from telemetry.stores.attempts import Attempt
from telemetry.stores.recordings.files import StepFile
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.notes import Note, Notes
from telemetry.stores.recordings.slices import Slice

HIDDEN_INPUT = (
    "How long each step waits for its input: here TensorFlow fetches it inside Keras's compiled "
    "step. To see it, run for a while with steps_per_execution=1 and a current Keras."
)


def with_notes(run: Run, attempt: Attempt[NodeFolder], damaged: list[Path]) -> Run:
    files = sorted((file for _, file in attempt.step_files), key=lambda file: file.rank)
    ranks = [f.notes if isinstance(f, Slice) else Notes.beside(f.path) for f in files]
    damaged += [notes.path for notes in ranks if notes.is_damaged]
    if not any(notes.entries for notes in ranks):
        return run
    first = ranks[0]
    told = next(filter(None, (notes.of("data") for notes in ranks)), [])
    data = {key: value for note in reversed(told) for key, value in note.items() if value}
    training_set = TrainingSet(_whole(data.get("samples")), _whole(data.get("bytes")))
    closings = [
        file.closing if isinstance(file, Slice) else next(iter(notes.of("exit")), None)
        for file, notes in zip(files, ranks, strict=True)
    ]
    return replace(
        run,
        windows=_with_last_evaluation(run.windows, files[0], [each for each in closings if each]),
        given=_given(run, first, data).overridden_by(run.given),
        curves=run.curves or tuple(_curves(first)),
        checkpoints=_checkpoints(ranks),
        collectives=_collectives(ranks),
        training_set=training_set if training_set.samples else None,
        warnings=(*run.warnings, *[HIDDEN_INPUT] * bool(first.of("hidden-input"))),
    )


def _whole(number: float | None) -> int | None:
    return int(number) if number else None


def _curves(notes: Notes) -> Iterator[Curve]:
    """Of two values at one step the first holds: the second may be a reloaded model's."""
    found: dict[tuple[str, bool], dict[int, float]] = defaultdict(dict)
    for note in notes.of("values"):
        for name, value in note["values"].items() if note["step"] > 0 else ():
            found[name, bool(note.get("is_evaluation"))].setdefault(note["step"], value)
    for (name, is_evaluation), points in found.items():
        if kind := names.curve_kind(name):
            steps, values = np.array(sorted(points.items()), float).T
            yield Curve(name, kind, is_evaluation or names.is_evaluation(name), steps, values)


def _checkpoints(ranks: list[Notes]) -> tuple[Checkpoint, ...]:
    """All that any rank wrote between two steps is one checkpoint."""
    files: dict[int, dict[str, int]] = defaultdict(dict)
    seconds: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for rank, notes in enumerate(ranks):
        for note in notes.of("saved"):
            files[note["step"]] |= {path: int(size) for path, size in note["files"].items()}
            if note.get("seconds") is not None:
                seconds[note["step"]][rank] += note["seconds"]
    longest = {step: max(each.values()) for step, each in seconds.items()}
    return tuple(
        Checkpoint(step, tuple(sorted(files[step].items())), longest.get(step))
        for step in sorted(files)
        if step > 0
    )


def _collectives(ranks: list[Notes]) -> tuple[CollectiveTraffic, ...]:
    """Each note holds the totals so far, so the lowest rank's newest tells all."""
    newest_first = (note for notes in ranks for note in reversed(notes.of("collectives")))
    if (note := next((note for note in newest_first if note["steps"] >= 1), None)) is None:
        return ()
    return tuple(
        CollectiveTraffic(
            kind=group["kind"],
            ranks=group["ranks"],
            size=group["size"],
            leaves_node=group.get("leaves_node"),
            carries=group["carries"],
            calls_per_step=group["calls"] / note["steps"],
            bytes_per_step=group["bytes"] / note["steps"],
        )
        for group in note["groups"]
    )


def _given(run: Run, notes: Notes, data: Note) -> Given:
    plans = [int(note["step"] + note["steps"]) for note in notes.of("plan")]
    given = Given(planned_steps=plans[-1] if plans else None)
    batches = (run.windows["batches"] / run.windows["steps"]).groupby(run.windows["rank"]).median()
    if data.get("batch_size") and (each := data.get("batches") or batches.max()) > 0:
        loading = (batches > 0).mean() if batches.any() else 1  # In a pipeline, not all ranks do.
        replicas = data.get("replicas") or max(round(run.world_size * loading), 1)
        given = replace(given, samples_per_step=float(data["batch_size"] * each * replicas))
    return replace(given, from_log=frozenset(given.stated))


def _with_last_evaluation(
    windows: pd.DataFrame, file: StepFile, closings: list[Note]
) -> pd.DataFrame:
    """One that no step follows is in no record. All ranks get it, as they would have waited."""
    seconds = max((note["evaluation"] for note in closings), default=0.0)
    is_last = windows["step"].isin(file.last_record()["step"]) if seconds else False
    return windows.assign(evaluation=windows["evaluation"] + seconds * is_last)
