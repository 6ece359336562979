"""Layout, axes and number formats for all figures. Backgrounds are transparent, for any theme."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dashboards.resources import NEUTRAL_COLOUR
from telemetry.models.counters import Floats, Span

Spec = dict[str, Any]
Units = Sequence[tuple[float, str]]

CONFIG: Spec = {
    "displayModeBar": False,
    "showSendToCloud": False,
    "showTips": False,
    "doubleClick": "autosize",
    "doubleClickDelay": 400,
    "responsive": True,
}
FONT = "Inter, system-ui, sans-serif"
GRID = "rgba(128,136,150,0.18)"
TIME: Units = ((1e-3, "ms"), (1, "s"))
BITS: Units = tuple((1000**n / 8, f"{p}bit/s") for n, p in enumerate("kMGT", 1))
BYTES: Units = tuple((1000**n, f"{p}B/s") for n, p in enumerate("kMGT", 1))
TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800)
MOST_TICKS = 10
AXIS_LETTERS = 105  # On a narrow screen, the style sheet shows every second or third label.


@dataclass(frozen=True)
class Chart:
    figure: Spec | None  # None where there is nothing to draw, and the notes say why.
    notes: list[str] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)  # Colours by name, if Plotly draws none.

    @property
    def is_empty(self) -> bool:
        """Whether it does not apply to the run, so that its card is left out."""
        return self.figure is None and not self.notes


def escaped(text: str) -> str:
    """Escapes the tags, links and `%{...}` templates that Plotly would interpret in any text."""
    return html.escape(text, quote=False).replace("%{", "%&#123;")


def numbers(values: ArrayLike, digits: int = 4) -> list[float | None]:
    """Rounds values to keep the JSON short. NaN becomes None, which Plotly draws as a gap."""
    flat = np.asarray(values, float).tolist()
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in flat]


def times(seconds: ArrayLike) -> list[float | None]:
    return numbers(np.round(np.asarray(seconds, float), 3), 12)


def unit_for(largest: float, units: Units) -> tuple[float, str]:
    """Returns the scale and name of the largest unit in which a value is at least 2."""
    return next((unit for unit in reversed(units) if largest >= 2 * unit[0]), units[0])


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def clock(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds, 1), 60)
    parts = ((minutes // 60, "h"), (minutes % 60, "min"), (round(rest, 1), "s"))
    return " ".join(f"{count:g} {unit}" for count, unit in parts if count)


def layout(height: int, **more: Any) -> Spec:
    return {
        "height": height,
        "margin": {"l": 60, "r": 16, "t": 28, "b": 46},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": FONT, "size": 12, "color": NEUTRAL_COLOUR},
        "hoverlabel": {"bgcolor": "#232935", "bordercolor": "#232935", "font": {"color": "#fff"}},
        # If it stood on the plot, it would stay where it was when a window is widened.
        "legend": legend(1) | {"yref": "container", "yanchor": "top"},
        **more,
    }


def legend(top: float) -> Spec:
    place = {"x": 1, "xanchor": "right", "y": top, "yanchor": "bottom"}
    return {"orientation": "h", "traceorder": "normal", "uirevision": "kept", **place}


def axis(title: str, **more: Any) -> Spec:
    return {
        "title": {"text": title, "standoff": 8, "font": {"size": 12}},
        "gridcolor": GRID,
        "zerolinecolor": GRID,
        "rangemode": "tozero",
        "fixedrange": True,
        "exponentformat": "none",
        "separatethousands": True,
        **more,
    }


def _ticks(span: Span) -> Floats:
    """Returns round times within a span, as many as leave room for their labels."""
    hours = math.ceil(span.seconds / MOST_TICKS / 21600)
    for step in (*TICK_SECONDS, *(21600 * hours * times for times in (1, 2, 4))):
        if step >= span.seconds / MOST_TICKS:
            ticks = np.arange(math.ceil(span.start / step), span.end // step + 1) * step
            longest = max((len(clock(tick)) for tick in ticks.tolist()), default=0)
            if (longest + 2) * span.seconds / step <= AXIS_LETTERS:
                break
    return np.asarray(ticks, float)


def time_axis(span: Span, **more: Any) -> Spec:
    """Returns an axis whose values are seconds, labelled in the units that suit the span."""
    ticks = _ticks(span)
    return axis(
        "Time since the run began",
        range=list(span),
        fixedrange=False,
        showgrid=False,
        zeroline=False,
        ticks="outside",
        tickcolor=GRID,
        tickangle=0,
        tickvals=times(ticks),
        ticktext=list(map(clock, ticks.tolist())),
        hoverformat=",.1f",
        unifiedhovertitle={"text": "%{x:,.1f} s"},
        **more,
    )


def panel_title(text: str, top: float) -> Spec:
    return label(text, 0, top, xref="paper", yanchor="bottom", yshift=4, font={"size": 13})


def label(text: str, x: float, y: float, **more: Any) -> Spec:
    place = {"x": x, "y": y, "xanchor": "left", "yanchor": "top", "yref": "paper"}
    return {"text": text, "showarrow": False, "font": {"size": 11}, **place, **more}
