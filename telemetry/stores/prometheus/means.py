"""Asks for gauges' means in such a way that an impossible sample cannot hide in one."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from telemetry.stores.prometheus.client import Client, Grid, ResultSeries

Name = TypeVar("Name")


def query_over_time(
    client: Client,
    grid: Grid,
    functions: Mapping[Name, str],
    query: Callable[[str, Name], str],
    highest: Mapping[Name, float],
) -> dict[Name, list[ResultSeries]]:
    """Runs `query(function, name)` for each name, with its function such as "avg" or "last".

    A utilization of 250% among ten of 20% would give a believable mean. So a point that holds a
    sample above the name's `highest` is given that sample, and validation then drops the point.
    """
    queries = {(name, False): query(function, name) for name, function in functions.items()}
    queries |= {(name, True): f"({query('max', name)}) > {most}" for name, most in highest.items()}
    answers = client.over(queries, grid)
    return {
        name: _with_peaks(answers[name, False], answers.get((name, True), ())) for name in functions
    }


def _with_peaks(means: list[ResultSeries], peaks: Iterable[ResultSeries]) -> list[ResultSeries]:
    by_labels = {frozenset(peak.labels.items()): peak.values for peak in peaks}
    return [
        ResultSeries(labels, np.fmax(values, by_labels.get(frozenset(labels.items()), values)))
        for labels, values in means
    ]
