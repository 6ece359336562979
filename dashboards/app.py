"""Puts the pages together as one WSGI application."""

from collections.abc import Collection
from typing import Any
from uuid import uuid4
from wsgiref.types import WSGIApplication

from dash import ClientsideFunction, Dash, Input, Output, dcc, html

from dashboards import addresses, report_routes
from dashboards.addresses import Address
from dashboards.failures import describe_error
from dashboards.live_reports import LiveReports
from dashboards.middleware import AccessMiddleware
from dashboards.pages import cluster, compare, parts, recovery, report, run, runs, sweep
from dashboards.pages.parts import Part
from dashboards.repository import RunRepository
from dashboards.view_choices import ViewChoice, ViewChoices

ANY_PREFIX = "/any-prefix/"
SECTIONS = {
    "runs": addresses.RUNS,
    "compare": addresses.COMPARE,
    "cluster": addresses.CLUSTER,
    "report": addresses.REPORT,
}
CLUSTER_CHOICES = ViewChoices({"search": ViewChoice("node-search")})
INDEX = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title><link rel="icon" href="assets/icon.svg">{%css%}</head>
<body>{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}</footer></body>
</html>"""


class _RelativeDash(Dash):
    """A Dash app whose URLs are relative, so that it works behind any proxy with no setting.

    Dash accepts only an absolute prefix, so it is given a placeholder, which is replaced here.
    """

    def interpolate_index(self, *pieces: Any, **named: Any) -> str:
        page = str(super().interpolate_index(*pieces, **named))  # type: ignore[no-untyped-call]
        return page.replace(ANY_PREFIX, "./").replace(ANY_PREFIX.replace("/", r"\u002f"), "./")


def build_app(
    repository: RunRepository, logins: Collection[str] = (), reports: LiveReports | None = None
) -> WSGIApplication:
    """Builds the application. Without Prometheus there are no `reports`."""
    app: Dash = _RelativeDash(
        __name__,
        title="telemetry",
        update_title="",
        index_string=INDEX,
        routes_pathname_prefix="/",
        requests_pathname_prefix=ANY_PREFIX,
        assets_ignore="standalone.js",
        suppress_callback_exceptions=True,
        serve_locally=True,
    )
    links = [dcc.Link(key.title(), href=link, id=f"to-{key}") for key, link in SECTIONS.items()]
    brand = dcc.Link("telemetry", href=addresses.RUNS, className="brand")
    app.layout = html.Div(
        [
            dcc.Location(id="url", refresh=False),
            dcc.Store(id="opened"),  # The address of the page, as it was built.
            html.Nav(html.Div([brand, *links])),
            html.Main(parts.note("Reading…"), id="page"),
        ]
    )
    app.clientside_callback(
        ClientsideFunction("telemetry", "navigate"),
        [Output(f"to-{key}", "className") for key in SECTIONS],
        Input("url", "search"),
    )

    app.clientside_callback(
        ClientsideFunction("telemetry", "toOpen"), Output("opened", "data"), Input("url", "search")
    )

    @app.callback(Output("page", "children"), Input("opened", "data"))
    def route(search: str | None) -> Part:
        try:  # With a new key, even the same address gets new controls and charts.
            return html.Div(_page(repository, search or "", reports is not None), key=uuid4().hex)
        except Exception as error:
            back = dcc.Link("See all runs", href=addresses.RUNS, className="button")
            again = recovery.reload_with_prometheus(repository)
            return parts.empty(
                "This cannot be shown", parts.notice(describe_error(error)), back, again
            )

    for page in (runs, run, sweep, compare, cluster, recovery):
        page.connect(app, repository)
    CLUSTER_CHOICES.connect(app)
    if reports:
        report.connect(app, reports)
    report_routes.connect(app.server, reports)
    return AccessMiddleware(app.server, logins, app.csp_hashes())


def _page(repository: RunRepository, search: str, has_reports: bool) -> Part:
    query = addresses.query_of(search)
    if "run" in query:
        address = Address.of(search)
        found = repository.sweep(address)
        return sweep.page(found, address) if found else run.page(repository, address, query)
    if query.get("page") == "compare":
        sides = compare.page(repository, *(addresses.compared_run(query, side) for side in "ab"))
        return [*sides, recovery.reload_with_prometheus(repository)]
    if query.get("page") == "report":
        return report.page(query) if has_reports else report.without_prometheus()
    if query.get("page") == "cluster":
        return CLUSTER_CHOICES.restored(cluster.page(), query)
    return runs.page(query)
