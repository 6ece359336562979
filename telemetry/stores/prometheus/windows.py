"""Turns the ranks' counters into windows that begin and end at the same steps on every rank."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from collectors import run_metrics
from collectors.metrics import Metric
from collectors.probe.records import PHASES
from collectors.run_metrics import EARLY_STEPS, NODE, STEP_SUMS
from collectors.storage.step_formats import MAY_BE_UNKNOWN
from telemetry.models.counters import Floats, out_of_order
from telemetry.models.run import WINDOW_COLUMNS
from telemetry.models.windows import with_timed_steps
from telemetry.stores.prometheus.catalog import PROCESS_KEY, Key, ScrapedProcess, key_of
from telemetry.stores.prometheus.client import Client, Grid
from telemetry.stores.prometheus.promql import over_time

SUMS = [column for each in STEP_SUMS for column in each.columns.values()]
# Collectors of format 1 served no count of timed steps.
ALWAYS_SERVED = [column for column in SUMS if column not in (*MAY_BE_UNKNOWN, "timed_steps")]
CONSTANTS = {"gradient_bytes": run_metrics.GRADIENT_SIZE, "workers": run_metrics.LOADER_WORKERS}
# Nodes are scraped at different steps, so a window's ends are estimates. They matter less if it
# spans a few scrapes.
SCRAPES_PER_WINDOW = 3

Columns = dict[str, Floats]


def read_windows(
    client: Client, matcher: str, processes: Sequence[ScrapedProcess], grid: Grid
) -> tuple[pd.DataFrame, tuple[float, float] | None]:
    """Returns the windows, and the median and 95th percentile of single steps if known."""

    def queries(metrics: Sequence[Metric], function: str, seconds: float) -> dict[Metric, str]:
        return {
            m: over_time(function, m.name, seconds, (NODE, *m.labels), matcher) for m in metrics
        }

    # These never reset, as a restarted collector sums the spool anew. So the most is the newest.
    timed = [*(each.total for each in STEP_SUMS), run_metrics.LAST_STEP_TIME]
    once = [*(each.early for each in STEP_SUMS), *CONSTANTS.values(), run_metrics.STEP_PERCENTILE]
    answers = client.over(queries(timed, "max", grid.step), grid)
    answers |= client.at(queries(once, "last", grid.step * grid.points), grid.times[-1])

    scraped: defaultdict[Key, Columns] = defaultdict(dict)
    early: defaultdict[tuple[Key, str], Columns] = defaultdict(dict)
    for each in STEP_SUMS:
        for answer in answers[each.total] + answers[each.early]:
            key, after = key_of(answer, PROCESS_KEY), answer.labels.get("after")
            if column := each.columns.get(answer.labels.get(each.label or "", "")):
                (early[key, after] if after else scraped[key])[column] = answer.values
    for column, metric in (CONSTANTS | {"end": run_metrics.LAST_STEP_TIME}).items():
        for answer in answers[metric]:
            scraped[key_of(answer, PROCESS_KEY)][column] = answer.values

    sums_by_process = {
        process.key: seen
        for process in processes
        if (
            seen := _cumulative_sums(
                process, scraped[process.key], [early[process.key, n] for n in EARLY_STEPS]
            )
        )
    }
    edges = _window_edges([seen["step"] for seen in sums_by_process.values()])
    tables = [
        _windows_between(edges, sums_by_process[process.key], scraped[process.key], process.rank)
        for process in processes
        if process.key in sums_by_process
    ]
    windows = pd.DataFrame(
        np.concatenate(tables) if tables else None, columns=list(WINDOW_COLUMNS), dtype=float
    )
    percentiles = {
        (key_of(answer, PROCESS_KEY), answer.labels.get("percentile")): float(answer.values[0])
        for answer in answers[run_metrics.STEP_PERCENTILE]
    }
    furthest = max(processes, key=lambda process: process.steps).key
    median, p95 = (percentiles.get((furthest, percentile)) for percentile in ("50", "95"))
    return with_timed_steps(windows), (median, p95) if median and p95 else None


def _cumulative_sums(
    process: ScrapedProcess, scraped: Columns, early: Sequence[Columns]
) -> Columns:
    """Returns one rank's running totals at each step where they are known, from step 0 on.

    The result is empty if no step was scraped.
    """
    if "step" not in scraped:
        return {}
    parts = [dict.fromkeys(SUMS, np.zeros(1)), _without_stray_scrapes(scraped)]
    parts += [part for part in early if "step" in part]
    sums = {
        column: np.concatenate([part.get(column, part["step"] * np.nan) for part in parts])
        for column in (*SUMS, "end")
    }
    whole = np.isfinite(sum(sums[column] for column in ALWAYS_SERVED))
    _, first = np.unique(sums["step"][whole], return_index=True)
    sums = {column: values[whole][first] for column, values in sums.items()}
    if len(sums["step"]) < 2:
        return {}
    # Phases fill the time, so they date the steps that no scrape dated.
    elapsed = np.sum([sums[phase] for phase in PHASES], axis=0)
    dated = np.flatnonzero(np.isfinite(sums["end"]))
    origin = sums["end"][dated[0]] - elapsed[dated[0]] if dated.size else process.header["started"]
    sums["end"] = np.where(np.isfinite(sums["end"]), sums["end"], origin + elapsed)
    return sums


def _without_stray_scrapes(scraped: Columns) -> Columns:
    """Leaves out each scrape in which a total is out of order. The next one has all its steps.

    This cannot wait for validation: interpolating would spread the value over several windows.
    """
    is_stray = np.zeros(len(scraped["step"]), bool)
    for column in scraped.keys() & {*SUMS, "end"}:
        rows = np.flatnonzero(np.isfinite(scraped[column]))
        is_stray[rows] |= out_of_order(np.append(0.0, scraped[column][rows]))[1:]
    return scraped | {"step": np.where(is_stray, np.nan, scraped["step"])}


def _window_edges(steps_seen: Sequence[Floats]) -> Floats:
    """Chooses the steps at which windows end, from the steps at which each rank was scraped."""
    if not steps_seen:
        return np.zeros(1)
    longest = max(steps_seen, key=lambda steps: (steps[-1], len(steps)))
    ends = np.array([steps[-1] for steps in steps_seen])
    # A node that fell silent ends the windows that all ranks have, so its last step is an edge.
    exact = [*EARLY_STEPS.values(), ends.min(), np.quantile(ends, 0.5, method="lower"), ends.max()]
    # Up to a rank's first scrape, its start-up cannot be told from its steps: one window holds it.
    first = max(steps[1] for steps in steps_seen)
    first = first if first <= ends.max() / 2 else longest[1]
    edges = np.unique([first, *exact, *longest[::SCRAPES_PER_WINDOW]])
    return np.concatenate([[0.0], edges[(edges >= first) & (edges <= ends.max())]])


def _windows_between(
    edges: Floats, sums: Columns, scraped: Mapping[str, Floats], rank: int
) -> Floats:
    """Interpolates one rank's totals at the edges, and returns its rows of `Run.windows`."""
    edges = edges[edges <= sums["step"][-1]]
    at_edges = {column: np.interp(edges, sums["step"], values) for column, values in sums.items()}
    columns = (
        {column: np.maximum(np.diff(at_edges[column]), 0.0) for column in SUMS}
        | {name: scraped.get(name, np.zeros(1))[0] for name in CONSTANTS}
        | {"rank": rank, "step": edges[1:], "steps": np.diff(edges), "end": at_edges["end"][1:]}
    )
    table = np.empty((len(edges) - 1, len(WINDOW_COLUMNS)))
    for place, name in enumerate(WINDOW_COLUMNS):
        table[:, place] = columns.get(name, np.nan)
    return table
