"""Two runs side by side, and what explains the difference."""

from dataclasses import replace

from dash import Dash, Input, Output, dcc, html

from dashboards.addresses import Address, comparison_link
from dashboards.failures import describe_error
from dashboards.groups import ungroup_sweeps
from dashboards.pages import answer, parts
from dashboards.pages.parts import Part
from dashboards.repository import RunRepository
from dashboards.resources import named_resources
from dashboards.views import View
from telemetry.analysis.comparison import signed
from telemetry.comparing import wording
from telemetry.comparing.result import RunComparison, compare_runs
from telemetry.comparing.sides import ComparedRun
from telemetry.errors import TelemetryError
from telemetry.models.diagnosis import Diagnosis
from telemetry.summary.changes import compared_part
from telemetry.text.units import duration


def page(repository: RunRepository, a: Address | None, b: Address | None) -> Part:
    options = {address.link: address.label for address in (a, b) if address}
    for address, entry in repository.overview().runs:
        if entry.members:
            options[address.link] = f"{address.label} (whole sweep)"
        options |= {each.link: each.label for each, _ in ungroup_sweeps([(address, entry)])}
    choices = [
        parts.field(
            name, parts.choice(key, options, run.link if run else None, searchable=True), "wide"
        )
        for name, key, run in (("Before", "run-a", a), ("After", "run-b", b))
    ]
    prompt = parts.empty("Choose two runs", html.P("See what changed in the step, and why."))
    return [
        html.Header(html.H1("Compare"), className="title"),
        html.Div(choices, className="controls"),
        html.Div(_compared(repository, (a, b)) if a and b else prompt, id="compared"),
    ]


def connect(app: Dash, _: RunRepository) -> None:
    @app.callback(
        Output("url", "search"),
        Input("run-a", "value"),
        Input("run-b", "value"),
        prevent_initial_call=True,
    )
    def choose(a: str | None, b: str | None) -> str:
        return comparison_link(Address.of(a) if a else None, Address.of(b) if b else None)


def _compared(repository: RunRepository, addresses: tuple[Address, Address]) -> Part:
    runs, sides = [], []
    for address in addresses:
        try:
            found = repository.sweep(address) or repository.open(address).view
            diagnosis = replace(found.diagnosis, run_id=address.label)
            run = found.run if isinstance(found, View) else None
            runs.append(ComparedRun.of(run, diagnosis) if run else ComparedRun(diagnosis))
            sides.append(_side(address, diagnosis))
        except Exception as error:
            sides.append(parts.notice(describe_error(error)))
    try:
        difference = _difference(compare_runs(runs[:1], runs[1])) if len(runs) == 2 else None
    except TelemetryError as error:
        difference = parts.notice(str(error))
    return [difference, html.Div(sides, className="sides")]


def _difference(compared: RunComparison) -> Part:
    found = compared.step
    runs = (found.a, found.b)
    steps = [run.step_seconds.mean or 0.0 for run in runs]
    bars = []
    for run, step in zip(runs, steps, strict=True):
        bar = parts.share_bar(run.exposed_shares, run.cause, step / max(steps))
        bars.append(html.Div([html.B(run.run_id), html.Div(bar)]))
    # Input or I/O is named as in the run that has more of it.
    waiting = max(runs, key=lambda run: run.exposed_shares.io * (run.step_seconds.mean or 0.0))
    rows: list[list[Part]] = []
    for resource in named_resources(waiting.cause):
        if cells := compared_part(found, resource.key):
            cause = parts.tag("accounts for it") if compared.speed.cause == resource.key else None
            name = [parts.swatch(resource.key), resource.name, cause]
            rows.append([name, *cells])
    whole = ("Whole step", *map(duration, steps), signed(found.step_change_seconds))
    by_clock = [wording.speed_row(compared), *wording.outside_rows(compared)]
    headings = ("Part of the step", ">Before", ">After", ">Change")
    return parts.card(
        wording.conclusion(compared),
        parts.bullets(compared.warnings) if compared.warnings else None,
        html.Div(bars, className="shares lengths"),
        parts.table(headings, [*rows, list(map(html.B, whole))], "changes"),
        _table([["By the wall clock", "", "", "Change"], *by_clock]),
        _table(wording.setting_rows(compared)),
        _table(wording.moved_rows(compared)),
        parts.bullets(found.differences) if found.differences else None,
        id="difference",
    )


def _table(rows: wording.Rows) -> Part:
    if not rows:
        return None
    (title, _, _, *change), *body = rows
    return parts.table((title, ">Before", ">After", *[">Change"] * len(change)), body, "changes")


def _side(address: Address, diagnosis: Diagnosis) -> Part:
    name = html.H3(dcc.Link(address.label, href=address.link))
    return html.Div([name, parts.note(answer.size_of(diagnosis)), answer.verdict(diagnosis)])
