"""Loss, scores and learning rate against the step."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from dashboards.figures import downsampling, frame
from dashboards.figures.frame import Chart, Spec
from dashboards.resources import NEUTRAL_COLOUR
from dashboards.views import View
from telemetry.models.counters import Floats
from telemetry.models.run import Curve
from telemetry.summary import schedule
from telemetry.summary.progress import judged_curves
from telemetry.summary.trends import LARGEST, judged_points, smoothed
from telemetry.text.units import counted

MOST_POINTS, SMOOTH_POINTS, MARKED_POINTS = 600, 60, 40
MOST_LINES, MOST_SCORES, LONGEST_NAME = 4, 3, 24
PANEL_PIXELS, GAP_PIXELS, LEGEND_ROW_PIXELS = 150, 56, 19
LISTED = {"orientation": "v", "x": 0, "xanchor": "left", "tracegroupgap": 0}
LOG_RANGE = 5  # Over a wider one, a linear axis would show only the first fall.
# By whether a curve is of evaluation. None of the colours is a resource's.
COLOURS = {False: ("#7b74e6", NEUTRAL_COLOUR), True: ("#d55e00", "#c2458f")}
DASHES = ("solid", "dot")


def _panels(view: View) -> Iterator[tuple[str, list[Curve]]]:
    """Yields each panel's title and curves. Scores share a panel only if their scales match."""
    judged = judged_curves(view.run.curves)
    yield "Loss", [each for each in judged if each.kind == "loss"][:MOST_LINES]
    scores: dict[tuple[str, bool], list[Curve]] = {}
    for each in judged:
        if each.kind != "loss":
            scores.setdefault((each.kind, bool(each.values.max() > 1)), []).append(each)
    for (kind, _), curves in list(scores.items())[:MOST_SCORES]:
        yield kind.capitalize(), curves[:MOST_LINES]
    rates = (each for each in view.run.curves if each.kind == schedule.KIND and each.steps.size)
    yield "Learning rate", list(rates)[:MOST_LINES]


def curves_by_step(view: View) -> Chart:
    panels = [(title, curves) for title, curves in _panels(view) if curves]
    if not panels:
        return Chart(None)
    # Each legend is a list between its title and its panel, so it takes the same room at any width.
    legends = np.array([LEGEND_ROW_PIXELS * len(curves) + 10 for _, curves in panels])
    bottoms = np.cumsum(legends + PANEL_PIXELS + GAP_PIXELS) - GAP_PIXELS
    inner = int(bottoms[-1])
    layout = frame.layout(inner + 74, showlegend=True, annotations=[], shapes=[])
    traces: list[Spec] = []
    for row, (title, curves) in enumerate(panels):
        n, top = str(row + 1) if row else "", 1 - int(bottoms[row] - PANEL_PIXELS) / inner
        points = list(map(_finite, curves))
        values = np.concatenate([values for _, values in points])
        is_log = title == "Loss" and 0 < LOG_RANGE * values.min(initial=np.inf) < values.max(
            initial=0
        )
        x_title = "Step" * (row == len(panels) - 1)
        layout[f"xaxis{n}"] = frame.axis(
            x_title,
            anchor=f"y{n}",
            matches="x" if row else None,
            showgrid=False,
            rangemode="normal",
        )
        layout[f"yaxis{n}"] = frame.axis(
            "log scale" if is_log else "",
            anchor=f"x{n}",
            domain=[max(top - PANEL_PIXELS / inner, 0), top],
            type="log" if is_log else "linear",
            rangemode="tozero" if curves[0].kind == schedule.KIND else "normal",
            tickformat="~g",
            **_log_ticks(values) if is_log else {"nticks": 6},
        )
        layout[f"legend{n}"] = frame.legend(top) | LISTED
        layout["annotations"].append(
            frame.panel_title(f"<b>{title}</b>", top + int(legends[row]) / inner)
        )
        axes = {"xaxis": f"x{n}", "yaxis": f"y{n}", "legend": f"legend{n}"}
        styles = {role: product(DASHES, colours) for role, colours in COLOURS.items()}
        for curve, pair in zip(curves, points, strict=True):
            dash, colour = next(styles[curve.is_evaluation])
            style = {"color": colour, "width": 2, "dash": dash}
            traces += [trace | axes for trace in _traces(curve, *pair, style)]
    _mark_plateau_and_overfitting(view, layout, len(panels))
    notes = ["Thick lines are smoothed."] * any("opacity" in trace for trace in traces)
    if hidden := len(view.run.curves) - sum(len(curves) for _, curves in panels):
        notes.append(f"{counted(hidden, 'more curve')} not drawn.")
    return Chart({"data": traces, "layout": layout}, notes)


def _log_ticks(values: Floats) -> Spec:
    decades = float(np.ptp(np.log10(values)))
    return {"dtick": "D2" if decades < 2 else math.ceil(decades / 6)}


def _finite(curve: Curve) -> tuple[Floats, Floats]:
    steps, values = judged_points(curve)
    return steps[np.abs(values) < LARGEST], values[np.abs(values) < LARGEST]


def _traces(curve: Curve, steps: Floats, values: Floats, style: Spec) -> Iterator[Spec]:
    role = "" if curve.kind == schedule.KIND else " (evaluation)" * curve.is_evaluation
    name = frame.escaped(curve.name[:LONGEST_NAME]) + role
    rows = downsampling.extremes(values, MOST_POINTS)
    line: Spec = {
        "name": name,
        "legendgroup": name,
        "x": frame.numbers(steps[rows], 12),
        "y": frame.numbers(values[rows]),
        "mode": "lines+markers" if len(steps) <= MARKED_POINTS else "lines",
        "line": style,
        "hovertemplate": f"{name} %{{y:.4~g}} at step %{{x:,}}<extra></extra>",
    }
    if curve.kind == schedule.KIND or len(steps) < 4 * SMOOTH_POINTS:
        yield line
        return
    yield line | {"opacity": 0.35, "line": style | {"width": 1}, "showlegend": False}
    middles, levels = smoothed(steps, values, SMOOTH_POINTS)
    yield line | {
        "name": f"{name}, smoothed",
        "x": frame.numbers(middles, 12),
        "y": frame.numbers(levels),
        "hovertemplate": f"{name}, smoothed: %{{y:.4~g}} at step %{{x:,}}<extra></extra>",
    }


def _mark_plateau_and_overfitting(view: View, layout: Spec, panels: int) -> None:
    found = view.summary.progress
    onsets = (("Level", found.level_from_step), ("Overfitting", found.overfitting_from_step))
    last = max((each.last_step for each in found.curves), default=0)
    for row, (name, step) in enumerate(pair for pair in onsets if pair[1] is not None):
        assert step is not None
        line = {"color": NEUTRAL_COLOUR, "width": 1.5, "dash": "dash"}
        for n in ("", *range(2, panels + 1)):
            place = {"x0": step, "x1": step, "yref": f"y{n} domain", "y0": 0, "y1": 1}
            layout["shapes"].append({"type": "line", **place, "line": line})
        side = {"xanchor": "right" if step > last / 2 else "left", "yref": "y domain"}
        label = frame.label(f" {name} from here ", step, 1, yshift=-16 * row, **side)
        layout["annotations"].append(label)
