"""A run's page as one file that needs no server and no network."""

import json
from html import escape
from importlib.resources import files
from pathlib import Path

from dash import dcc, html
from plotly.offline import get_plotlyjs

from collectors import VERSION
from dashboards.pages import answer, parts, sections
from dashboards.pages.parts import Part
from dashboards.views import View
from telemetry.diagnosis import Diagnosis
from telemetry.errors import TelemetryError
from telemetry.run import Run

POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def write_page(path: Path, run: Run, diagnosis: Diagnosis) -> None:
    try:
        path.write_text(page(View.of(run, diagnosis)), encoding="utf-8", errors="replace")
    except OSError as error:
        raise TelemetryError(f"cannot write {path}: {error.strerror}.") from None


def page(view: View) -> str:
    found, assets = view.diagnosis, files("dashboards") / "assets"
    facts = [answer.size_of(found), f"began {parts.when(view.origin)}"]
    facts += [f"attempt {found.attempt} of {found.attempts}"] * (found.attempts > 1)
    title = html.Div([html.H1(found.run_id), parts.note(" · ".join(facts))])
    body = [
        html.Header(title, className="title"),
        *sections.body(view, {}),
        parts.note(
            f"Made by telemetry {VERSION}. Drag across a chart to zoom; double-click to undo."
        ),
    ]
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(found.run_id)} · telemetry</title>
<link rel="icon" href="data:,">
<style>{(assets / "style.css").read_text("utf-8")}</style>
</head>
<body>
<main>{_markup(body)}</main>
<script>{get_plotlyjs()}</script>
<script>{(assets / "standalone.js").read_text("utf-8")}</script>
</body>
</html>
"""


def _markup(part: Part) -> str:
    if part is None:
        return ""
    if isinstance(part, list | tuple):
        return "".join(map(_markup, part))
    if isinstance(part, str | int | float):
        return escape(str(part))
    properties = dict(part.to_plotly_json()["props"])
    children, name = properties.pop("children", None), type(part).__name__.lower()
    if isinstance(part, dcc.Graph):
        figure = {**properties.pop("figure"), "config": properties.pop("config")}
        if "data" not in figure:
            return ""
        name, properties["data-figure"] = "div", json.dumps(figure, separators=(",", ":"))
    properties["class"] = properties.pop("className", None)
    properties["style"] = ";".join(map(":".join, properties.get("style", {}).items()))
    attributes = "".join(f' {key}="{escape(value)}"' for key, value in properties.items() if value)
    return f"<{name}{attributes}>{_markup(children)}</{name}>"
