"""Small components that several pages use. They never interpret their text as HTML."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dash import dcc, html

from dashboards.addresses import Address
from dashboards.figures.frame import CONFIG, Spec
from dashboards.resources import OF_VERDICT, named_resources, verdict_title
from telemetry.models.diagnosis import Cause, Confidence, Diagnosis, Shares, Verdict
from telemetry.text.report import NEGLIGIBLE_SHARE
from telemetry.text.units import duration

Part = Any  # A component, text, None, or a list of these.
UNKNOWN = "–"
MOST_ATTEMPTS = 12
STATES = {"running": "live", "lost": "lost from sight"}


def sentence(text: str) -> list[Part]:
    """Splits text into plain pieces and, between backticks, code."""
    pieces = text.split("`") if text.count("`") % 2 == 0 else [text]
    return [html.Code(piece) if number % 2 else piece for number, piece in enumerate(pieces)]


def bullets(texts: Iterable[str]) -> Part:
    items = [html.Li(sentence(text)) for text in texts]
    return html.Ul(items) if items else None


def notice(text: str) -> Part:
    return html.P(sentence(text), className="notice", role="alert")


def note(*texts: str) -> Part:
    return html.P(sentence(" ".join(texts)), className="note") if texts else None


def card(title: str, *children: Part, **more: Any) -> Part:
    return html.Section([html.H2(title), *children], className="card", **more)


def empty(title: str, *children: Part) -> Part:
    return html.Section([html.H2(title), *children], className="card empty")


def field(name: str, control: Part, kind: str = "", hidden: bool = False) -> Part:
    label = html.Label(name, htmlFor=control.id)
    return html.Div([label, control], className=f"field {kind}", hidden=hidden)


def choice(key: str, options: dict[str, str], value: str | None, **more: Any) -> Part:
    listed: Any = [{"label": label, "value": value} for value, label in options.items()]
    more = {"clearable": False, "searchable": len(options) > 12, **more}
    return dcc.Dropdown(listed, value, id=key, **more)


def table(headings: Sequence[str], rows: Iterable[Sequence[Part]], name: str) -> Part:
    """Builds a table. A column whose heading starts with `>` is aligned to the right.

    On a narrow screen, the style sheet may put the headings beside the cells.
    """
    kinds = ["figure" if heading.startswith(">") else None for heading in headings]
    head = [
        html.Th(heading.removeprefix(">"), className=kind, scope="col")
        for heading, kind in zip(headings, kinds, strict=True)
    ]
    body = [
        html.Tr([html.Td(cell, className=kind) for cell, kind in zip(row, kinds, strict=True)])
        for row in rows
    ]
    labels = {
        f"--heading-{number}": json.dumps(heading.removeprefix(">"), ensure_ascii=False)
        for number, heading in enumerate(headings, 1)
    }
    whole = html.Table([html.Thead(html.Tr(head)), html.Tbody(body)], className=name, style=labels)
    return html.Div(whole, className="scrolls")


def two_lines(first: Part, second: Part) -> Part:
    return [*(first if isinstance(first, list) else [first]), html.Small(second)]


def swatch(key: str) -> Part:
    return html.Span(className=f"swatch {key}")


def legend(colours: Mapping[str, str]) -> Part:
    keys = [
        html.Span([html.Span(className="swatch", style={"background": colour}), name])
        for name, colour in colours.items()
    ]
    return html.Div(keys, className="keys") if keys else None


def figures(values: Mapping[str, str]) -> Part:
    items = [html.Div([html.Dt(name), html.Dd(value)]) for name, value in values.items()]
    return html.Dl(items, className="figures")


def verdict_name(verdict: Verdict, cause: Cause | None, is_stalled: bool = False) -> Part:
    key, name = OF_VERDICT[verdict].key, verdict_title(verdict, cause)
    shown = [swatch("stalled"), "Stalled"] if is_stalled else [swatch(key), name]
    return html.Span(shown, className="verdict")


def verdict_details(
    verdict: Verdict, cause: Cause | None, confidence: Confidence, is_stalled: bool
) -> str:
    """Returns what follows a verdict's name in a table. It is empty if there is no verdict."""
    if verdict is Verdict.INCONCLUSIVE:
        return ""
    before = f"before that {verdict_title(verdict, cause)}" * is_stalled
    return " · ".join(filter(None, [before, cause, f"{confidence} confidence"]))


def tag(text: str, kind: str = "") -> Part:
    return html.Span(text, className=f"tag {kind}")


def state_tag(state: str) -> Part:
    return tag(STATES.get(state, state), state)


def attempt_links(address: Address, found: Diagnosis) -> list[Part]:
    numbers = range(max(found.attempts - MOST_ATTEMPTS, 0) + 1, found.attempts + 1)
    return [
        dcc.Link(
            f"Attempt {number}",
            href=replace(address, attempt=number).link,
            className="button chosen" if number == found.attempt else "button",
        )
        for number in (numbers if found.attempts > 1 else ())
    ]


def share_key(key: str, name: str, share: float, seconds: float | None) -> Part:
    """Builds the entry of a bar's legend for one of its cells."""
    time = html.Small(duration(seconds)) if seconds and share >= NEGLIGIBLE_SHARE else None
    return html.Span([swatch(key), name, html.B(f"{share:.0%}"), time])


def share_bar(shares: Shares, cause: Cause | None, length: float = 1.0) -> Part:
    every = [(each.key, each.name, getattr(shares, each.key)) for each in named_resources(cause)]
    return bar(every, length)


def bar(shares: Iterable[tuple[str, str, float]], length: float = 1.0) -> Part:
    """Builds a divided bar from each cell's class in the style sheet, its name and its share."""
    found = [(key, name, share) for key, name, share in shares if share >= NEGLIGIBLE_SHARE]
    said = ", ".join(f"{name} {share:.0%}" for _, name, share in found)
    cells = [html.Span(className=key, style={"flex": f"{share:.3f}"}) for key, _, share in found]
    named: dict[str, Any] = {"role": "img", "aria-label": said, "title": said}
    return html.Div(cells, className="bar", style={"width": f"{length:.1%}"}, **named)


def meter(share: float | None, key: str) -> Part:
    if share is None:
        return UNKNOWN
    filled = html.Span(className=key, style={"width": f"{min(share, 1):.0%}"})
    return html.Span([html.Span(filled, className="meter"), f"{share:.0%}"], className="metered")


def graph(key: str, figure: Spec | None) -> Part:
    config: Any = CONFIG
    return dcc.Graph(id=key, figure=figure or {}, style=graph_style(figure), config=config)


def graph_style(figure: Spec | None) -> dict[str, str]:
    """Returns a graph's CSS. An empty one is hidden and not removed, as a callback may fill it."""
    if figure is None:
        return {"height": "0", "overflow": "hidden", "visibility": "hidden"}
    return {"height": f"{figure['layout']['height']}px"}
