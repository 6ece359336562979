"""Made-up records of jobs."""

from telemetry.accounting.records import IDLE, JobRecord, JobVerdict, UsedSpan
from telemetry.models.counters import Span
from telemetry.models.diagnosis import Confidence, Verdict
from telemetry.models.job import JobPart, ScheduledJob

HOUR, DAY = 3600, 86_400
NOW = 1_800_000_000.0


def job(run_id="1", start=NOW - DAY, end=NOW - DAY + HOUR, state="finished", owner="ana", **more):
    parts = (JobPart("a", Span(start, end), 1),)
    return ScheduledJob(run_id, "slurm", owner, "lab", state, **{"parts": parts, **more})


def judged(job, made_at=NOW, compared=(), slow=()):
    """A record that says that the job was idle."""
    stretches = tuple(UsedSpan(part.node, part.span, ((IDLE, 1.0),)) for part in job.parts)
    answer = Verdict.INCONCLUSIVE, None, Confidence.LOW, "Stop it.", True
    lags = dict.fromkeys(slow, 0.2)
    return JobRecord(job, JobVerdict(*answer, job.parts, stretches, compared, lags, made_at))
