"""A run's steps and counters as DataFrames. Their columns are public: see docs/python.md."""

from typing import Any

import numpy as np
import pandas as pd

from collectors.metrics import METRICS, Series
from collectors.probe.records import PHASES
from telemetry.analysis.evidence.validation import validate
from telemetry.models.counters import Floats, Trace
from telemetry.models.run import Run

PHASE_COLUMNS = tuple(f"{phase}_seconds" for phase in PHASES)


def steps_table(run: Run) -> pd.DataFrame:
    """Returns a row for each rank and window, with the times of its mean step."""
    windows = validate(run).run.windows.sort_values(["step", "rank"], ignore_index=True)
    steps, nodes = windows["steps"], {rank.rank: rank.node for rank in run.ranks}
    if_timed = 1.0 if run.has_phases else np.nan
    columns = {
        "step": windows["step"].astype("int64"),
        "rank": windows["rank"].astype("int64"),
        "node": windows["rank"].map(nodes).astype("category"),
        "time": _as_times(windows["end"].to_numpy()),
        "steps": steps.astype("int64"),
        "seconds": windows[list(PHASES)].sum(axis=1) / steps,
        **{f"{phase}_seconds": windows[phase] / steps * if_timed for phase in PHASES},
        "batches": windows["batches"] / steps * if_timed,
        "sent_bytes": windows["sent_bytes"] / steps,
    }
    return pd.DataFrame(columns)


def counters_table(run: Run) -> pd.DataFrame:
    """Returns a row for each sample of each series."""
    found = [
        (node.name, series, trace)
        for node in validate(run).run.nodes
        for series, trace in sorted(node.counters.traces.items(), key=lambda item: item[0])
    ]
    lengths = [len(trace.times) for *_, trace in found]

    def repeated(texts: list[str]) -> "pd.Series[Any]":
        return pd.Series(texts, dtype="category").repeat(lengths).reset_index(drop=True)

    def joined(arrays: list[Floats]) -> Floats:
        return np.concatenate([np.zeros(0), *arrays])

    columns = {
        "time": _as_times(joined([trace.times for *_, trace in found])),
        "node": repeated([node for node, *_ in found]),
        "metric": repeated([series.name for _, series, _ in found]),
        "labels": repeated([",".join(map("=".join, series.labels)) for _, series, _ in found]),
        "value": joined([trace.values for *_, trace in found]),
        "per_second": joined([_rates(series, trace) for _, series, trace in found]),
    }
    return pd.DataFrame(columns)


def _rates(series: Series, trace: Trace) -> Floats:
    """Returns a counter's rise per second since each sample's predecessor. NaN for a gauge."""
    rates = np.full(len(trace.times), np.nan)
    if series.name in METRICS and METRICS[series.name].is_counter:
        pauses = np.diff(trace.times)
        np.divide(np.diff(trace.cumulative()), pauses, out=rates[1:], where=pauses > 0)
    return rates


def _as_times(unix_seconds: Floats) -> pd.DatetimeIndex:
    return pd.to_datetime(np.round(unix_seconds * 1e6).astype("int64"), unit="us", utc=True)
