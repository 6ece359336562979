"""A run, or a part of one, with its diagnosis and what the figures need to place it in time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from telemetry.analysis import diagnose
from telemetry.analysis.evidence.steps import StepTable
from telemetry.models.counters import Floats, Span
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import Run
from telemetry.summary import summarize
from telemetry.summary.figures import Summary
from telemetry.summary.saved import Saved

SKEWED_SECONDS = 2.0


@dataclass(frozen=True, eq=False)
class View:
    run: Run
    diagnosis: Diagnosis
    origin: float  # When the whole run began, by its clock node.
    seconds: Span  # The span shown, in seconds since `origin`.
    is_part: bool = False
    saved: Saved | None = None

    @classmethod
    def of(cls, run: Run, diagnosis: Diagnosis | None = None) -> "View":
        span = run.clock.span
        return cls(run, diagnosis or diagnose(run), span.start, Span(0.0, max(span.seconds, 1e-3)))

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.run, self.diagnosis, self.saved)

    @cached_property
    def table(self) -> StepTable:
        return StepTable.of(self.run)

    @property
    def steady(self) -> StepTable:
        return self.table.steady

    def starts_and_ends(self, table: StepTable) -> tuple[Floats, Floats]:
        """Returns each window's start and end, in seconds since the run began."""
        ends = table["end"][:, 0] - self.origin
        return ends - table.durations[:, 0], ends

    def origin_on(self, node: str) -> float:
        """Returns when the run began, by one node's clock.

        Ranks end their steps together, so the difference between their ends is the clock's skew.
        """
        if not len(self.table) or node not in self.table.columns_on:
            return self.origin
        ends = self.table["end"]
        ahead = float(np.median(ends[:, self.table.columns_on[node][0]] - ends[:, 0]))
        skew = max(SKEWED_SECONDS, self.diagnosis.step_seconds.mean or 0.0)
        return self.origin + (ahead if abs(ahead) > skew else 0.0)
