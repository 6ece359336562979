"""Lines the ranks up step by step, and sets start-up and warm-up aside."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from collectors.probe.records import PHASES
from telemetry.analysis import thresholds
from telemetry.models.counters import Floats, Span
from telemetry.models.diagnosis import StepSeconds
from telemetry.models.run import Rank, Run
from telemetry.models.windows import aligned


@dataclass(frozen=True)
class StepTable:
    """For each column of `Run.windows`, an array with a row per window and a column per rank.

    Ranks are joined by step and never by clock. Only steps that every rank recorded are kept.
    """

    ranks: tuple[Rank, ...]
    columns: dict[str, Floats]

    @classmethod
    def of(cls, run: Run) -> "StepTable":
        counts = run.windows.groupby("rank")["steps"].sum()
        kept = set(counts.index[counts >= thresholds.RANK_COVERAGE * counts.max()])
        windows = run.windows
        if len(kept) < len(counts):
            windows = windows[windows["rank"].isin(kept)]
        return cls(
            tuple(sorted((r for r in run.ranks if r.rank in kept), key=lambda rank: rank.rank)),
            aligned(windows),
        )

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["steps"])

    def rows(self, rows: slice) -> "StepTable":
        return StepTable(self.ranks, {name: array[rows] for name, array in self.columns.items()})

    def steady(self) -> "StepTable":
        """Without start-up and warm-up."""
        return self.rows(slice(first_steady_row(self), None))

    @property
    def work(self) -> Floats:
        """Seconds in compute, in the optimizer and between the timed phases."""
        return self["compute"] + self["optimizer"] + self["other"]

    @cached_property
    def steps(self) -> Floats:
        """In each window."""
        return np.asarray(self["steps"].max(axis=1))

    @cached_property
    def step_count(self) -> int:
        return int(self.steps.sum())

    @cached_property
    def durations(self) -> Floats:
        return np.asarray(sum(self[phase] for phase in PHASES))

    @cached_property
    def seconds(self) -> Floats:
        """Of each window. When one rank evaluates, the others wait as long, so all lose it."""
        seconds = self.durations.mean(axis=1) - self["evaluation"].max(axis=1)
        return np.asarray(np.maximum(seconds, 0.0))

    @cached_property
    def step_seconds(self) -> float:
        return float(self.seconds.sum()) / self.step_count

    @cached_property
    def noise(self) -> float:
        """As a share of the step: twice the standard error of its quarters, and never tiny."""
        blocks = (np.cumsum(self.steps) - self.steps) * thresholds.NOISE_BLOCKS // self.step_count
        _, starts = np.unique(blocks, return_index=True)
        regular = self.seconds - self["checkpoint"].max(axis=1)
        means = np.add.reduceat(regular, starts) / np.add.reduceat(self.steps, starts)
        spread = 2 * means.std(ddof=1) / len(means) ** 0.5 if len(means) > 1 else 0.0
        return max(float(spread) / (self.step_seconds or 1.0), thresholds.NOTICEABLE)

    def statistics(self, percentiles: tuple[float, float] | None = None) -> StepSeconds:
        noise = self.noise * self.step_seconds
        if percentiles:
            return StepSeconds(self.step_seconds, *percentiles, noise)
        median, p95 = weighted_quantiles(
            self.seconds / self.steps, self.steps, np.array([0.5, 0.95])
        )
        return StepSeconds(self.step_seconds, float(median), float(p95), noise)

    @cached_property
    def are_all_loaders_behind(self) -> bool:
        """Then a longer wait for data shows only whose batches happen to arrive later."""
        typical = np.quantile(self["data"] - self["data_cpu"], 0.5, axis=1, method="lower").sum()
        least = thresholds.NOTICEABLE * self.seconds.sum()
        return bool(self["workers"].any() and typical > least)

    def per_step(self, name: str) -> Floats:
        """Each rank's mean."""
        return np.asarray(self[name].sum(axis=0) / self.step_count)

    @cached_property
    def columns_on(self) -> dict[str, list[int]]:
        """By node, the columns of its ranks."""
        columns: dict[str, list[int]] = {}
        for column, rank in enumerate(self.ranks):
            columns.setdefault(rank.node, []).append(column)
        return columns

    def edges(self, node: str) -> Floats:
        """When the windows began and ended, by that node's clock if it has a rank."""
        column = self.columns_on.get(node, [0])[0]
        ends = self["end"][:, column]
        return np.concatenate([ends[:1] - self.durations[0, column], ends])

    def span(self, node: str) -> Span:
        edges = self.edges(node)
        return Span(float(edges[0]), float(edges[-1]))


def first_steady_row(table: StepTable) -> int:
    """The first step is start-up. Warm-up lasts to the last early step that is unusually slow."""
    start = int(len(table) > 0 and table["step"][0, 0] == table.steps[0])
    if len(table) <= start:
        return start
    # Waits are left out, because a rare checkpoint or a slow batch is no warm-up.
    work = table["compute"] + table["optimizer"]
    work = (work if work.any() else table["other"]).max(axis=1) / table.steps
    last_early = min(thresholds.WARM_UP_STEPS, table["step"][-1, 0] // 3)
    early = int(np.sum(table["step"][:-1, 0] <= last_early))
    later = pd.Series(work[max(early, start) :])
    usual = max(thresholds.WARM_UP_SLOWDOWN * later.median(), 1.25 * later.quantile(0.99))
    slow = np.flatnonzero(work[:early] > usual)
    return max(start, int(slow[-1]) + 1 if slow.size else 0)


def weighted_quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    order = np.argsort(values)
    ranked = np.cumsum(weights[order])
    return np.asarray(values[order][np.searchsorted(ranked, shares * ranked[-1])])
