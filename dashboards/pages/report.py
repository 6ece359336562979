"""The report page: the hours that jobs held, and what they lost to each cause."""

from collections.abc import Iterator
from typing import Any

from dash import Dash, Input, Output, State, dcc, html, no_update

from dashboards.addresses import Address
from dashboards.live_reports import KnownReport, LiveReports
from dashboards.pages import parts
from dashboards.pages.parts import Part
from telemetry.accounting import tables
from telemetry.accounting.hours import Hours, JobHours
from telemetry.accounting.tables import HoursUnit
from telemetry.accounting.totals import ClusterReport, top_fix
from telemetry.text.report import when
from telemetry.text.units import counted

REFRESH_MILLISECONDS = 2000
MOST_ROWS, MOST_PROBLEMS = 50, 3
PERIODS = {"1": "24 hours", "7": "7 days", "30": "30 days"}
GROUPINGS = {key: key.title() for key in ("user", "account", "node", "job")}
# By the fields of `Hours`, their classes in the style sheet.
CLASSES = {
    "compute": "compute",
    "lost": "hours-lost",
    "suspected": "hours-suspected",
    "unknown": "unexplained",
}


def page() -> Part:
    controls = [
        parts.field("Last", parts.choice("report-days", PERIODS, "7")),
        parts.field("By", parts.choice("report-by", GROUPINGS, "user")),
        html.A("Download CSV", id="report-csv", className="button"),
    ]
    title = [html.H1("Report"), html.Div(controls, className="controls")]
    return [
        dcc.Interval(id="report-tick", interval=REFRESH_MILLISECONDS),
        dcc.Store(id="report-shown"),
        html.Header(title, className="title"),
        html.Div(parts.note("Listing the jobs…"), id="report"),
    ]


def without_prometheus() -> Part:
    hint = f"Start the dashboard with `--prometheus URL`. {tables.NO_JOBS}"
    return parts.empty("The report needs Prometheus", html.P(parts.sentence(hint)))


def connect(app: Dash, reports: LiveReports) -> None:
    @app.callback(
        Output("report", "children"),
        Output("report-csv", "href"),
        Output("report-shown", "data"),
        Input("report-days", "value"),
        Input("report-by", "value"),
        Input("report-tick", "n_intervals"),
        State("report-shown", "data"),
        running=[(Output("report-tick", "disabled"), True, False)],
    )
    def refresh(days: str, by: str, _: Any, shown: str | None) -> tuple[Part, Any, Any]:
        days, by = days if days in PERIODS else "7", by if by in GROUPINGS else "user"
        known, failure = reports.report(int(days) * 86_400), reports.failure
        stamp = str([days, by, failure, known and (known.report.period, known.pending_jobs)])
        if stamp == shown:
            return no_update, no_update, no_update
        content = [parts.notice(failure)] if failure else []
        if known:
            content += _content(known, by)
        return content or parts.note("Listing the jobs…"), f"report.csv?days={days}&by={by}", stamp


def _content(known: KnownReport, by: str) -> Iterator[Part]:
    report = known.report
    yield from map(parts.notice, report.problems[:MOST_PROBLEMS])
    if not report.jobs:
        yield parts.empty("No jobs in this period", html.P(parts.sentence(tables.NO_JOBS)))
        return
    said = [
        f"{counted(report.whole.jobs, 'job')} from {when(report.period.start)} to "
        f"{when(report.period.end)}.",
        *[f"Diagnosing {known.pending_jobs:,} of them…"] * bool(known.pending_jobs),
        *tables.gaps(report),
    ]
    yield html.P(" ".join(said), className="summary", role="status")
    for unit in tables.units_in(report):
        yield _card(report, unit, by)
    slow = parts.note(tables.describe_no_slow_nodes(report))
    if report.slow_nodes:
        slow = parts.table(*tables.slow_nodes_table(report.slow_nodes[:MOST_ROWS]), "slow-nodes")
    yield parts.card("Nodes that are slow across jobs", slow)
    yield parts.note(*tables.MEANINGS)


def _card(report: ClusterReport, unit: HoursUnit, by: str) -> Part:
    hours = unit.of(report.whole)
    shares = [(key, name, getattr(hours, name) / hours.total) for name, key in CLASSES.items()]
    keys = [parts.share_key(key, name, share, None) for key, name, share in shares]
    sections: list[Part] = [
        html.Div([parts.bar(shares), html.Div(keys, className="keys")], className="shares")
    ]
    if hours.causes:
        sections += [html.H3("By cause"), _causes(report, unit, hours)]
    if costly := [job for job in report.costliest if job.has_gpus is unit.has_gpus]:
        headings = ("Job", ">Lost", ">Suspected", ">Held", "Main loss", "Top fix")
        costliest = parts.table(headings, map(_costly_row, costly), "costliest")
        sections += [html.H3("Costliest jobs"), costliest]
    headings_by, rows = tables.groups_table(report, unit, by)
    sections += [html.H3(f"By {by}"), parts.table(headings_by, rows[:MOST_ROWS], "groups")]
    if (more := len(rows) - MOST_ROWS) > 0:
        sections.append(parts.note(f"The CSV has the other {more:,}."))
    title = f"{unit.title} held {tables.amount(hours.total)} {unit.name}"
    return parts.card(title, *sections, id=unit.name.lower())


def _causes(report: ClusterReport, unit: HoursUnit, hours: Hours) -> Part:
    headings, rows = tables.causes_table(report, unit)
    largest = hours.causes[0].lost + hours.causes[0].suspected
    bars = [
        parts.bar(
            [
                (CLASSES["lost"], "lost", lost / (lost + suspected)),
                (CLASSES["suspected"], "suspected", suspected / (lost + suspected)),
            ],
            (lost + suspected) / largest,
        )
        for _, lost, suspected in hours.causes
    ]
    with_bars = ([*row, bar] for row, bar in zip(rows, bars, strict=True))
    return parts.table((*headings, ""), with_bars, "causes")


def _costly_row(each: JobHours) -> list[Part]:
    job, hours = each.record.job, each.hours
    link = dcc.Link(job.run_id, href=Address(job.run_id, job.owner).link)
    live = [parts.state_tag(job.state)] * each.record.is_running
    return [
        parts.two_lines([link, *live], job.owner),
        *map(tables.amount, (hours.lost, hours.suspected, hours.total)),
        hours.causes[0].cause,
        parts.sentence(top_fix(each) or tables.NONE),
    ]
