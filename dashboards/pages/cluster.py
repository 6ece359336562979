"""The cluster page: each node as it is now, with those that are down or have faults first."""

from collections.abc import Iterator
from typing import Any

from dash import Dash, Input, Output, dcc, html

from collectors import metrics
from collectors.metrics import LOOPBACK, RECEIVE, TRANSMIT, Metric
from dashboards.addresses import Address
from dashboards.failures import age
from dashboards.pages import parts
from dashboards.pages.parts import Part
from dashboards.repository import RunRepository
from telemetry.analysis.evidence.nodes import NodeView, ratio
from telemetry.analysis.evidence.validation import check_node
from telemetry.models.run import NodeState
from telemetry.text.units import bit_rate, counted, size

REFRESH_MILLISECONDS = 3000
MOST_ROWS, MOST_RUNS, MOST_DEVICES = 100, 8, 3
# cluster.css repeats these, for narrow windows.
HEADINGS = (
    "Node",
    "Collector",
    "Runs and jobs",
    "GPUs",
    "CPU (whole node)",
    "Links (sent, received)",
    "Disks (read, written)",
)
WITHOUT_PROMETHEUS = (
    "Only the nodes of live recordings show here. To see every node, run `telemetry collect` on "
    "each, have Prometheus scrape them, and start the dashboard with `--prometheus URL`."
)


def page() -> Part:
    search = dcc.Input(
        id="node-search", type="search", placeholder="Node, run, job or owner", debounce=0.3
    )
    return [
        dcc.Interval(id="cluster-tick", interval=REFRESH_MILLISECONDS),
        html.Header([html.H1("Cluster"), parts.field("Search", search)], className="title"),
        html.Div(parts.note("Asking the nodes…"), id="cluster"),
    ]


def connect(app: Dash, repository: RunRepository) -> None:
    @app.callback(
        Output("cluster", "children"),
        Input("node-search", "value"),
        Input("cluster-tick", "n_intervals"),
        running=[(Output("cluster-tick", "disabled"), True, False)],
    )
    def refresh(search: str | None, _: Any) -> Part:
        states, problems = repository.cluster()
        hint = WITHOUT_PROMETHEUS
        if repository.has_prometheus:
            hint = "Prometheus has heard from no `telemetry collect` in the last day."
        if not states:
            nothing = parts.empty("No nodes to show", html.P(parts.sentence(hint)))
            return list(map(parts.notice, problems)) or nothing
        footnote = None if repository.has_prometheus else parts.note(hint)
        return [*map(parts.notice, problems), *nodes(states, search or ""), footnote]


def nodes(states: list[NodeState], search: str) -> list[Part]:
    current = [state for state in states if state.stale_seconds is None]
    faults = {state.node.name: list(_faults(state)) for state in states}
    counts = [
        ("Nodes", len(states)),
        ("Running a job", sum(bool(state.runs) for state in current)),
        ("Partly blind", sum(map(bool, faults.values()))),
        ("Collector down", sum(state.is_down for state in current)),
    ]
    if unknown := len(states) - len(current):  # The other counts would leave these out.
        counts[1:] = [("Unknown", unknown)]
    tiles = [
        html.Div([name, html.Span(f"{count:,}", className="large")], className="card tile")
        for name, count in counts
    ]
    wanted = [state for state in states if search.casefold() in _names(state).casefold()]
    wanted.sort(key=lambda state: (not state.is_down, not faults[state.node.name], state.node.name))
    rows = [_row(state, faults[state.node.name]) for state in wanted[:MOST_ROWS]]
    listing = [parts.table(HEADINGS, rows, "cluster") if rows else parts.note("No node matches.")]
    if (more := len(wanted) - MOST_ROWS) > 0:
        listing.append(parts.note(f"Search to see the other {counted(more, 'node')}."))
    return [html.Div(tiles, className="tiles"), html.Section(listing, className="card")]


def _names(state: NodeState) -> str:
    return " ".join([state.node.name, *(name or "" for run in state.runs for name in run)])


def _faults(state: NodeState) -> Iterator[str]:
    if state.is_down and not state.is_recorded:
        return
    counters = state.node.counters
    for metric, label, what in (
        (metrics.SOURCE_UP, "source", "the {} source fails"),
        (metrics.GPU_UP, "index", "GPU {} does not answer"),
    ):
        for name in counters.labels(metric, label):
            if any(trace.values[-1] < 1 for trace in counters.select(metric, **{label: name})):
                yield what.format(name)


def _row(state: NodeState, faults: list[str]) -> list[Part]:
    node = state.node
    if state.is_down and not state.is_recorded:
        return [html.B(node.name), _health(state, faults), *[None] * 5]
    view = NodeView.whole(check_node(node)[0])
    # A recording also has its own job's CPU time, which a node's summary would prefer.
    cpu = ratio(view.rate(metrics.CPU_SECONDS, mode="busy"), view.rate(metrics.CPU_SECONDS))
    links = _devices(view, metrics.LINK_BYTES, "link", "direction", (TRANSMIT, RECEIVE))
    disks = _devices(view, metrics.DISK_BYTES, "disk", "operation", ("read", "write"))
    return [
        html.B(node.name),
        _health(state, faults),
        _runs(state),
        _gpus(view),
        parts.meter(cpu, "compute"),
        _lines([(name, *map(bit_rate, rates)) for name, rates in links]),
        _lines([(name, *(f"{size(rate)}/s" for rate in rates)) for name, rates in disks]),
    ]


def _health(state: NodeState, faults: list[str]) -> Part:
    if state.stale_seconds is not None:
        return parts.two_lines(parts.tag("unknown"), f"last read {age(state.stale_seconds)} ago")
    tags, details = [], []
    if state.is_down:
        silent = state.silent_seconds
        tags.append(parts.tag("down", "alarm"))
        details.append("never heard from" if silent is None else f"silent for {age(silent)}")
    if state.is_recorded and (state.is_down or not state.has_collector):
        tags.append(parts.tag("recording", "running"))
    if faults:
        tags.append(parts.tag("partly blind", "alarm"))
        details.append(f"{'; '.join(faults)}: run `telemetry doctor` there")
    lines = [html.Small(parts.sentence(each)) for each in details]
    return [*(tags or [parts.tag("up", "running")]), *lines]


def _runs(state: NodeState) -> Part:
    lines = [
        html.Div([dcc.Link(run_id, href=Address(run_id, owner).link), " ", _absent(owner or "")])
        for run_id, owner in state.runs[:MOST_RUNS]
    ]
    if (more := len(state.runs) - MOST_RUNS) > 0:
        return [*lines, html.Small(f"and {more:,} more")]
    return lines or _absent("none")


def _absent(text: str) -> Part:
    return html.Span(text, className="note")


def _gpus(view: NodeView) -> Part:
    gpus = view.counters.labels(metrics.GPU_UTILIZATION, "gpu")
    busy = [
        share for gpu in gpus if (share := view.mean(metrics.GPU_UTILIZATION, gpu=gpu)) is not None
    ]
    if not busy:
        return _absent("none" if view.summary.gpus == 0 else "not measured")
    columns = [
        html.Span(html.Span(className="compute", style={"height": f"{s:.0%}"}), title=f"{s:.0%}")
        for s in busy
    ]
    watts = view.mean(metrics.GPU_POWER)
    said = f"{len(busy)} at {sum(busy) / len(busy):.0%}" + (
        f", {watts:,.0f} W each" if watts else ""
    )
    return parts.two_lines(html.Span(columns, className="gpus"), said)


def _devices(
    view: NodeView, metric: Metric, label: str, way: str, ways: tuple[str, str]
) -> list[tuple[str, list[float]]]:
    """Returns each device's name and its rates in both directions, the busiest device first."""
    found = []
    for name in view.counters.labels(metric, label):
        rates = [view.rate(metric, **{label: name, way: each}) for each in ways]
        if name != LOOPBACK and None not in rates:
            found.append((name, [rate or 0.0 for rate in rates]))
    return sorted(found, key=lambda device: -sum(device[1]))


def _lines(devices: list[tuple[str, ...]]) -> Part:
    lines = [
        html.Div([_absent(name), f" {', '.join(rates)}"], className="device")
        for name, *rates in devices[:MOST_DEVICES]
    ]
    if (more := len(devices) - MOST_DEVICES) > 0:
        return [*lines, html.Small(f"and {more:,} less busy")]
    return lines or _absent("not measured")
