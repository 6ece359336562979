"""A run's page as one file that needs no server and no network."""

import json
from dataclasses import replace
from html import escape
from importlib.resources import files
from pathlib import Path

from dash import dcc, html
from plotly.offline import get_plotlyjs

from collectors import VERSION
from dashboards.pages import answer, parts, sections, sweep
from dashboards.pages.parts import Part
from dashboards.views import View
from telemetry.errors import TelemetryError
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import Run
from telemetry.summary.saved import Saved
from telemetry.sweeps.whole import Sweep
from telemetry.text.report import when

POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def run_page(run: Run, diagnosis: Diagnosis, saved: Saved | None = None) -> str:
    return page(replace(View.of(run, diagnosis), saved=saved))


def sweep_page(found: Sweep) -> str:
    return _document(found.name, sweep.facts(found), sweep.body(found), has_charts=False)


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise TelemetryError(f"cannot write {path}: {error.strerror}.") from None


def page(view: View) -> str:
    found = view.diagnosis
    facts = [answer.size_of(found, view.run.given), f"began {when(view.origin)}"]
    facts += [f"attempt {found.attempt} of {found.attempts}"] * (found.attempts > 1)
    return _document(found.run_id, " · ".join(facts), sections.body(view, {}), has_charts=True)


def _document(name: str, facts: str, content: list[Part], has_charts: bool) -> str:
    assets = files("dashboards") / "assets"
    hint = " Drag across a chart to zoom; double-click to undo." * has_charts
    body = [
        html.Header(html.Div([html.H1(name), parts.note(facts)]), className="title"),
        *content,
        parts.note(f"Made by telemetry {VERSION}.{hint}"),
    ]
    scripts = (get_plotlyjs(), (assets / "standalone.js").read_text("utf-8")) if has_charts else ()
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(name)} · telemetry</title>
<link rel="icon" href="data:,">
<style>{(assets / "style.css").read_text("utf-8")}</style>
</head>
<body>
<main>{_markup(body)}</main>
{"".join(f"<script>{script}</script>" for script in scripts)}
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
    if properties.pop("hidden", False):
        return ""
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
