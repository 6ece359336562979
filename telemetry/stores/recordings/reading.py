"""Reads one attempt of a recording: whole, or reduced to a size that the analysis can take."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from collectors.metrics import CLOCK_SHIFT
from collectors.probe.records import PHASES
from collectors.run_metrics import EARLY_STEPS, FLOORS
from collectors.storage.recording import COUNTER_FILES
from collectors.storage.step_sums import BLOCK_STEPS
from telemetry.models.counters import Counters, Floats, Span, Trace
from telemetry.models.run import WINDOW_COLUMNS, Node, Run
from telemetry.stores.attempts import Attempt
from telemetry.stores.logs import quantiles
from telemetry.stores.recordings.counter_files import read_counters
from telemetry.stores.recordings.downsampling import downsample
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.recordings.step_files import Records, StepFile
from telemetry.stores.recordings.summed_windows import sum_into_windows
from telemetry.stores.recordings.sweeps import ExperimentAttempt
from telemetry.text.units import duration

MAX_WINDOWS = 150_000  # Of all ranks together.
MAX_ROWS = 20_000  # Of all nodes' counters together.
MIN_EACH, MAX_ROWS_EACH = 100, 5_000
MAX_CLOCK_SHIFT_SHARE = 0.02  # Of the run's length. Rates are off by as much.


def read_whole(run_id: str, attempt: Attempt[NodeFolder], damaged: list[Path]) -> Run:
    """Reads every step and sample of an attempt."""
    frames = [file.windows(damaged=damaged) for _, file in attempt.step_files]
    windows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def counters(paths: list[Path], span: Span) -> Counters:
        if isinstance(attempt, ExperimentAttempt):  # The files hold the whole sweep's.
            return read_counters(paths, damaged, partial(downsample, span=span, rows=MAX_ROWS))
        return read_counters(paths, damaged)

    return _build_run(run_id, attempt, windows, counters)


def read_reduced(
    run_id: str, attempt: Attempt[NodeFolder], damaged: list[Path], part: Span | None = None
) -> Run:
    """Reads a large attempt: steps are summed into windows, and counters are downsampled."""
    files = sorted((file for _, file in attempt.step_files), key=lambda file: file.rank)
    lowest = (
        files[0].records(_rows_within(files[0], "end", part)) if files else np.zeros(0, np.void)
    )
    windows = pd.DataFrame()
    if len(lowest):
        steps = (float(lowest["step"][0]), float(lowest["step"][-1])) if part else None
        edges = _window_edges(files, lowest, steps)
        tables = [
            sum_into_windows(file, _rows_within(file, "step", steps), edges, damaged)
            for file in files
        ]
        windows = pd.DataFrame(np.hstack(tables).T, columns=list(WINDOW_COLUMNS))
        if len(edges) == len(lowest):
            windows[list(FLOORS)] = np.nan
    rows = min(max(MAX_ROWS // len(attempt.node_names), MIN_EACH), MAX_ROWS_EACH)

    def counters(paths: list[Path], span: Span) -> Counters:
        return read_counters(paths, damaged, partial(downsample, span=span, rows=rows))

    run = _build_run(run_id, attempt, windows, counters, part)
    if len(lowest) < 2 or windows["steps"].max() == 1:
        return run
    later = lowest[lowest["step"] > lowest["steps"]]
    seconds = np.sum([later[phase] for phase in PHASES if phase != "evaluation"], 0, float)
    seconds /= later["steps"]
    median, p95 = quantiles(seconds, later["steps"].astype(float), 0.5, 0.95)
    return replace(
        run, step_percentiles=(median, p95), single_steps=Trace(later["end"].copy(), seconds)
    )


def _build_run(
    run_id: str,
    attempt: Attempt[NodeFolder],
    windows: pd.DataFrame,
    counters: Callable[[list[Path], Span], Counters],
    part: Span | None = None,
) -> Run:
    windows, warnings = windows.reindex(columns=list(WINDOW_COLUMNS)), list[str]()
    by_rank = windows.groupby("rank")["end"]
    extremes = pd.concat([by_rank.min(), by_rank.max()]).reset_index()  # Quicker to search.

    def nodes() -> Iterator[Node]:
        for name in attempt.node_names:
            folders = (folder.path for folder in attempt.folders if folder.node == name)
            paths = [path for folder in folders for path in folder.glob(COUNTER_FILES)]
            span = wanted = attempt.span_on(name, extremes)
            if part:  # Its own steps say when that was by this node's clock.
                ends = attempt.step_ends(name, extremes).to_numpy()
                wanted = Span(ends.min(initial=part.start), ends.max(initial=part.end))
            own = counters(paths, wanted)
            shift = max((float(np.ptp(each.values)) for each in own.select(CLOCK_SHIFT)), default=0)
            if shift > MAX_CLOCK_SHIFT_SHARE * span.seconds:
                own = Counters({})
                warnings.append(
                    f"The clock of {name} jumped by {duration(shift)} during the run, so its "
                    "counters are not used and the run's length may be wrong."
                )
            yield Node(name, span, own)

    run = Run(run_id, tuple(nodes()), attempt.ranks(), attempt.world_size, windows)
    return replace(run, is_finished=attempt.is_finished, warnings=tuple(warnings))


def _rows_within(file: StepFile, field: str, limits: tuple[float, float] | None) -> slice:
    """Finds by bisection the records in which an increasing field lies within the limits."""
    if limits is None or not file.count:
        return slice(None)
    if field == "step" and _has_record_for_each_step(file):
        return slice(max(int(limits[0]) - 1, 0), int(limits[1]))
    values = file.mapped()[field]
    return slice(bisect_left(values, limits[0]), bisect_left(values, limits[1] + 1e-3))


def _has_record_for_each_step(file: StepFile) -> bool:
    return list(file.last_record()["step"]) == [file.count]


def _window_edges(
    files: list[StepFile], lowest: Records, limits: tuple[float, float] | None
) -> Floats:
    """Chooses the steps at which windows end, the same for every rank.

    They are evenly spaced, with extra edges after start-up, after warm-up and at the last step that
    all ranks took. Long windows hold whole blocks of a sums file, whether or not there is one.
    """
    most = max(MAX_WINDOWS // len(files), MIN_EACH)
    lasts = [float(step) for file in files for step in file.last_record()["step"]]
    steps = lowest["step"].astype(float)
    last = steps[-1]
    lower, upper = [min(lasts, default=last)], [float(step) for step in EARLY_STEPS.values()]
    if is_regular := all(_has_record_for_each_step(f) for f in files if len(f.last_record())):
        upper = [step for step in upper if step >= steps[0]]
    else:
        steps, gaps = _shared_edges(steps, files, limits)
        lower, upper = [*lower, *gaps[:most, 0]], [*upper, *gaps[:most, 1], 0.0]
    size = max(-(-len(steps) // most), 1)
    spaced = steps[size - 1 :: size]
    if is_regular and size > BLOCK_STEPS / 2:
        size += -size % BLOCK_STEPS
        spaced = steps[(steps + files[0].steps_before) % size == 0]
    places = np.append(np.searchsorted(steps, lower, "right") - 1, np.searchsorted(steps, upper))
    wanted = steps[places[(places >= 0) & (places < len(steps))]]
    return np.unique([*spaced, *wanted, last])


def _shared_edges(
    steps: Floats, files: list[StepFile], limits: tuple[float, float] | None
) -> tuple[Floats, Floats]:
    """Returns the steps that split no rank's record, and the two ends of each gap in records."""
    gaps = [np.zeros((0, 2))]
    for file in files:
        records = file.records(_rows_within(file, "step", limits))
        ends = records["step"].astype(float)
        starts = ends - records["steps"]
        gaps.append(np.column_stack([ends[:-1], starts[1:]])[starts[1:] > ends[:-1]])
        steps = steps[np.append(starts, np.inf)[np.searchsorted(ends, steps, "right")] >= steps]
    return steps, np.unique(np.concatenate(gaps), axis=0)
