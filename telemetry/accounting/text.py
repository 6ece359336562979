"""The report as text."""

from collections.abc import Iterator

from telemetry.accounting import tables
from telemetry.accounting.tables import HoursUnit, TextTable
from telemetry.accounting.totals import ClusterReport, top_fix
from telemetry.text.report import joined, when, wrapped
from telemetry.text.units import counted

SHOWN_JOBS = 5


def render(report: ClusterReport, by: str, width: int = 100) -> str:
    period = f"from {when(report.period.start)} to {when(report.period.end)}"
    if not report.jobs:
        return joined(wrapped([f"No jobs {period}. {tables.NO_JOBS}"], width))
    blocks: list[Iterator[str]] = []
    for unit in tables.units_in(report):
        blocks += [_totals(report, unit), _aligned(tables.causes_table(report, unit))]
        if by != "cause":
            blocks.append(_aligned(tables.groups_table(report, unit, by)))
        blocks.append(_costliest(report, unit, width))
    return joined(
        [f"{counted(report.whole.jobs, 'job')} {period}"],
        *blocks,
        _slow_nodes(report),
        wrapped([*tables.gaps(report), " ".join(tables.MEANINGS)], width),
    )


def _totals(report: ClusterReport, unit: HoursUnit) -> Iterator[str]:
    hours = unit.of(report.whole)
    shares = ((tables.percent(getattr(hours, name), hours.total), name) for name in tables.SHARES)
    said = ", ".join(f"{share} {name}" for share, name in shares if share != tables.NONE)
    yield f"{unit.title} held {tables.amount(hours.total)} {unit.name}: {said}"


def _costliest(report: ClusterReport, unit: HoursUnit, width: int) -> Iterator[str]:
    jobs = [job for job in report.costliest if job.has_gpus is unit.has_gpus][:SHOWN_JOBS]
    if jobs:
        yield "  Costliest jobs"
    for job in jobs:
        run_id, owner = tables.job_cells(job)
        name = f"{run_id} of {owner}{', running' * job.record.is_running}"
        loss = tables.describe_loss(job.hours, unit)
        yield from wrapped([f"{name}: {loss}, mostly {job.hours.causes[0].cause}"], width, "  - ")
        yield from wrapped(filter(None, [top_fix(job)]), width, " " * 6)


def _slow_nodes(report: ClusterReport) -> Iterator[str]:
    yield "Nodes that are slow across jobs"
    if report.slow_nodes:
        yield from _aligned(tables.slow_nodes_table(report.slow_nodes))
    else:
        yield f"  {tables.describe_no_slow_nodes(report)}"


def _aligned(table: TextTable) -> Iterator[str]:
    rows = [[heading.removeprefix(">").upper() for heading in table.headings], *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if heading.startswith(">") else str.ljust for heading in table.headings]
    for row in rows if table.rows else ():
        cells = (pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        yield f"  {'  '.join(cells)}".rstrip()
