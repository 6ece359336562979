"""A run, or a part of one, with its diagnosis and what the figures need to place it in time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from telemetry.analysis import diagnose
from telemetry.analysis.evidence.samples import JobSamples
from telemetry.analysis.evidence.steps import StepTable
from telemetry.analysis.evidence.validation import check_measurements
from telemetry.models.counters import Floats, Span
from telemetry.models.diagnosis import Cause, Diagnosis
from telemetry.models.run import Run
from telemetry.summary import summarize
from telemetry.summary.figures import Summary
from telemetry.summary.saved import Saved
from telemetry.text.report import shown_shares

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
        """Views a whole run, as a store gave it. Figures then show only what was believed."""
        checked = check_measurements(run)[0]
        span = checked.clock.span
        seconds = Span(0.0, max(span.seconds, 1e-3))
        return cls(checked, diagnosis or diagnose(run), span.start, seconds)

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.run, self.diagnosis, self.saved)

    @cached_property
    def table(self) -> StepTable:
        return StepTable.of(self.run)

    @cached_property
    def samples(self) -> JobSamples:
        return JobSamples(self.run)

    @property
    def is_single_process(self) -> bool:
        """Whether the job has no other rank, and so no exchange. An import cannot tell."""
        found, run = self.diagnosis, self.run
        is_one = (
            found.ranks == 1 == len(found.nodes) and run.world_size <= 1 and not run.is_imported
        )
        return is_one and found.network.link is None and "network" not in shown_shares(found)

    @property
    def shows_network(self) -> bool:
        """Whether the network may matter. To a single process, it does only for remote data."""
        return not self.is_single_process or self.diagnosis.cause is Cause.REMOTE_STORAGE

    @property
    def link(self) -> str | None:
        """The link that the diagnosis speaks of, if any."""
        named = self.diagnosis.link_ceiling
        return named.link if named else self.diagnosis.network.link

    def ceiling_of(self, link: str) -> float | None:
        """Returns the link's limit in bytes a second, as the diagnosis gives it."""
        named, found = self.diagnosis.link_ceiling, self.diagnosis.network
        if named and named.link == link:
            return named.bytes_per_second
        return found.sustained_bytes_per_second if link == found.link else None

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
