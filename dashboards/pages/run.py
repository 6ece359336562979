"""A run's page. Its controls are made once, so a refresh keeps the zoom and every choice."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from dashboards.addresses import Address, comparison_link
from dashboards.failures import describe_error
from dashboards.figures.frame import clock
from dashboards.pages import answer, parts, recovery, sections, what_if
from dashboards.pages.parts import Part
from dashboards.repository import OpenRun, RunRepository
from dashboards.spans import chosen_span
from dashboards.view_choices import ViewChoice, ViewChoices
from dashboards.views import View
from telemetry.sweeps.members import sweep_name
from telemetry.text.report import when

REFRESH_MILLISECONDS = 3000
ZOOMABLE = ("shares", "timeline", "ranks")
CHOICES = ViewChoices(
    {
        "from": ViewChoice("span-start"),
        "to": ViewChoice("span-end"),
        "node": ViewChoice("node"),
        **{f"if_{kind}": ViewChoice(f"if-{kind}") for kind in what_if.KINDS},
    },
    base="address",
)


def page(repository: RunRepository, address: Address, query: Mapping[str, str]) -> Part:
    opened = repository.open(address)
    whole = opened.view
    address = replace(address, run_id=whole.run.run_id)  # `latest` must not move on under a zoom.
    node = parts.field("Node", parts.choice("node", _node_names(whole), ""))
    is_log_alone = whole.run.is_finished and not any(n.counters.traces for n in whole.run.nodes)
    problem = html.Div(id="span-problem")
    controls = {
        "shares": html.Div([_zoom_controls(), problem]),
        "predictions": what_if.controls(whole),
        "timeline": html.Div(node, className="controls corner", hidden=is_log_alone),
        "ranks": html.P("Click a row to open its node above.", className="note corner"),
    }
    chosen, notices = CHOICES.restore(list(controls.values()), query)
    view, problem.children = _zoomed(repository, opened, address, chosen["from"], chosen["to"])
    predicted = what_if.predicted(view, [chosen[f"if_{kind}"] for kind in what_if.KINDS])
    said = html.Span(_describe_span(view), id="span-said")
    return [
        dcc.Store(id="address", data=address.link),
        dcc.Store(id="stamp", data=opened.stamp),
        dcc.Interval(id="run-tick", interval=REFRESH_MILLISECONDS, disabled=_has_ended(opened)),
        html.Div(_heading(opened, address), id="heading"),
        html.Div(id="trouble"),
        *notices,
        html.Div(
            [said, html.Button("Show the whole run", id="whole")],
            id="zoomed",
            hidden=not view.is_part,
            role="status",
        ),
        *sections.body(view, controls, whole, chosen["node"], predicted),
    ]


def _zoomed(
    repository: RunRepository, opened: OpenRun, address: Address, start: str | None, end: str | None
) -> tuple[View, Part]:
    """Returns the view of a span. If there is no such span, returns the whole run and a notice."""
    try:
        span = chosen_span(start, end, opened.view.seconds.end)
    except ValueError as error:
        return opened.view, parts.notice(f"{error} This is the whole run.")
    return repository.zoom(opened, address, span) if span else opened.view, None


def _has_ended(opened: OpenRun) -> bool:
    """Returns whether polling can stop. A run that seems killed or lost may still come back."""
    return opened.summary.state in ("finished", "failed", "imported") and not opened.notices


def _node_names(view: View) -> dict[str, str]:
    return {"": "All nodes"} | {node.name: node.name for node in view.run.nodes}


def _zoom_controls() -> Part:
    edges = [
        parts.field(name, dcc.Input(id=key, type="text", placeholder=example, debounce=True))
        for name, key, example in (
            ("from (s)", "span-start", "or 1:30"),
            ("to (s)", "span-end", "or 2h"),
        )
    ]
    hint = html.Span("Drag across a chart to diagnose that span, or zoom", className="note")
    return html.Div([hint, *edges], className="controls corner zoom")


def _heading(opened: OpenRun, address: Address) -> Part:
    summary, view = opened.summary, opened.view
    found = view.diagnosis
    facts = [answer.size_of(found, view.run.given), f"began {when(view.origin)}"]
    facts += [f"by {summary.owner}"] * bool(summary.owner) + [f"from {opened.store.kind}"]
    attempts = parts.attempt_links(address, found)
    state = summary.state if found.attempt == found.attempts else "restarted"
    compare = dcc.Link("Compare with…", href=comparison_link(address, None), className="button")
    title = html.Div(
        [html.H1([found.run_id, parts.state_tag(state)]), parts.note(" · ".join(facts))]
    )
    name = sweep_name(found.run_id)
    whole = dcc.Link(
        "Whole sweep", href=Address(f"{name}/", address.owner).link, className="button"
    )
    actions = html.Div([*attempts, whole if name else None, compare], className="actions")
    return [html.Header([title, actions], className="title"), *map(parts.notice, opened.notices)]


def _describe_span(view: View) -> str:
    if not view.is_part:
        return ""
    steps = view.diagnosis.steps
    which = (
        f", steps {steps.first:,} to {steps.last:,}" if steps.count else ", in which no step ended"
    )
    start, end = map(clock, view.seconds)
    return f"These figures are of only {start} to {end}{which}."


def connect(app: Dash, repository: RunRepository) -> None:
    def viewed(link: str, start: str | None, end: str | None) -> tuple[OpenRun, View, Part]:
        opened = repository.open(Address.of(link), renew=False)
        return opened, *_zoomed(repository, opened, Address.of(link), start, end)

    span = [Input("span-start", "value"), Input("span-end", "value")]
    CHOICES.connect(app)
    app.clientside_callback(
        ClientsideFunction("telemetry", "zoom"),
        [Output("span-start", "value"), Output("span-end", "value")]
        + [Output(key, "relayoutData") for key in ZOOMABLE],
        [Input("whole", "n_clicks")] + [Input(key, "relayoutData") for key in ZOOMABLE],
        prevent_initial_call=True,
    )
    app.clientside_callback(
        ClientsideFunction("telemetry", "openNode"),
        Output("ranks", "clickData"),
        Input("ranks", "clickData"),
        State("ranks", "figure"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("stamp", "data"),
        Output("run-tick", "disabled"),
        Output("trouble", "children"),
        Input("run-tick", "n_intervals"),
        State("address", "data"),
        State("stamp", "data"),
        prevent_initial_call=True,
    )
    def poll(_: int, link: str, stamp: str) -> tuple[Any, ...]:
        try:
            opened = repository.open(Address.of(link))
            if opened.stamp != stamp and repository.sweep(Address.of(link)):
                return no_update, True, recovery.reload()
        except Exception as error:
            return (
                no_update,
                no_update,
                parts.notice(f"{describe_error(error)} This is the last seen."),
            )
        return no_update if opened.stamp == stamp else opened.stamp, _has_ended(opened), None

    texts = ("heading", "answer", "nodes", "span-said", "span-problem")
    outputs = [
        *((key, "children") for key in texts),
        *((key, name) for key in sections.CHARTS for name in ("figure", "style")),
        *((f"{key}-{part}", "children") for key in sections.CHARTS for part in ("legend", "notes")),
        *((f"{key}-card", "hidden") for key in sections.CHARTS),
        ("zoomed", "hidden"),
        ("node", "options"),
    ]

    @app.callback(
        [Output(*output) for output in outputs],
        [Input("stamp", "data"), *span, Input("node", "value")],
        State("address", "data"),
        prevent_initial_call=True,
    )
    def redraw(_: str, start: str | None, end: str | None, node: str, link: str) -> list[Any]:
        try:
            opened, view, problem = viewed(link, start, end)
            values = _values(opened, view, Address.of(link), node)
            values["span-problem", "children"] = problem
        except Exception as error:
            values = {("answer", "children"): parts.notice(describe_error(error))}
        return [values.get(output, no_update) for output in outputs]

    @app.callback(
        Output("summary", "children"),
        Input("stamp", "data"),
        State("address", "data"),
        prevent_initial_call=True,
    )
    def summarize(_: str, link: str) -> Part:
        try:
            return sections.summary(viewed(link, None, None)[1])
        except Exception as error:
            return parts.notice(describe_error(error))

    @app.callback(
        Output("predictions", "children"),
        [Input("stamp", "data"), *span] + [Input(f"if-{kind}", "value") for kind in what_if.KINDS],
        State("address", "data"),
        prevent_initial_call=True,
    )
    def predict(_: str, start: str | None, end: str | None, *values: Any) -> Part:
        try:
            return what_if.predicted(viewed(values[-1], start, end)[1], list(values[:-1]))
        except Exception as error:
            return parts.notice(describe_error(error))


def _values(opened: OpenRun, view: View, address: Address, node: str) -> dict[tuple[str, str], Any]:
    names = _node_names(opened.view)
    values = {
        ("heading", "children"): _heading(opened, address),
        ("answer", "children"): answer.verdict(view.diagnosis),
        ("nodes", "children"): answer.nodes(view, node),
        ("span-said", "children"): _describe_span(view),
        ("zoomed", "hidden"): not view.is_part,
        ("node", "options"): [{"label": text, "value": name} for name, text in names.items()],
    }
    for key, chart in sections.charts(view, node).items():
        values[key, "figure"] = chart.figure or {}
        values[key, "style"] = parts.graph_style(chart.figure)
        values[f"{key}-notes", "children"] = parts.note(*chart.notes)
        values[f"{key}-legend", "children"] = parts.legend(chart.legend)
        values[f"{key}-card", "hidden"] = chart.is_empty
    return values
