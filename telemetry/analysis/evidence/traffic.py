"""How step time relates to network I/O. It decides nothing."""

from collections.abc import Iterator

import numpy as np

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.nodes import LinkUse, ratio
from telemetry.analysis.evidence.steps import StepTable
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import Network
from telemetry.text.units import duration, size

SHORTEST_POINT_SECONDS = 1.0  # Counters cannot tell apart steps that are closer than this.


def relate_to_traffic(evidence: Evidence) -> Network:
    link = evidence.links.busiest
    if link is None:
        return Network(gradient_bytes=evidence.collectives.gradient_bytes)
    correlation, slope = _fit(evidence, link)
    return Network(
        node=link.node.name,
        link=link.name,
        gradient_bytes=evidence.collectives.gradient_bytes,
        transmit_bytes_per_step=link.transmit.moved_bytes,
        receive_bytes_per_step=link.receive.moved_bytes,
        sustained_bytes_per_second=ratio(link.busier.moved_bytes, evidence.links.wire_seconds),
        wire_seconds_per_step=evidence.links.wire_seconds,
        throughput_correlation=correlation,
        wire_time_slope=slope,
    )


def group_steps(table: StepTable, node: str, least_seconds: float) -> tuple[Floats, Floats, Floats]:
    """Joins short steps. Returns the groups' edges, steps, and lengths without evaluation."""
    edges = table.edges(node)
    _, rows = np.unique((edges - edges[0]) // least_seconds, return_index=True)

    def sums(values: Floats) -> Floats:
        return np.asarray(np.diff(np.concatenate([[0], np.cumsum(values)])[rows]))

    seconds = np.diff(edges[rows]) - sums(table["evaluation"].max(axis=1))
    return edges[rows], sums(table.steps), np.maximum(seconds, 0.0)


def _fit(evidence: Evidence, link: LinkUse) -> tuple[float | None, float | None]:
    """Returns step time's correlation with throughput, and its slope on time on the wire."""
    newest = link.node.counters.select(metrics.LINK_BYTES, link=link.name)[0].times[-20:]
    pause = max(float(np.ptp(newest)) / len(newest), SHORTEST_POINT_SECONDS)
    edges, steps, seconds = group_steps(evidence.table, link.node.name, pause)
    counters = link.node.counters
    moved, wire = (
        counters.increases(metric, edges, link=link.name, direction=link.busier.name)
        for metric in (metrics.LINK_BYTES, metrics.LINK_ACTIVE_SECONDS)
    )
    correlation = slope = None
    with np.errstate(divide="ignore", invalid="ignore"):
        if moved is not None and (pair := _pair(moved / seconds, seconds / steps, 1e-6)):
            correlation = float(np.corrcoef(*pair)[0, 1])
        if wire is not None and (
            pair := _pair(wire / steps, seconds / steps, thresholds.MIN_RELATIVE_SPREAD)
        ):
            slope = float(np.polyfit(*pair, 1)[0]) if evidence.links.wire_seconds else None
    return correlation, slope


def _pair(x: Floats, y: Floats, least_spread: float) -> tuple[Floats, Floats] | None:
    """Returns the points that are known, if they are enough and vary enough for a fit."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) < thresholds.MIN_CORRELATION_POINTS:
        return None
    return (x, y) if all(v.std() > least_spread * abs(v.mean()) for v in (x, y)) else None


def describe_traffic(network: Network, waited: float | None, step_seconds: float) -> list[str]:
    sent, received = network.transmit_bytes_per_step, network.receive_bytes_per_step
    if sent is None or received is None:
        return []
    sentence = f"Each step sends {size(sent)} and receives {size(received)} on {network.link}"
    if network.gradient_bytes:
        sentence += f" (the gradients are {size(network.gradient_bytes)})"
    if (wire := network.wire_seconds_per_step) is None:
        if waited is not None and waited < thresholds.NOTICEABLE * step_seconds:
            return []
        sentence += "; its time on the wire could not be measured."
    elif waited is not None and waited < thresholds.MAX_HIDDEN_WIRE_WAIT * wire:
        sentence += f": {duration(wire)} on the wire, of which ranks wait {duration(waited)}."
    else:
        sentence += f": {duration(wire)} on the wire."
    return [sentence]


def describe_correlation(network: Network) -> Iterator[str]:
    if network.wire_time_slope is not None:
        yield f"A second more on the wire goes with {network.wire_time_slope:+.1f} s a step."
    if network.throughput_correlation is not None:
        yield (
            f"Step time against throughput: r = {network.throughput_correlation:+.2f}. "
            "This decides nothing: bytes per step are fixed, so throughput follows step time "
            "whatever the limit."
        )
