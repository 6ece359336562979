"""A sweep's page, which the dashboard and the HTML report share."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dash import Dash, Input, Output, State, dcc, html, no_update

from dashboards.addresses import Address, comparison_link
from dashboards.failures import describe_error
from dashboards.pages import answer, parts
from dashboards.pages.parts import UNKNOWN, Part
from dashboards.repository import RunRepository
from dashboards.resources import OF_VERDICT
from telemetry.stores.lookup import LATEST
from telemetry.sweeps import text
from telemetry.sweeps.experiments import Experiment
from telemetry.sweeps.whole import Sweep
from telemetry.text.report import when
from telemetry.text.units import counted, duration

HEADINGS = (
    "Experiment",
    "Verdict",
    "Where its time goes",
    ">Time",
    ">Idle before",
    ">Steps",
    ">Step",
)
REFRESH_MILLISECONDS, QUIET_SECONDS = 5000, 120
MOST_ROWS, MOST_OUTLIERS, MOST_CELLS = 500, 12, 200

Naming = Callable[[str], Part]


def page(sweep: Sweep, address: Address) -> Part:
    address = replace(address, run_id=sweep.name) if address.run_id == LATEST else address
    return [
        dcc.Store(id="sweep-address", data=address.link),
        dcc.Interval(id="sweep-tick", interval=REFRESH_MILLISECONDS, disabled=_has_ended(sweep)),
        html.Div(_content(sweep, address), id="sweep"),
    ]


def connect(app: Dash, repository: RunRepository) -> None:
    @app.callback(
        Output("sweep", "children"),
        Output("sweep-tick", "disabled"),
        Input("sweep-tick", "n_intervals"),
        State("sweep-address", "data"),
        prevent_initial_call=True,
    )
    def refresh(_: int, link: str) -> tuple[Any, Any]:
        try:
            found = repository.sweep(Address.of(link))
        except Exception as error:
            return parts.notice(describe_error(error)), no_update
        return (
            (_content(found, Address.of(link)), _has_ended(found)) if found else (no_update, True)
        )


def _has_ended(sweep: Sweep) -> bool:
    """Returns whether the sweep has been idle for longer than a pause between experiments."""
    last = max(each.span.end for each in sweep.experiments)
    return time.time() - last > max(QUIET_SECONDS, 2 * max(sweep.idle))


def _content(sweep: Sweep, address: Address) -> list[Part]:
    def linked(run_id: str) -> Part:
        return dcc.Link(run_id, href=replace(address, run_id=run_id).link)

    is_live = any(each.state == "running" for each in sweep.experiments)
    name = html.H1(
        [sweep.name, parts.tag("sweep"), parts.state_tag("running") if is_live else None]
    )
    title = html.Div([name, parts.note(facts(sweep))])
    compare = dcc.Link("Compare with…", href=comparison_link(address, None), className="button")
    actions = html.Div(
        [*parts.attempt_links(address, sweep.diagnosis), compare], className="actions"
    )
    return [html.Header([title, actions], className="title"), *body(sweep, linked)]


def facts(sweep: Sweep) -> str:
    count, began = len(sweep.experiments), when(sweep.experiments[0].span.start)
    return f"{counted(count, 'experiment')} · {answer.size_of(sweep.diagnosis)} · began {began}"


def body(sweep: Sweep, named: Naming = html.B) -> list[Part]:
    found = sweep.diagnosis
    blocks = {
        "The whole sweep": parts.bullets(text.overview(sweep)),
        "What to do": parts.bullets(found.advice),
    }
    savings = [text.saving(sweep, each) for each in sweep.savings]
    odd = [
        html.Li([named(each.run_id), f": {'; '.join(each.reasons)}."])
        for each in sweep.outliers[:MOST_OUTLIERS]
    ]
    asked = answer.predictions(found.what_if, found.step_seconds.mean) if sweep.is_asked else None
    sides = [
        parts.card(
            "What would save most",
            parts.table(("Change", ">Saves", ">Where"), savings, "savings") if savings else None,
            parts.note(*["No change is predicted to save much."] * (not savings)),
            id="savings",
        ),
        parts.card("Outliers", html.Ul(odd) if odd else parts.note("None."), id="outliers"),
    ]
    return [
        html.Div(answer.card(found, blocks, {}), id="answer"),
        html.Div(sides, className="sides"),
        parts.card("What if", asked) if asked else None,
        parts.card("Experiments", _strip(sweep), *_table(sweep, named), id="experiments"),
    ]


def _strip(sweep: Sweep) -> Part:
    """Draws the sweep's timeline: a cell for each experiment, and a gap where nothing trained."""
    if len(sweep.experiments) > MOST_CELLS or not sweep.inner_seconds:
        return None
    start, cells = sweep.experiments[0].span.start, []
    for each in sweep.experiments:
        left, width = (
            (each.span.start - start) / sweep.inner_seconds,
            each.span.seconds / sweep.inner_seconds,
        )
        place = {"left": f"{left:.2%}", "width": f"{width:.2%}"}
        key = "stalled" if each.diagnosis.stall else OF_VERDICT[each.diagnosis.verdict].key
        cells.append(html.Span(className=key, style=place, title=each.run_id))
    said = "From start to end, by verdict. Gaps are idle time."
    return html.Div([html.Div(cells, className="strip"), parts.note(said)])


def _table(sweep: Sweep, named: Naming) -> list[Part]:
    odd = {each.run_id for each in sweep.outliers}
    longest = max(each.span.seconds for each in sweep.experiments) or 1.0

    def row(each: Experiment, idle: float) -> list[Part]:
        found, tags = each.diagnosis, [parts.tag("outlier", "alarm")] * (each.run_id in odd)
        tags += [parts.state_tag(each.state)] * (not each.has_ended_well)
        is_stalled = found.stall is not None
        why = parts.verdict_details(found.verdict, found.cause, found.confidence, is_stalled)
        return [
            [named(each.run_id), *tags],
            [
                parts.verdict_name(found.verdict, found.cause, is_stalled),
                html.Span(f" {why}", className="note"),
            ],
            parts.share_bar(found.shares, found.cause, each.span.seconds / longest),
            duration(each.span.seconds),
            duration(idle) if idle else UNKNOWN,
            f"{found.steps.count or 0:,}",
            duration(found.step_seconds.mean) if found.step_seconds.mean else UNKNOWN,
        ]

    hidden = len(sweep.experiments) - MOST_ROWS
    return [
        parts.table(HEADINGS, map(row, sweep.experiments[:MOST_ROWS], sweep.idle), "runs"),
        parts.note(*[f"{hidden:,} more are in `telemetry diagnose --details`."] * (hidden > 0)),
    ]
