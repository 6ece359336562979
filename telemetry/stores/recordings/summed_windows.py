"""Sums one rank's steps into windows, from the recorder's sums where it has them."""

from pathlib import Path

import numpy as np

from collectors.run_metrics import FLOOR_STEPS, FLOORS, JITTER
from collectors.storage.step_formats import COLUMNS, NOT_SUMMED
from collectors.storage.step_sums import BLOCK_STEPS, SUM_COLUMNS
from telemetry.models.counters import Floats
from telemetry.stores.recordings.step_files import Records, StepFile, columns_of
from telemetry.stores.recordings.sum_files import read_sums

# A table here has a row for each of `COLUMNS` and `FLOORS`, and a column for each stretch of steps.
STEP, END, FLOOR_FROM = map(SUM_COLUMNS.index, ("step", "end", "floor_from"))
LAST_VALUES = np.array([COLUMNS.index(name) for name in NOT_SUMMED])[:, None]


def sum_into_windows(file: StepFile, rows: slice, edges: Floats, damaged: list[Path]) -> Floats:
    """Returns the columns of `Run.windows` for some records, with windows that end at `edges`.

    A window that lacks its last step is dropped.
    """
    table = _table_from_sums(file, rows, edges, damaged)
    if table is None:
        table = _table_of(file.records(rows, damaged))
    table = table[:, : np.searchsorted(table[STEP], edges[-1], side="right")]
    if table.size:
        windows = np.searchsorted(edges, table[STEP])
        lasts = np.append(np.flatnonzero(windows[1:] != windows[:-1]), len(windows) - 1)
        last_values = table[LAST_VALUES, lasts]
        table = np.add.reduceat(table, np.append(0, lasts[:-1] + 1), axis=1)
        table[LAST_VALUES[:, 0]] = last_values
        table = table[:, edges[windows[lasts]] == table[STEP]]
    return np.vstack([np.full(table.shape[1], float(file.rank)), table])


def _table_from_sums(
    file: StepFile, rows: slice, edges: Floats, damaged: list[Path]
) -> Floats | None:
    """Returns a table with blocks in place of the steps that they sum, or None if none can serve.

    The steps before and after those blocks come from the steps file.
    """
    if not (np.diff(edges) >= BLOCK_STEPS).any():
        return None
    first, stop, _ = rows.indices(file.count)
    sums = read_sums(file.path)
    # Where there are sums, each step has a record, so a step's number is also its row's end.
    ends, floor_from = (sums[:, column] - file.steps_before for column in (STEP, FLOOR_FROM))
    is_in_one_window = np.searchsorted(edges, ends) == np.searchsorted(
        edges, ends - BLOCK_STEPS, "right"
    )
    # A block's floors must not look back on steps before the first that is read.
    looks_back_to = np.append(-file.steps_before, floor_from[:-1])
    usable = np.flatnonzero(is_in_one_window & (looks_back_to >= first) & (ends <= stop))
    if not len(usable):
        return None
    usable = usable[usable - usable[0] == np.arange(len(usable))]  # Up to the first that is not.
    low, high = usable[0], usable[-1]
    start, end = int(ends[low]) - BLOCK_STEPS, int(ends[high])
    before = file.records(slice(first, start), damaged)
    after = file.records(slice(max(int(floor_from[high]), start), stop), damaged)
    if after["end"][after["step"] == end].tolist() != [sums[high, END]]:
        return None  # They are the sums of another file.
    single = _table_of(np.concatenate([before, after]))
    blocks = sums[low : high + 1, :FLOOR_FROM].T.copy()
    blocks[STEP] = ends[low : high + 1]
    later = single[:, len(before) :]
    return np.hstack([single[:, : len(before)], blocks, later[:, later[STEP] > end]])


def _table_of(records: Records) -> Floats:
    each = columns_of(records)
    work = each["compute"] + each["optimizer"] + each["other"]
    exchanged = np.where(each["payload_bytes"] > 0, each["payload_bytes"], each["collectives"])
    phases = (
        (each["communication"], exchanged),
        (each["data"], each["steps"]),
        (work, each["steps"]),
    )
    floors = (_rolling_floor(*phase) for _, phase in zip(FLOORS, phases, strict=True))
    return np.array([*each.values(), *floors])


def _rolling_floor(seconds: Floats, weights: Floats) -> Floats:
    """Returns each record's seconds at the rolling minimum rate, as a collector computes it.

    A record that is within `JITTER` of that minimum keeps its own seconds.
    """
    counted = weights > 0
    own = seconds[counted] / weights[counted]
    least, floor = own.copy(), np.zeros_like(seconds)
    for back in range(1, FLOOR_STEPS):
        np.minimum(least[back:], own[:-back], out=least[back:])
    floor[counted] = np.where(own <= JITTER * least, own, least) * weights[counted]
    return floor
