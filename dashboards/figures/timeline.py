"""Step time and the nodes' counters, one above the other on the same time axis."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from collectors import metrics
from collectors.metrics import LOOPBACK, RECEIVE, TRANSMIT, Metric
from dashboards.figures import downsampling, frame, marks
from dashboards.figures.frame import Chart, Spec, Units
from dashboards.resources import COMPUTE, IO, NETWORK, NEUTRAL_COLOUR
from dashboards.views import View
from telemetry.models.counters import Floats, Span, Trace
from telemetry.models.run import Node
from telemetry.stores.prometheus.traces import median_interval
from telemetry.text.units import bit_rate

MOST_BINS, MOST_STEPS = 300, 1200
PANEL_PIXELS, TITLE_PIXELS, TICK_PIXELS = 104, 32, 30
MOST_CEILING_TO_PEAK = 4  # A higher ceiling would flatten the line, so it is named and not drawn.
PERCENT: Units = ((0.01, "%"),)
DASHES = ("solid", "dot")
HEADROOM, LABEL_HEADROOM = 1.1, 1.3
UNLISTED = {"hoverinfo": "skip", "showlegend": False}

Reading = Callable[[Node], Trace | None]


@dataclass(frozen=True)
class Line:
    name: str
    times: Floats
    values: Floats
    least: Floats | None = None
    greatest: Floats | None = None

    @property
    def peak(self) -> float:
        return float(np.nanmax(self.values if self.greatest is None else self.greatest))


@dataclass(frozen=True)
class Panel:
    title: str
    colour: str
    units: Units
    lines: list[Line]
    ceiling: tuple[str, float] | None = None
    device: str = ""
    remark: str = ""  # In place of a ceiling.


@dataclass(frozen=True)
class NodeAverages:
    """Makes lines that are the mean of some nodes, with a band from the minimum to the maximum."""

    view: View
    nodes: Sequence[Node]

    @cached_property
    def origins(self) -> list[float]:
        return [self.view.origin_on(node.name) for node in self.nodes]

    @cached_property
    def edges(self) -> Floats:
        traces = (trace for node in self.nodes[:4] for trace in node.counters.traces.values())
        pause = median_interval(
            max((trace.times for trace in traces), key=len, default=np.zeros(0))
        )
        bins = int(np.clip(self.view.seconds.seconds / (pause or 1), 2, MOST_BINS))
        return np.linspace(*self.view.seconds, bins + 1)

    def lines(self, **readings: Reading) -> list[Line]:
        found = (self._line(name, reading) for name, reading in readings.items())
        return [line for line in found if line]

    def mean(self, metric: Metric, **labels: str) -> float | None:
        traces = [t for node in self.nodes for t in node.counters.select(metric, **labels)]
        return float(np.mean([trace.values[-1] for trace in traces])) if traces else None

    def _line(self, name: str, reading: Reading) -> Line | None:
        binned = [
            downsampling.binned(trace, self.edges + origin)
            for node, origin in zip(self.nodes, self.origins, strict=True)
            if (trace := reading(node))
        ]
        if not np.isfinite(binned).any():
            return None
        means, least, greatest = np.swapaxes(binned, 0, 1)
        with warnings.catch_warnings(action="ignore"):  # Where no node has a sample, NaN is right.
            values = np.nanmean(means, 0), np.nanmin(least, 0), np.nanmax(greatest, 0)
        return Line(name, (self.edges[1:] + self.edges[:-1]) / 2, *values)


def timeline(view: View, node_name: str | None = None) -> Chart:
    chosen = [node for node in view.run.nodes if node.name == node_name]
    nodes = NodeAverages(view, chosen or view.run.nodes)
    panels = [
        _steps(view),
        Panel("GPU utilization", COMPUTE.colour, PERCENT, _gpu(nodes, metrics.GPU_UTILIZATION)),
        _power(nodes),
        *([_network(nodes)] if view.shows_network else []),
        Panel("Disk", IO.colour, frame.BYTES, _disk(nodes)),
        Panel("CPU", COMPUTE.colour, PERCENT, nodes.lines(Job=_job_cpu, Node=_node_cpu)),
    ]
    absent = [panel.title for panel in panels if not panel.lines]
    notes = []
    if all(node.gpus == 0 for node in view.diagnosis.nodes):
        absent = [title for title in absent if not title.startswith("GPU")]
        notes.append("No GPU was found on these nodes.")
    if absent:
        notes.append(f"Not measured here, so not drawn: {', '.join(absent)}.")
    drawn = [panel for panel in panels if panel.lines]
    if len(nodes.nodes) > 1 and len(drawn) > bool(panels[0].lines):
        notes.insert(0, "Lines are the mean of the nodes; bands reach from the least to the most.")
    if not drawn:
        return Chart(None, notes)
    figure = _figure(drawn, view.seconds)
    if not len(view.table):  # With steps, the figure of their shares has these marks.
        marked = marks.to_layout([*marks.without_steps(view), *marks.transitions(view)])
        figure["layout"]["shapes"] = marked["shapes"]
        figure["layout"]["annotations"] += marked["annotations"]
    return Chart(figure, notes)


def _steps(view: View) -> Panel:
    table, lines = view.table, []
    table = table.rows(slice(int(len(table) and table["step"][0, 0] <= table.steps[0]), None))
    if len(table):
        ends, seconds = view.starts_and_ends(table)[1], table.seconds / table.steps
        gaps = ends[downsampling.breaks_in(table["step"][:, 0], table.steps)] - 1e-3
        if single := view.run.single_steps:
            ends, seconds = single.times - view.origin, single.values
        rows = downsampling.extremes(seconds, MOST_STEPS)
        places = np.searchsorted(ends[rows], gaps[:MOST_STEPS])
        times = np.insert(ends[rows], places, gaps[:MOST_STEPS])
        lines.append(Line("Step", times, np.insert(seconds[rows], places, np.nan)))
    return Panel("Step time", NEUTRAL_COLOUR, frame.TIME, lines)


def _rate(node: Node, metric: Metric, **labels: str) -> Trace | None:
    traces = [trace for trace in node.counters.select(metric, **labels) if len(trace.times) > 1]
    return downsampling.rates(downsampling.total(traces, is_counter=True)) if traces else None


def _gpu(nodes: NodeAverages, metric: Metric) -> list[Line]:
    used = {rank.gpu for rank in nodes.view.run.ranks if rank.gpu}

    def level(node: Node) -> Trace | None:
        every = node.counters.select(metric)
        gpus = used.intersection(node.counters.labels(metric, "gpu"))
        if 0 < len(gpus) < len(every):
            every = [trace for gpu in gpus for trace in node.counters.select(metric, gpu=gpu)]
        return downsampling.total(every, is_counter=False) if every else None

    return nodes.lines(GPUs=level)


def _power(nodes: NodeAverages) -> Panel:
    limit = nodes.mean(metrics.GPU_POWER_LIMIT)
    ceiling = (f"Limit, {limit:,.0f} W", limit) if limit else None
    return Panel("GPU power", COMPUTE.colour, ((1, "W"),), _gpu(nodes, metrics.GPU_POWER), ceiling)


def _network(nodes: NodeAverages) -> Panel:
    named, first = nodes.view.link, nodes.nodes[0]
    links = first.counters.labels(metrics.LINK_BYTES, "link")

    def traffic(link: str) -> tuple[bool, float]:
        rate = first.counters.rate(metrics.LINK_BYTES, first.span, link=link) or 0.0
        return link != LOOPBACK, rate

    link = named if named in links else max(links, key=traffic, default=named)
    if link is None:
        return Panel("Network", NETWORK.colour, frame.BITS, [])
    lines = nodes.lines(
        Sent=lambda node: _rate(node, metrics.LINK_BYTES, link=link, direction=TRANSMIT),
        Received=lambda node: _rate(node, metrics.LINK_BYTES, link=link, direction=RECEIVE),
    )
    panel = Panel("Network", NETWORK.colour, frame.BITS, lines, device=link)
    rated, measured = nodes.mean(metrics.LINK_SPEED, link=link), nodes.view.ceiling_of(link)
    if measured and measured != rated:
        return replace(panel, ceiling=(f"Ceiling as measured, {bit_rate(measured)}", measured))
    if not lines or not rated:
        return replace(panel, remark="Its ceiling is not known")
    if rated > MOST_CEILING_TO_PEAK * max(line.peak for line in lines):
        return replace(panel, remark=f"Far below its rated {bit_rate(rated)}")
    return replace(panel, ceiling=(f"Rated speed, {bit_rate(rated)}", rated))


def _disk(nodes: NodeAverages) -> list[Line]:
    return nodes.lines(
        Read=lambda node: _rate(node, metrics.DISK_BYTES, operation="read"),
        Written=lambda node: _rate(node, metrics.DISK_BYTES, operation="write"),
    )


def _job_cpu(node: Node) -> Trace | None:
    """Returns the job's CPU use, as a share of the cores that it may use."""
    used, limits = _rate(node, metrics.JOB_CPU_SECONDS), node.counters.select(metrics.JOB_CPU_LIMIT)
    return _share(used, limits[0]) if used and limits else None


def _node_cpu(node: Node) -> Trace | None:
    busy, every = _rate(node, metrics.CPU_SECONDS, mode="busy"), _rate(node, metrics.CPU_SECONDS)
    return _share(busy, every) if busy and every else None


def _share(part: Trace, whole: Trace) -> Trace:
    shares = part.values / np.maximum(np.interp(part.times, *whole), 1e-9)
    return Trace(part.times, np.minimum(shares, 1.0))


def _figure(panels: list[Panel], span: Span) -> Spec:
    each = TITLE_PIXELS + PANEL_PIXELS + TICK_PIXELS
    inner = len(panels) * each - TITLE_PIXELS - TICK_PIXELS
    layout = frame.layout(inner + 74, hovermode="x unified", showlegend=True, annotations=[])
    traces = []
    for row, panel in enumerate(panels):
        n, top = str(row + 1) if row else "", 1 - row * each / inner
        peak = max(*(line.peak for line in panel.lines), panel.ceiling[1] if panel.ceiling else 0)
        peak = 1.0 if panel.units == PERCENT else peak
        scale, unit = frame.unit_for(peak, panel.units)
        remark = f"╌ {panel.ceiling[0]}" if panel.ceiling else panel.remark
        axis = frame.time_axis(span, anchor=f"y{n}", matches="x" if row else None)
        layout[f"xaxis{n}"] = axis if panel is panels[-1] else axis | {"title": {"text": ""}}
        layout[f"yaxis{n}"] = frame.axis(
            frame.escaped(f"{unit} on {panel.device}") if panel.device else unit,
            anchor=f"x{n}",
            domain=[max(top - PANEL_PIXELS / inner, 0), top],
            range=[0, (LABEL_HEADROOM if remark else HEADROOM) * peak / scale or 1],
            nticks=5,
        )
        layout[f"legend{n}"] = frame.legend(top)
        layout["annotations"].append(frame.panel_title(f"<b>{panel.title}</b>", top))
        if remark:  # In the legend, it would run into the title on a narrow screen.
            layout["annotations"].append(frame.label(remark, 0, top, xref="paper"))
        axes = {"xaxis": f"x{n}", "yaxis": f"y{n}", "legend": f"legend{n}"}
        traces += [trace | axes for trace in _traces(panel, span, scale, unit)]
    return {"data": traces, "layout": layout}


def _traces(panel: Panel, span: Span, scale: float, unit: str) -> list[Spec]:
    traces: list[Spec] = []
    for line, dash in zip(panel.lines, DASHES, strict=False):
        group = {"legendgroup": panel.title + line.name}
        if line.least is not None and line.greatest is not None:
            outline = _outline(line.times, line.least / scale, line.greatest / scale)
            shade: Spec = {
                "fill": "toself",
                "fillcolor": frame.translucent(panel.colour, 0.14),
                "mode": "lines",
            }
            shade["line"] = {"width": 0}
            traces.append({**outline, **shade, **group, **UNLISTED})
        shape = "vh" if line.least is None else "linear"  # A step's time holds while it lasts.
        is_sparse = np.isfinite(line.values).sum() <= 40
        traces.append(
            {
                "name": line.name,
                "x": frame.times(line.times),
                "y": frame.numbers(line.values / scale),
                "mode": "lines+markers" if is_sparse and dash == "solid" else "lines",
                "line": {"color": panel.colour, "width": 1.7, "dash": dash, "shape": shape},
                "marker": {"size": 4},
                "showlegend": line.name not in ("Step", "GPUs"),
                "hovertemplate": f"{line.name} %{{y:,}} {unit}<extra></extra>",
                **group,
            }
        )
    if panel.ceiling:
        name, level = panel.ceiling
        style = {"color": NEUTRAL_COLOUR, "width": 1.5, "dash": "dash"}
        place = {"x": list(span), "y": [level / scale] * 2}
        traces.append({"name": name, **place, "mode": "lines", "line": style} | UNLISTED)
    return traces


def _outline(times: Floats, least: Floats, greatest: Floats) -> Spec:
    """Returns the outline of a band, with one closed shape for each stretch between gaps."""
    known = np.flatnonzero(np.isfinite(greatest))
    stretches = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)

    def around(upper: Floats, lower: Floats) -> Floats:
        return np.concatenate([[*upper[rows], *lower[rows[::-1]], np.nan] for rows in stretches])

    return {"x": frame.times(around(times, times)), "y": frame.numbers(around(greatest, least), 3)}
