"""The report's tables and sentences, as the terminal and the dashboard both show them.

A heading that starts with `>` is that of a column of figures.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from telemetry.accounting.hours import Hours, JobHours
from telemetry.accounting.slow_nodes import SlowNode
from telemetry.accounting.totals import ClusterReport, HoursGroup
from telemetry.text.units import counted, figure, listed

SHARES = ("compute", "lost", "suspected", "unknown")
NONE = "-"
MEANINGS = (
    "Lost is time that was idle, stalled, or waiting by a verdict of medium confidence or more.",
    "Suspected rests on weaker evidence. Unknown is time that no verdict explains.",
)
NO_JOBS = "A job is seen once `telemetry collect` runs on its node and Prometheus scrapes it."


class TextTable(NamedTuple):
    headings: Sequence[str]
    rows: list[list[str]]


class HoursUnit(NamedTuple):
    name: str
    title: str
    has_gpus: bool

    def of(self, group: HoursGroup) -> Hours:
        return group.gpu_hours if self.has_gpus else group.core_hours


GPU_HOURS = HoursUnit("GPU-hours", "Jobs with GPUs", True)
CORE_HOURS = HoursUnit("core-hours", "Jobs without GPUs", False)


def units_in(report: ClusterReport) -> list[HoursUnit]:
    return [unit for unit in (GPU_HOURS, CORE_HOURS) if unit.of(report.whole).total]


def amount(hours: float) -> str:
    return figure(hours) if hours >= 0.001 else "<0.001" if hours > 0 else NONE


def percent(hours: float, total: float) -> str:
    share = hours / total if total else 0.0
    return f"{share:.0%}" if share >= 0.005 else "<1%" if share > 1e-4 else NONE


def main_cause(hours: Hours) -> str:
    if not hours.causes:
        return NONE
    cause, lost, suspected = hours.causes[0]
    return cause if lost >= suspected else f"{cause} (suspected)"


def causes_table(report: ClusterReport, unit: HoursUnit) -> TextTable:
    whole = unit.of(report.whole)
    rows = [
        [
            cause,
            *(amount(lost), percent(lost, whole.total)),
            *(amount(suspected), percent(suspected, whole.total)),
        ]
        for cause, lost, suspected in whole.causes
    ]
    return TextTable(("Cause", ">Lost", ">Share", ">Suspected", ">Share"), rows)


def hours_headings(unit: HoursUnit) -> list[str]:
    return [
        f">{unit.name[0].upper()}{unit.name[1:]}",
        *(f">{n.title()}" for n in SHARES),
        "Main loss",
    ]


def hours_cells(hours: Hours) -> list[str]:
    shares = (percent(getattr(hours, name), hours.total) for name in SHARES)
    return [amount(hours.total), *shares, main_cause(hours)]


def groups_table(report: ClusterReport, unit: HoursUnit, by: str) -> TextTable:
    own = report.only(unit.has_gpus)
    if by == "job":
        rows = [[*job_cells(job), *hours_cells(job.hours)] for job in own.jobs]
        return TextTable(("Job", "User", *hours_headings(unit)), rows)
    rows = [
        [group.name or "(none)", f"{group.jobs:,}", *hours_cells(unit.of(group))]
        for group in own.groups(by)
    ]
    return TextTable((by.title(), ">Jobs", *hours_headings(unit)), rows)


def job_cells(job: JobHours) -> list[str]:
    return [job.record.job.run_id, job.record.job.owner]


def describe_loss(hours: Hours, unit: HoursUnit) -> str:
    """Returns a phrase such as "12 lost and 2 suspected of 16 GPU-hours"."""
    figures = {"lost": hours.lost, "suspected": hours.suspected}
    parts = [f"{amount(value)} {name}" for name, value in figures.items() if value > 0]
    return f"{' and '.join(parts)} of {amount(hours.total)} {unit.name}"


def slow_nodes_table(nodes: Sequence[SlowNode]) -> TextTable:
    rows = [
        [
            each.node,
            f"{each.slow_jobs:,} of {counted(each.compared_jobs, 'job')}",
            f"{each.owners:,}",
            f"{each.lag:.0%}",
            listed(list(each.run_ids), 3),
        ]
        for each in nodes
    ]
    return TextTable(("Node", "Slow in", ">Users", ">Of the step", "Jobs"), rows)


def describe_no_slow_nodes(report: ClusterReport) -> str:
    verdicts = (job.record.verdict for job in report.jobs)
    if compared := sum(bool(each and each.compared_nodes) for each in verdicts):
        return f"None, by the {counted(compared, 'job')} with timed steps on several nodes."
    return "Not known: no job had timed steps on several nodes."


def gaps(report: ClusterReport) -> Iterator[str]:
    """Yields a sentence for each kind of job that the figures do not speak for."""
    if unread := report.unread_jobs:
        yield f"Not diagnosed, so unknown: the hours of {counted(unread, 'job')}."
    if uncounted := sum(not job.hours.total for job in report.jobs):
        yield f"Not counted: {counted(uncounted, 'job')} whose GPUs and cores are not known."
