"""A heat map of ranks by time, in which one that keeps the others waiting stands out."""

import numpy as np

from dashboards.figures import downsampling, frame, marks
from dashboards.figures.frame import Chart
from dashboards.resources import NEUTRAL_COLOUR, STRAGGLER_COLOUR
from dashboards.views import View
from telemetry.analysis import thresholds
from telemetry.models.counters import Floats

MOST_ROWS, MOST_COLUMNS, MOST_LABELS = 64, 120, 16
LONGEST_NAME = 18
COLOUR_BAR = {
    "orientation": "h",
    "x": 1,
    "xanchor": "right",
    "y": 1,
    "yanchor": "bottom",
    "ypad": 4,
    "lenmode": "pixels",
    "len": 190,
    "thickness": 8,
    "outlinewidth": 0,
    "nticks": 4,
}


def lags(view: View) -> Floats:
    """By steady window and rank: how much longer its own work took than the typical rank's."""
    table = view.steady
    own = table.work
    if not table.are_all_loaders_behind:
        own = own + table["data"]
    return np.asarray(own - np.quantile(own, 0.5, axis=1, method="lower", keepdims=True))


def ranks_by_time(view: View) -> Chart:
    table = view.steady
    if view.is_single_process:
        return Chart(None)
    if not len(table) or len(table.ranks) < 2 or not view.run.has_phases:
        return Chart(None, ["It takes the timed steps of two ranks or more to compare them."])
    edges, lag = _columns(view)
    size = -(-len(table.ranks) // MOST_ROWS)
    firsts = np.arange(0, len(table.ranks), size)
    stragglers, stall = {each.rank for each in view.diagnosis.stragglers}, view.diagnosis.stall
    stalled = stall.rank if stall else None
    named = stragglers | ({stalled} if stalled is not None else set())
    mean_lag = np.nanmean(lag, axis=0) + np.isin([r.rank for r in table.ranks], list(named)) * 1e9
    worst = [table.ranks[first + mean_lag[first : first + size].argmax()] for first in firsts]
    cells = np.maximum(np.maximum.reduceat(lag, firsts, axis=1).T, 0)
    # With no straggler the scale stays wide, or it would make one out of noise.
    least = thresholds.STRAGGLER_LAG * table.step_seconds * (1 if stragglers else 3)
    top = max(float(np.nanquantile(cells, 0.995)), least)
    scale, unit = frame.unit_for(top, frame.TIME)
    names = [frame.escaped(f"rank {rank.rank} · {rank.node[:LONGEST_NAME]}") for rank in worst]
    flagged = [row for row, rank in enumerate(worst) if rank.rank in named][:MOST_LABELS]
    stalled_rows = [row for row, rank in enumerate(worst) if rank.rank == stalled]
    every = -(-len(worst) // MOST_LABELS)
    clear = [r for r in range(0, len(worst), every) if all(abs(r - f) >= every for f in flagged)]
    heat = {
        "type": "heatmap",
        "x": frame.times(edges),
        "y": names,
        "z": [frame.numbers(np.round(row / scale, 3 if scale == 1 else 1), 3) for row in cells],
        "meta": [rank.node for rank in worst],  # What a click on each row opens.
        "zmin": 0,
        "zmax": top / scale,
        "colorscale": [[0, frame.translucent(NEUTRAL_COLOUR, 0.14)], [1, STRAGGLER_COLOUR]],
        "colorbar": {"title": {"text": f"Behind ({unit})", "side": "top", "font": {"size": 12}}}
        | COLOUR_BAR,
        "ygap": 2 if len(worst) <= MOST_LABELS else 0,
        "hoverongaps": False,
        "hovertemplate": f"%{{y}}: %{{z:,}} {unit} a step behind<extra></extra>",
    }
    ticks = {
        "tickvals": [names[row] for row in (*clear, *flagged)],
        "ticktext": [names[row] for row in clear] + [f"<b>▶ {names[row]}</b>" for row in flagged],
    }
    layout = frame.layout(
        int(np.clip(126 + 26 * len(worst), 230, 470)),
        xaxis=frame.time_axis(view.seconds),
        yaxis=frame.axis("", autorange="reversed", automargin=True, showgrid=False, **ticks),
        clickanywhere=True,  # Steps may fill only a sliver of a row.
        **marks.to_layout(
            [*marks.without_steps(view), *(marks.stalled_row(view, row) for row in stalled_rows)]
        ),
    )
    layout["margin"] |= {"t": 60}
    notes = ["Colour is how much longer a rank's own work took than the typical rank's."]
    notes += [f"Each row is the slowest of {size} ranks."] * (size > 1)
    marked = ["a straggler"] * bool(stragglers) + ["the rank that stalled"] * bool(stalled_rows)
    notes += [f"▶ marks {' or '.join(marked)}."] * bool(flagged)
    return Chart({"data": [heat], "layout": layout}, notes)


def _columns(view: View) -> tuple[Floats, Floats]:
    """Returns the columns' edges, and each rank's lag a step. Missing steps leave one empty."""
    table = view.steady
    starts, ends = view.starts_and_ends(table)
    breaks = downsampling.breaks_in(table["step"][:, 0], table.steps)[:MOST_COLUMNS]
    firsts = downsampling.groups(ends, view.seconds.seconds / MOST_COLUMNS, breaks)
    lag = np.add.reduceat(lags(view), firsts) / np.add.reduceat(table.steps, firsts)[:, None]
    places = np.searchsorted(firsts, breaks)
    edges = np.insert(np.append(starts[firsts], ends[-1]), places, ends[breaks - 1])
    return edges, np.insert(lag, places, np.nan, axis=0)
