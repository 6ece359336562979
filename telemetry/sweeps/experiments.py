"""One experiment, cut down to what a sweep's table needs, so that a thousand fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from telemetry.analysis import diagnose
from telemetry.analysis.evidence.checks.windows import check_windows
from telemetry.analysis.evidence.steps import StepTable, weighted_quantiles
from telemetry.models.changes import Scenario, scenario
from telemetry.models.counters import Floats, Span
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import Run, RunSummary
from telemetry.sweeps.verdicts import steady_steps

# Accumulation is not among them, since it would change the experiments themselves.
CHANGES = ("compute=2x", "network=2x", "gradients=0.5x", "io=2x", "stragglers=none")
QUANTILES = np.linspace(0.005, 0.995, 100)


@dataclass(frozen=True, eq=False)
class Experiment:
    state: str
    span: Span
    diagnosis: Diagnosis
    step_quantiles: Floats  # Each stands for an equal share of the steady steps.

    @classmethod
    def of(cls, run: Run, listed: RunSummary, what_if: Sequence[Scenario] = ()) -> "Experiment":
        diagnosis = diagnose(run, what_if or list(map(scenario, CHANGES)))
        diagnosis = replace(diagnosis, critical_ranks=())  # It grows with the steps.
        if not what_if:
            idle = ("stragglers=none",) * (not diagnosis.stragglers)
            kept = (p for p in diagnosis.what_if if p.change in CHANGES and p.change not in idle)
            diagnosis = replace(diagnosis, what_if=tuple(kept))
        if not diagnosis.step_seconds.mean:
            return cls(listed.state, run.clock.span, diagnosis, np.zeros(0))
        steady = StepTable.of(check_windows(run)[0]).steady
        quantiles = weighted_quantiles(steady.seconds / steady.steps, steady.steps, QUANTILES)
        return cls(listed.state, run.clock.span, diagnosis, quantiles)

    @property
    def run_id(self) -> str:
        return self.diagnosis.run_id

    @property
    def has_ended_well(self) -> bool:
        return self.state in ("finished", "imported")

    @property
    def steady_steps(self) -> int:
        return steady_steps(self.diagnosis)

    @property
    def stepping_seconds(self) -> float:
        return self.steady_steps * (self.diagnosis.step_seconds.mean or 0.0)

    @property
    def startup_seconds(self) -> float:
        """The time of start-up and warm-up, beyond what those steps would take later on."""
        outside, step = self.diagnosis.outside_steps, self.diagnosis.step_seconds.mean
        if outside.startup_seconds is None or not step:
            return 0.0
        early = outside.startup_seconds + (outside.warmup_seconds or 0.0)
        return max(early - (1 + (outside.warmup_steps or 0)) * step, 0.0)
