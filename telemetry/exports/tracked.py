"""What every experiment tracker is given: curves by step, final figures, and the verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from collectors import metrics
from collectors.metrics import DIRECTIONS, LOOPBACK
from telemetry.analysis import diagnose
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import Node, Run
from telemetry.tables import PHASE_COLUMNS, steps_table
from telemetry.text import report

PREFIX = "telemetry/"  # So that nothing collides with a job's own curves.
MOST_POINTS = 1000


class Point(NamedTuple):
    step: int
    time: float
    values: dict[str, float]


@dataclass(frozen=True)
class Tracked:
    run_id: str
    points: list[Point]
    figures: dict[str, float]
    labels: dict[str, str]
    text: str

    @classmethod
    def of(cls, run: Run) -> "Tracked":
        found = diagnose(run)
        labels = {
            "run_id": found.run_id,
            "verdict": found.verdict,
            "cause": found.cause,
            "confidence": found.confidence,
            "top_tip": next(iter(found.advice), None),
        }
        return cls(
            run.run_id,
            list(_points(run)),
            {PREFIX + name: value for name, value in _figures(found).items() if value is not None},
            {PREFIX + name: str(text) for name, text in labels.items() if text},
            report.render(found, given=run.given),
        )


def _figures(found: Diagnosis) -> dict[str, float | None]:
    clock = found.wall_clock
    shares = vars(found.shares) if found.shares.unexplained < 1 else {}
    return {
        "mean_step_seconds": found.step_seconds.mean,
        **{f"{name}_share": share for name, share in shares.items()},
        **vars(found.throughput),
        "goodput": clock.goodput if clock and "goodput" not in clock.unmeasured else None,
    }


def _points(run: Run) -> Iterator[Point]:
    """Yields means over the ranks, and over several steps in a long run."""
    table = steps_table(run)
    if table.empty:
        return
    first, last = (table["step"] - table["steps"]).min(), table["step"].max()
    steps_in_point = max(-(-(last - first) // MOST_POINTS), 1)
    groups = (table["step"] - first - 1) // steps_in_point
    times = table[["seconds", *PHASE_COLUMNS]].rename(columns={"seconds": "step_seconds"})
    sums = times.mul(table["steps"], axis=0).groupby(groups).sum(min_count=1)
    means = sums.div(table["steps"].groupby(groups).sum(), axis=0)
    ends = (table["time"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().groupby(groups).max()
    edges = np.append(np.nan, ends.to_numpy())
    by_node = [pd.DataFrame(_of_node(run, node, edges), index=means.index) for node in run.nodes]
    means = means.join(pd.concat(by_node).groupby(level=0).mean()).add_prefix(PREFIX)
    rows = zip(table["step"].groupby(groups).max(), ends, means.to_dict("records"), strict=True)
    for step, time, values in rows:
        yield Point(step, time, {str(k): v for k, v in values.items() if np.isfinite(v)})


def _of_node(run: Run, node: Node, edges: Floats) -> dict[str, Floats]:
    counters, found = node.counters, {}
    seconds = np.where(np.diff(edges) > 0, np.diff(edges), np.nan)
    links = [name for name in counters.labels(metrics.LINK_BYTES, "link") if name != LOOPBACK]
    for direction in DIRECTIONS:
        moved = [
            counters.increases(metrics.LINK_BYTES, edges, link=n, direction=direction)
            for n in links
        ]
        if known := [each for each in moved if each is not None]:
            found[f"{direction}_bytes_per_second"] = np.sum(known, axis=0) / seconds
    own = {rank.gpu for rank in run.ranks if rank.gpu and rank.node == node.name}
    on_cpus = run.ranks and all(rank.device == "cpu" for rank in run.ranks)
    gpus = () if on_cpus else own or counters.labels(metrics.GPU_UTILIZATION, "gpu")
    traces = [trace for gpu in gpus for trace in counters.select(metrics.GPU_UTILIZATION, gpu=gpu)]
    if traces:
        found["gpu_utilization"] = np.mean([_means_between(*each, edges) for each in traces], 0)
    return found


def _means_between(times: Floats, values: Floats, edges: Floats) -> Floats:
    """Returns a gauge's mean between neighbouring times. NaN outside its samples."""
    area = np.append(0.0, np.cumsum(values[1:] * np.diff(times)))
    seconds = np.where(np.diff(edges) > 0, np.diff(edges), np.nan)
    return np.asarray(np.diff(np.interp(edges, times, area, left=np.nan, right=np.nan)) / seconds)
