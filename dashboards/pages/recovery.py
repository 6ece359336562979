"""Loads a page again once what it shows has changed in kind, or can be read at last."""

from typing import Any

from dash import Dash, Input, Output, dcc, html, no_update

from dashboards.pages import parts
from dashboards.pages.parts import Part
from dashboards.repository import RunRepository

REFRESH_MILLISECONDS = 2000


def reload() -> Part:
    """Makes the browser load the page again, as soon as this is part of it."""
    return html.Meta(httpEquiv="refresh", content="0")


def reload_with_prometheus(repository: RunRepository) -> Part:
    """Reloads a page that has no timer when Prometheus is back, if it is failing now."""
    if repository.server_failure() is None:
        return None
    said = parts.note("This page will reload when Prometheus answers.")
    return html.Div(
        [
            dcc.Interval(id="recovery-tick", interval=REFRESH_MILLISECONDS),
            html.Div(said, id="recovery"),
        ]
    )


def connect(app: Dash, repository: RunRepository) -> None:
    @app.callback(
        Output("recovery", "children"),
        Input("recovery-tick", "n_intervals"),
        prevent_initial_call=True,
    )
    def poll(_: int) -> Any:
        return no_update if repository.server_failure() else reload()
