"""Lines the ranks up step by step, and sets start-up and warm-up aside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    has_startup: bool = True  # False where step 1 is only the first that was seen.

    @classmethod
    def of(cls, run: Run) -> "StepTable":
        counts = run.windows.groupby("rank")["steps"].sum()
        kept = set(counts.index[counts >= thresholds.MIN_RANK_COVERAGE * counts.max()])
        windows = run.windows
        if len(kept) < len(counts):
            windows = windows[windows["rank"].isin(kept)]
        return cls(
            tuple(sorted((r for r in run.ranks if r.rank in kept), key=lambda rank: rank.rank)),
            aligned(windows),
            has_startup=not (run.has_inferred_steps or run.has_traced_steps),
        )

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["steps"])

    def rows(self, rows: slice) -> "StepTable":
        return replace(self, columns={name: array[rows] for name, array in self.columns.items()})

    @cached_property
    def steady(self) -> "StepTable":
        """The table without start-up and warm-up."""
        return self.rows(slice(self.first_steady_row, None))

    @cached_property
    def first_steady_row(self) -> int:
        """The first row after start-up (step 1) and warm-up (to the last slow early step)."""
        if not len(self) or not self.has_startup:
            return 0
        start = int(self["step"][0, 0] == self.steps[0])
        # Waits are left out, because a rare checkpoint or a slow batch is no warm-up.
        work = self["compute"] + self["optimizer"]
        work = (work if work.any() else self["other"]).max(axis=1) / self.steps
        last_early = min(thresholds.WARM_UP_STEPS, self["step"][-1, 0] // 3)
        early = int(np.sum(self["step"][:-1, 0] <= last_early))
        later = pd.Series(work[max(early, start) :])
        usual = max(thresholds.WARM_UP_SLOWDOWN * later.median(), 1.25 * later.quantile(0.99))
        slow = np.flatnonzero(work[:early] > usual)
        return max(start, int(slow[-1]) + 1 if slow.size else 0)

    def timed_by_resource(self, ranks: Sequence[int]) -> Floats:
        """Returns each window's work, communication and I/O, on the rank that is given for it."""
        rows, columns = np.arange(len(self)), np.searchsorted([r.rank for r in self.ranks], ranks)
        phases = (self.work, self["communication"], self["data"] + self["checkpoint"])
        return np.stack([phase[rows, columns] for phase in phases], axis=1)

    @property
    def work(self) -> Floats:
        """Seconds in compute, in the optimizer and between the timed phases."""
        return self["compute"] + self["optimizer"] + self["other"]

    @cached_property
    def steps(self) -> Floats:
        """The number of steps in each window."""
        return np.asarray(self["steps"].max(axis=1))

    @cached_property
    def step_count(self) -> int:
        return int(self.steps.sum())

    @cached_property
    def durations(self) -> Floats:
        return np.asarray(sum(self[phase] for phase in PHASES))

    @cached_property
    def seconds(self) -> Floats:
        """Each window's length less evaluation: when one rank evaluates, the others wait too."""
        seconds = self.durations.mean(axis=1) - self["evaluation"].max(axis=1)
        return np.asarray(np.maximum(seconds, 0.0))

    @cached_property
    def step_seconds(self) -> float:
        return float(self.seconds.sum()) / self.step_count

    @cached_property
    def noise(self) -> float:
        """The mean step's relative noise: twice the standard error of the run's quarters, or 5%."""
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
        """Whether the typical rank waits for its workers, so that a longer wait is no straggler."""
        typical = np.quantile(self["data"] - self["data_cpu"], 0.5, axis=1, method="lower").sum()
        least = thresholds.NOTICEABLE * self.seconds.sum()
        return bool(self["workers"].any() and typical > least)

    def per_step(self, name: str) -> Floats:
        """Returns each rank's mean of a column, for one step."""
        if name not in self._means:
            self._means[name] = self[name].sum(axis=0) / self.step_count
        return self._means[name].copy()

    @cached_property
    def _means(self) -> dict[str, Floats]:
        return {}

    @cached_property
    def columns_on(self) -> dict[str, list[int]]:
        """By node, the columns of its ranks."""
        columns: dict[str, list[int]] = {}
        for column, rank in enumerate(self.ranks):
            columns.setdefault(rank.node, []).append(column)
        return columns

    def edges(self, node: str) -> Floats:
        """Returns when the windows began and ended, by that node's clock if it has a rank."""
        column = self.columns_on.get(node, [0])[0]
        ends = self["end"][:, column]
        return np.concatenate([ends[:1] - self.durations[0, column], ends])

    def span(self, node: str) -> Span:
        edges = self.edges(node)
        return Span(float(edges[0]), float(edges[-1]))


def weighted_quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    order = np.argsort(values)
    ranked = np.cumsum(weights[order])
    return np.asarray(values[order][np.searchsorted(ranked, shares * ranked[-1])])
