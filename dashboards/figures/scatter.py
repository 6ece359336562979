"""Step time against network throughput."""

from dataclasses import replace

import numpy as np

from collectors.metrics import LINK_BYTES, RECEIVE, TRANSMIT
from dashboards.figures import downsampling, frame
from dashboards.figures.frame import Chart, Spec
from dashboards.resources import NETWORK, NEUTRAL_COLOUR
from dashboards.views import View
from telemetry.analysis.evidence.traffic import (
    SHORTEST_POINT_SECONDS,
    describe_correlation,
    group_steps,
)
from telemetry.text.units import bit_rate

MOST_POINTS = 500
HOW_TO_READ = (
    "Any slow step has low throughput, so ignore the slope: the nearer the points lie to the "
    "link's ceiling, the more of each step is spent on the wire."
)


def step_against_traffic(view: View) -> Chart:
    """Draws the scatter, with the correlation under it. A single process has neither."""
    if view.is_single_process:
        return Chart(None)
    chart = _scatter(view)
    return replace(chart, notes=[*chart.notes, *describe_correlation(view.diagnosis.network)])


def _scatter(view: View) -> Chart:
    found, table = view.diagnosis.network, view.steady
    node = next((node for node in view.run.nodes if node.name == found.node), None)
    if not len(table) or node is None or found.link is None:
        return Chart(None, ["It takes steps, and a link that was seen to carry their traffic."])
    edges, steps, lengths = group_steps(table, node.name, SHORTEST_POINT_SECONDS)
    sent, received = found.transmit_bytes_per_step or 0.0, found.receive_bytes_per_step or 0.0
    way, verb = (TRANSMIT, "Sent") if sent >= received else (RECEIVE, "Received")
    moved = node.counters.increases(LINK_BYTES, edges, link=found.link, direction=way)
    if moved is None or not (known := np.isfinite(moved) & (steps * lengths > 0)).any():
        return Chart(None, ["Too few samples of the link fell within these steps."])
    seconds, rates = lengths[known] / steps[known], moved[known] / lengths[known]
    shown = downsampling.extremes(seconds, MOST_POINTS)
    ceiling = view.ceiling_of(found.link)
    widest, tallest = 1.12 * max(rates.max(), ceiling or 0.0), 1.25 * seconds.max()
    x_scale, x_unit = frame.unit_for(widest, frame.BITS)
    y_scale, y_unit = frame.unit_for(tallest, frame.TIME)
    curve = np.geomspace(seconds.min() / 8, tallest, 60)
    guide = {"mode": "lines", "hoverinfo": "skip"}
    traces: list[Spec] = [
        {
            "name": "Steps",
            "mode": "markers",
            "x": frame.numbers(rates[shown] / x_scale),
            "y": frame.numbers(seconds[shown] / y_scale),
            "marker": {"color": NETWORK.colour, "size": 8, "opacity": 0.75},
            "hovertemplate": f"%{{y:,}} {y_unit} at %{{x:,}} {x_unit}<extra></extra>",
        },
        {
            "name": "Same bytes a step",
            "x": frame.numbers(max(sent, received) / curve / x_scale),
            "y": frame.numbers(curve / y_scale),
            "line": {"color": NEUTRAL_COLOUR, "width": 1, "dash": "dot"},
            **guide,
        },
    ]
    if ceiling:
        place = {"x": [ceiling / x_scale] * 2, "y": [0, tallest / y_scale]}
        line = {"color": NEUTRAL_COLOUR, "width": 1.5, "dash": "dash"}
        traces.append({"name": f"Ceiling, {bit_rate(ceiling)}", **place, "line": line, **guide})
    title = frame.escaped(f"{verb} on {found.link} of {node.name} ({x_unit})")
    layout = frame.layout(
        300,
        xaxis=frame.axis(title, range=[0, widest / x_scale]),
        yaxis=frame.axis(f"Step time ({y_unit})", range=[0, tallest / y_scale]),
    )
    notes = [HOW_TO_READ] + ["This link was never busy long enough to show its ceiling."] * (
        not ceiling
    )
    return Chart({"data": traces, "layout": layout}, notes)
