"""Adds the probes' notes to a run: curves, checkpoints, collectives, data set and plan."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from collectors.probe.traffic import ACTIVATIONS
from telemetry.importers import names
from telemetry.models.given import Given
from telemetry.models.run import Checkpoint, CollectiveTraffic, Curve, Run, TrainingSet
from telemetry.stores.attempts import Attempt
from telemetry.stores.recordings.experiment_steps import ExperimentSteps
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.notes import Note, ProbeNotes
from telemetry.stores.recordings.step_files import StepFile
from telemetry.stores.recordings.timing_notes import read_overheads, read_setup, read_waits

HIDDEN_INPUT = (
    "How long each step waits for its input: here TensorFlow fetches it inside Keras's compiled "
    "step. To see it, run for a while with steps_per_execution=1 and a current Keras."
)


def with_notes(run: Run, attempt: Attempt[NodeFolder], damaged: list[Path]) -> Run:
    files = sorted((file for _, file in attempt.step_files), key=lambda file: file.rank)
    ranks = [
        f.notes if isinstance(f, ExperimentSteps) else ProbeNotes.for_steps_file(f.path)
        for f in files
    ]
    damaged += [notes.path for notes in ranks if notes.is_damaged]
    if not any(notes.entries for notes in ranks):
        return run
    first = ranks[0]
    data_notes = next(filter(None, (notes.of_kind("data") for notes in ranks)), [])
    data = {key: value for note in reversed(data_notes) for key, value in note.items() if value}
    training_set = TrainingSet(_int_or_none(data.get("samples")), _int_or_none(data.get("bytes")))
    end_notes = [
        file.end_note
        if isinstance(file, ExperimentSteps)
        else next(iter(notes.of_kind("exit")), None)
        for file, notes in zip(files, ranks, strict=True)
    ]
    setup, collectives = next(reversed(first.of_kind("setup")), {}), _collectives(ranks)
    by_rank = {file.rank: notes for file, notes in zip(files, ranks, strict=True)}
    given = _with_tokens(_given(run, first, data), setup, run.world_size, collectives)
    return replace(
        run,
        setup=read_setup(setup),
        overheads=read_overheads(by_rank, run.folder),
        collective_waits=read_waits(ranks, run.folder),
        windows=_with_last_evaluation(run.windows, files[0], [each for each in end_notes if each]),
        given=given.overridden_by(run.given),
        curves=run.curves or tuple(_curves(first)),
        checkpoints=_checkpoints(ranks),
        collectives=collectives,
        training_set=training_set if training_set.samples else None,
        warnings=(*run.warnings, *[HIDDEN_INPUT] * bool(first.of_kind("hidden-input"))),
    )


def _int_or_none(number: float | None) -> int | None:
    return int(number) if number else None


def _curves(notes: ProbeNotes) -> Iterator[Curve]:
    """Builds curves from the reported values.

    Of two values at one step the first is kept, as the second may be from a reloaded model.
    """
    found: dict[tuple[str, bool], dict[int, float]] = defaultdict(dict)
    for note in notes.of_kind("values"):
        values = note["values"] | dict.fromkeys(note.get("not_finite") or (), np.nan)
        for name, value in values.items() if note["step"] > 0 else ():
            found[name, bool(note.get("is_evaluation"))].setdefault(note["step"], value)
    for (name, is_evaluation), points in found.items():
        if kind := names.curve_kind(name):
            steps, values = np.array(sorted(points.items()), float).T
            is_finite = np.isfinite(values)
            after_finite = steps[steps > steps[is_finite].max(initial=0)]
            yield Curve(
                name,
                kind,
                is_evaluation or names.is_evaluation(name),
                steps[is_finite],
                values[is_finite],
                int(after_finite[0]) if len(after_finite) else None,
            )


def _checkpoints(ranks: list[ProbeNotes]) -> tuple[Checkpoint, ...]:
    """Groups the files that any rank saved between the same two steps into one checkpoint."""
    files: dict[int, dict[str, int]] = defaultdict(dict)
    seconds: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for rank, notes in enumerate(ranks):
        for note in notes.of_kind("saved"):
            files[note["step"]] |= {path: int(size) for path, size in note["files"].items()}
            if note.get("seconds") is not None:
                seconds[note["step"]][rank] += note["seconds"]
    longest = {step: max(each.values()) for step, each in seconds.items()}
    return tuple(
        Checkpoint(step, tuple(sorted(files[step].items())), longest.get(step))
        for step in sorted(files)
        if step > 0
    )


def _collectives(ranks: list[ProbeNotes]) -> tuple[CollectiveTraffic, ...]:
    """Returns per-step traffic from the lowest rank's newest note, which holds running totals."""
    newest_first = (note for notes in ranks for note in reversed(notes.of_kind("collectives")))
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
            bits=group.get("bits"),
        )
        for group in note["groups"]
    )


def _given(run: Run, notes: ProbeNotes, data: Note) -> Given:
    """Works out the planned steps and the samples in a step from the notes."""
    plans = [int(note["step"] + note["steps"]) for note in notes.of_kind("plan")]
    given = Given(planned_steps=plans[-1] if plans else None)
    batches = (run.windows["batches"] / run.windows["steps"]).groupby(run.windows["rank"]).median()
    if data.get("batch_size") and (each := data.get("batches") or batches.max()) > 0:
        loading = (batches > 0).mean() if batches.any() else 1  # In a pipeline, not all ranks do.
        replicas = data.get("replicas") or max(round(run.world_size * loading), 1)
        given = replace(given, samples_per_step=float(data["batch_size"] * each * replicas))
    return replace(given, from_log=frozenset(given.stated))


def _with_tokens(
    given: Given, setup: Note, ranks: int, collectives: tuple[CollectiveTraffic, ...]
) -> Given:
    """Adds the tokens in a step, unless ranks exchange activations and so may share a batch."""
    if not setup.get("tokens") or any(each.carries == ACTIVATIONS for each in collectives):
        return given
    tokens = float(setup["tokens"] * max(ranks, 1))
    return replace(given, tokens_per_step=tokens, from_log=given.from_log | {"tokens_per_step"})


def _with_last_evaluation(
    windows: pd.DataFrame, file: StepFile, end_notes: list[Note]
) -> pd.DataFrame:
    """Adds the evaluation after the final step, which is in no record, to the last window.

    Every rank gets it, because the others would have waited for the rank that evaluated.
    """
    seconds = max((note["evaluation"] for note in end_notes), default=0.0)
    is_last = windows["step"].isin(file.last_record()["step"]) if seconds else False
    return windows.assign(evaluation=windows["evaluation"] + seconds * is_last)
