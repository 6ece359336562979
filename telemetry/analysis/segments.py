"""Finds the steps at which a run's bottleneck changes."""

import itertools

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.steps import StepTable
from telemetry.models.counters import Floats

MOST_BLOCKS = 200
MOST_STRETCHES = 12


def stretches(table: StepTable) -> list[slice]:
    """Rows in which one phase leads throughout. A rare event, such as a save, splits nothing."""
    parts = _parts(table)
    # Loader workers deliver in turn, so a block spans a round of them.
    size = max(thresholds.BLOCK_STEPS, table["workers"].max(), table.step_count / MOST_BLOCKS)
    _, starts = np.unique((np.cumsum(table.steps) - table.steps) // size, return_index=True)
    leaders = np.add.reduceat(parts, starts).argmax(axis=1)
    shortest = max(thresholds.FEWEST_BLOCKS, len(starts) // (3 * MOST_STRETCHES))
    runs = [
        list(blocks) for _, blocks in itertools.groupby(range(len(starts)), leaders.__getitem__)
    ]
    shares = np.add.reduceat(table.seconds, starts) / table.seconds.sum()
    lasting = [
        blocks
        for blocks in runs
        if len(blocks)
        >= (
            thresholds.FEWEST_BLOCKS if shares[blocks].sum() > thresholds.WORTH_FIXING else shortest
        )
    ]
    cuts = [0]
    for before, after in itertools.pairwise(lasting):
        old, new = leaders[before[0]], leaders[after[0]]
        if old != new:
            first, last = starts[before[-1]], starts[after[1]]
            lead = np.sign(parts[first:last, old] - parts[first:last, new])
            cuts.append(int(first + np.cumsum(lead).argmax()) + 1)
    if len(cuts) > MOST_STRETCHES:
        return [slice(None)]  # A regular alternation is the run's nature, and no change in it.
    return [slice(*pair) for pair in itertools.pairwise([*cuts, len(table)])]


def _parts(table: StepTable) -> Floats:
    """By window, the work, communication and I/O of the rank that waited least."""
    rows, last = np.arange(len(table)), table["communication"].argmin(axis=1)
    phases = (table.work, table["communication"], table["data"] + table["checkpoint"])
    return np.stack([phase[rows, last] for phase in phases], axis=1)
