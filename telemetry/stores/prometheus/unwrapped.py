"""Builds a `Run` for a job that was never wrapped, from the exporters on its nodes."""

from collections.abc import Mapping, Sequence

import numpy as np

from collectors import metrics
from collectors.run_metrics import NODE
from telemetry.errors import TelemetryError
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.run import Node, Run, no_windows
from telemetry.stores.prometheus import traces
from telemetry.stores.prometheus.client import Client, Grid
from telemetry.stores.prometheus.collected import Traces, node_traces
from telemetry.stores.prometheus.exporters import Exporters, host_pattern, node_named, spellings
from telemetry.stores.prometheus.name_clashes import NameClashError
from telemetry.stores.prometheus.promql import over_time, quoted
from telemetry.stores.prometheus.wrapped import CLOCK, coverage_warnings, points_for
from telemetry.text.units import listed

GPUS_PER_NODE = 8


def read_nodes(client: Client, nodes: Sequence[str], span: Span, names: Mapping[str, str]) -> Run:
    grid = Grid.over(*span, points_for(GPUS_PER_NODE * len(nodes), len(nodes)))
    exporters = Exporters(client, nodes, grid, names)
    ours, theirs = _from_our_collectors(client, nodes, grid), exporters.node_exporter()
    gpus = exporters.dcgm_exporter()
    found = {}
    for node in nodes:
        own = ours.get(node) or theirs.get(node, {})
        has_gpus = any(series.name == metrics.GPU_INFO.name for series in own)
        found[node] = own if has_gpus else own | gpus[node]
    if not any(found.values()):
        raise TelemetryError(
            f"{client.place} has nothing from node_exporter, dcgm-exporter or telemetry on "
            f"{listed(list(nodes))} at that time. {_known_nodes(client, span)}"
        )
    return unwrapped_run(client, listed(list(nodes), 3), found, span)


def unwrapped_run(
    client: Client,
    run_id: str,
    nodes: Mapping[str, Traces],
    span: Span,
    warnings: Sequence[str] = (),
) -> Run:
    coverages = {
        name: traces.coverage(
            max((trace.times for trace in own.values()), key=len, default=np.zeros(0)), span
        )
        for name, own in nodes.items()
    }
    return Run(
        run_id=run_id,
        nodes=tuple(Node(name, span, Counters(own)) for name, own in nodes.items()),
        ranks=(),
        world_size=0,
        windows=no_windows(),
        warnings=(*coverage_warnings(coverages, client), *warnings),
        coverage=sum(coverages.values()) / len(coverages),
        is_wrapped=False,
    )


def _from_our_collectors(client: Client, nodes: Sequence[str], grid: Grid) -> dict[str, Traces]:
    matcher, known = f"{NODE}=~{quoted(host_pattern(nodes))}", spellings(nodes)
    query = over_time("count", CLOCK.name, grid.step * grid.points, (NODE,), matcher)
    typed_as = {
        answer.labels[NODE]: typed
        for answer in client.at({"nodes": query}, grid.times[-1])["nodes"]
        if (typed := node_named(answer, (NODE,), known))
    }
    found = {}
    for node, own in node_traces(client, list(typed_as), grid).items() if typed_as else ():
        clock = own.pop(CLOCK)
        ahead = (clock.times - clock.values).min()
        found[typed_as[node]] = {s: Trace(t.times + ahead, t.values) for s, t in own.items()}
    return found


def _known_nodes(client: Client, span: Span) -> str:
    query = f"count by (instance) (count_over_time(up[{round(span.seconds) + 1}s]))"
    try:
        answers = client.at({"up": query}, span.end)["up"]
    except NameClashError:  # Of targets that were not asked for.
        return "Check the names, --start and --end."
    known = sorted(answer.labels.get("instance", "") for answer in answers)
    return f"It was scraping {listed(known)}." if known else "Check --start and --end."
