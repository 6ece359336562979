"""The body of a run's page, which the dashboard and the HTML report share."""

from collections.abc import Mapping

from dash import html

from dashboards.figures.curves import curves_by_step
from dashboards.figures.flame import flame_graph
from dashboards.figures.frame import Chart
from dashboards.figures.ranks import ranks_by_time
from dashboards.figures.scatter import step_against_traffic
from dashboards.figures.shares import shares_over_time
from dashboards.figures.timeline import timeline
from dashboards.pages import answer, parts
from dashboards.pages.parts import Part
from dashboards.views import View

CHARTS = ("shares", "flame", "timeline", "scatter", "ranks")


def charts(view: View, node: str | None = None) -> dict[str, Chart]:
    found = (
        shares_over_time(view),
        flame_graph(view, node),
        timeline(view, node),
        step_against_traffic(view),
        ranks_by_time(view),
    )
    return dict(zip(CHARTS, found, strict=True))


def summary(view: View) -> Part:
    """Builds the summary card. It needs the whole run, to say whether training has levelled off."""
    chart = curves_by_step(view)
    plots = [parts.graph("curves", chart.figure), parts.note(*chart.notes)] if chart.figure else []
    flags = parts.note("The flags are those of `telemetry diagnose`.")
    return parts.card("Summary of the whole run", answer.details(view), flags, *plots)


def body(
    view: View,
    controls: Mapping[str, Part],
    whole: View | None = None,
    node: str | None = None,
    predictions: Part = None,
) -> list[Part]:
    """Builds the page's sections. `controls` maps a section's id to what goes under its heading.

    If the view is of a span, `whole` is the run's. `predictions` replace the diagnosis's own.
    """
    diagnosis, drawn = view.diagnosis, charts(view, node)

    def chart(title: str, key: str, *more: Part) -> Part:
        figure = parts.graph(key, drawn[key].figure)
        notes = html.Div(parts.note(*drawn[key].notes), id=f"{key}-notes")
        legend = html.Div(parts.legend(drawn[key].legend), id=f"{key}-legend")
        content = (controls.get(key), legend, figure, notes, *more)
        return parts.card(title, *content, id=f"{key}-card", hidden=drawn[key].is_empty)

    if predictions is None:
        predictions = answer.predictions(diagnosis.what_if, diagnosis.step_seconds.mean)
    nodes = html.Div(answer.nodes(view, node), id="nodes")
    return [
        html.Div(answer.verdict(diagnosis), id="answer"),
        chart("Where the step goes", "shares"),
        chart("Flame graph", "flame"),
        parts.card("What if", controls.get("predictions"), html.Div(predictions, id="predictions")),
        html.Div(summary(whole or view), id="summary"),
        chart("Steps and hardware", "timeline", nodes),
        chart("Ranks over time", "ranks"),
        chart("Step time against network I/O", "scatter"),
    ]
