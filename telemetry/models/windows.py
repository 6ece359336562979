"""The columns of `Run.windows`, and how windows are joined into longer ones."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from collectors.run_metrics import FLOORS
from collectors.storage import step_formats
from collectors.storage.step_formats import COLUMNS, MAY_BE_UNKNOWN
from telemetry.models.counters import Floats

WINDOW_COLUMNS = ("rank", *COLUMNS, *FLOORS)
NOT_SUMMED = ("rank", *step_formats.NOT_SUMMED)


def with_timed_steps(windows: pd.DataFrame) -> pd.DataFrame:
    """Fills in `timed_steps` where it is unknown, as in format 1, which timed every step."""
    return windows.assign(timed_steps=windows["timed_steps"].fillna(windows["steps"]))


def without_probe(known: pd.DataFrame) -> pd.DataFrame:
    """Completes the columns of windows that came from a log, or were inferred from traffic."""
    windows = known.reindex(columns=list(WINDOW_COLUMNS), fill_value=0.0)
    unknown = dict.fromkeys((*MAY_BE_UNKNOWN, *FLOORS), np.nan)
    return windows.assign(timed_steps=windows["steps"], **unknown)


def merged(columns: Mapping[str, Floats], starts: NDArray[np.intp]) -> dict[str, Floats]:
    """Joins rows into one window for each of `starts`, which must include 0."""
    lasts = np.append(starts[1:], len(columns["step"])) - 1
    return {
        name: values[lasts] if name in NOT_SUMMED else np.add.reduceat(values, starts)
        for name, values in columns.items()
    }


def aligned(windows: pd.DataFrame) -> dict[str, Floats]:
    """For each column, an array with a row per stretch of steps and a column per rank.

    Ranks may cut their windows at different steps, so each rank's are merged up to the next edge
    that all share. A stretch that some rank did not record in full is left out.
    """
    columns = {name: windows[name].to_numpy(float) for name in windows.columns}
    if windows.empty:
        return {name: values.reshape(0, 1) for name, values in columns.items()}
    ranks = len(pd.unique(columns["rank"]))
    if _are_in_line(columns, ranks):
        order = np.argsort(columns["rank"][:: len(windows) // ranks])
        return {name: values.reshape(ranks, -1)[order].T for name, values in columns.items()}
    order = np.lexsort((columns["step"], columns["rank"]))
    rank, step, steps = (columns[name][order] for name in ("rank", "step", "steps"))
    starts, kept = _shared_stretches(rank, step, steps, ranks)
    if len(starts) < len(order):
        columns = merged({name: values[order] for name, values in columns.items()}, starts)
        order = np.arange(len(starts))
    rows = order[kept].reshape(ranks, -1).T.copy()
    return {name: values[rows] for name, values in columns.items()}


def _are_in_line(columns: Mapping[str, Floats], ranks: int) -> bool:
    """Whether every rank has the same windows, in one block of rows and in order."""
    if len(columns["rank"]) % ranks:
        return False
    rank, step, steps = (columns[name].reshape(ranks, -1) for name in ("rank", "step", "steps"))
    is_alike = (step == step[0]).all() and (steps == steps[0]).all()
    return bool(is_alike and (rank == rank[:, :1]).all() and (np.diff(step[0]) > 0).all())


def _shared_stretches(
    rank: Floats, step: Floats, steps: Floats, ranks: int
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Splits rows, sorted by rank and step, at the edges that all ranks have.

    Gives the first row of each part, and whether every rank has all of that part's steps.
    """
    began = step - steps
    is_new_rank = np.diff(rank, prepend=-1) != 0
    # A window that follows a gap begins at an edge that no window of its rank ends at.
    follows_gap = is_new_rank | (began > np.roll(step, 1))
    edges, counts = np.unique(np.concatenate([step, began[follows_gap]]), return_counts=True)
    edges = edges[counts >= ranks]
    stretch = np.searchsorted(edges, step)
    starts = np.flatnonzero(is_new_rank | (np.diff(stretch, prepend=-1) != 0))
    lengths = np.diff(edges, prepend=-np.inf, append=np.inf)
    stretch = stretch[starts]
    is_whole = np.add.reduceat(steps, starts) == lengths[stretch]
    return starts, np.bincount(stretch, is_whole)[stretch] == ranks
