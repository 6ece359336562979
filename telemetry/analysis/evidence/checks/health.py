"""Checks the series that tell of faults, in which a lone rise is the news and no stray."""

import numpy as np

from collectors.metrics import range_of
from telemetry.analysis.evidence.checks.faults import Traces
from telemetry.analysis.evidence.levels import is_counter
from telemetry.models.counters import Trace, out_of_order


def check_health(traces: Traces) -> Traces:
    """Drops blanks, and a count that stands above or below both of its neighbours."""
    checked = {}
    for series, (times, values) in traces.items():
        lowest, highest, _ = range_of(series)
        rows = np.flatnonzero((values >= lowest) & (values <= highest))
        if is_counter(series) and (np.diff(values[rows]) < 0).any():
            rows = rows[~out_of_order(values[rows])]
        if rows.size:
            checked[series] = Trace(times[rows], values[rows])
    return checked
