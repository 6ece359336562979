"""The report as metrics. Only running jobs have series of their own, so their number is bounded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from telemetry.accounting.hours import Hours, JobHours, hours_by_node
from telemetry.accounting.records import JobRecord
from telemetry.accounting.totals import ClusterReport
from telemetry.models.counters import Span

MOST_JOBS, MOST_NODES = 1000, 100
RECENT_SECONDS = 3600
JOB = ("owner", "run_id")
# By name, without the prefix: the labels and the help.
GAUGES = {
    "timestamp_seconds": ((), "The end of the period that the report is of."),
    "unread_jobs": ((), "Jobs of the last 7 days that have no diagnosis."),
    "skipped_jobs": ((), "Running jobs that have no series here: over the limit."),
    "week_seconds": (("resource", "use", "cause"), "What jobs held in the last 7 days, by use."),
    "job_info": (
        (*JOB, "account", "verdict", "cause", "confidence"),
        "Always 1. The verdict on a running job.",
    ),
    "job_lost_seconds": ((*JOB, "resource"), "What a running job has lost in the last 7 days."),
    "job_lost_ratio": ((*JOB, "resource"), "The lost share of a running job's last judged hour."),
    "node_slow_jobs": (("node",), "Jobs of the last 7 days that a node which is slow held up."),
}

_Sample = tuple[str, Sequence[str], float]  # A key of GAUGES, the labels' values and the value.


@dataclass(frozen=True)
class _Gauges(Collector):
    samples: Iterable[_Sample]

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"telemetry_report_{name}", text, labels=labels)
            for name, (labels, text) in GAUGES.items()
        }
        for name, labels, value in self.samples:
            families[name].add_metric(labels, value)
        return families.values()


def exposition(report: ClusterReport) -> bytes:
    return generate_latest(_Gauges(_samples(report)))


def _samples(report: ClusterReport) -> Iterator[_Sample]:
    yield "timestamp_seconds", (), report.period.end
    yield "unread_jobs", (), report.unread_jobs
    for resource, hours in (("gpu", report.whole.gpu_hours), ("core", report.whole.core_hours)):
        for use in ("compute", "unknown"):
            yield "week_seconds", (resource, use, ""), 3600 * getattr(hours, use)
        for cause, lost, suspected in hours.causes:
            yield "week_seconds", (resource, "lost", cause), 3600 * lost
            yield "week_seconds", (resource, "suspected", cause), 3600 * suspected
    running: dict[tuple[str, str], JobHours] = {}
    for each in report.jobs:  # Two may share a name, and then the costlier stands for both.
        if each.record.is_running:
            running.setdefault((each.record.job.owner, each.record.job.run_id), each)
    yield "skipped_jobs", (), max(len(running) - MOST_JOBS, 0)
    for name, each in list(running.items())[:MOST_JOBS]:
        if found := each.record.verdict:
            facts = each.record.job.account, found.verdict, found.cause, found.confidence
            yield "job_info", (*name, *(str(fact or "") for fact in facts)), 1
            labels = (*name, "gpu" if each.has_gpus else "core")
            yield "job_lost_seconds", labels, 3600 * each.hours.lost
            if (recent := _last_judged_hour(each.record)).total:
                yield "job_lost_ratio", labels, recent.lost / recent.total
    for node in report.slow_nodes[:MOST_NODES]:
        yield "node_slow_jobs", (node.node,), node.slow_jobs


def _last_judged_hour(record: JobRecord) -> Hours:
    assert record.verdict
    end = max(part.span.end for part in record.verdict.parts)
    nodes = hours_by_node(record, Span(end - RECENT_SECONDS, end))
    return Hours.sum(each.hours for each in nodes.values())
