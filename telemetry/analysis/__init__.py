"""`Run` in, `Diagnosis` out, with no clock, file or socket. docs/method.md gives the reasoning."""

from collections.abc import Sequence

from telemetry.analysis import verdict
from telemetry.analysis.failures import with_failure
from telemetry.analysis.watched import as_watched, with_best_evidence
from telemetry.models.changes import Scenario
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import Run


def diagnose(run: Run, what_if: Sequence[Scenario] = ()) -> Diagnosis:
    run = with_best_evidence(run)
    return with_failure(as_watched(verdict.diagnose(run, what_if), run), run)
