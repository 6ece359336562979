"""Faults in RDMA ports: down, flapping, slow, or corrupting packets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.hardware import symptoms
from telemetry.analysis.hardware.symptoms import FaultyPart, Symptom, dated
from telemetry.models.counters import Span, Trace
from telemetry.models.run import Node, Run
from telemetry.text.units import bit_rate

CABLE = "check the cable, its transceivers and the switch's port"
DOWN_ALL_ALONG = Symptom(
    "port-down",
    "was down all through the run, and is up on the job's other nodes",
    CABLE,
    slow_share=1.0,
)


@dataclass(frozen=True)
class _Port:
    node: Node
    name: str
    up: Trace  # During the run, and the first sample after it.

    @classmethod
    def all_of(cls, node: Node) -> Iterator["_Port"]:
        for name in node.counters.labels(metrics.PORT_UP, "port"):
            times, values = node.counters.select(metrics.PORT_UP, port=name)[0]
            rows = slice(times.searchsorted(node.span.start), times.searchsorted(node.span.end) + 1)
            if times[rows].size:
                yield cls(node, name, Trace(times[rows], values[rows]))

    @property
    def was_up(self) -> bool:
        return bool((self.up.values > 0).any())

    def errors(self, kind: str) -> list[Trace]:
        return self.node.counters.select(metrics.PORT_ERRORS, port=self.name, kind=kind)

    @cached_property
    def is_used(self) -> bool | None:
        """Whether it carried more than background. None if its traffic is not known."""
        rate = self.node.counters.rate(metrics.LINK_BYTES, self.node.span, link=self.name)
        return None if rate is None else rate >= thresholds.WORKING_BYTES_PER_SECOND

    @cached_property
    def speed(self) -> Trace | None:
        """Its rate while it is up. One that is down claims the lowest that there is."""
        for trace in self.node.counters.select(metrics.PORT_SPEED, port=self.name):
            times, values = symptoms.inside(trace, self.node.span)
            if (is_up := np.interp(times, *self.up) >= 1).sum() >= thresholds.MIN_SAMPLES:
                return Trace(times[is_up], values[is_up])
        return None


def faulty_ports(run: Run) -> Iterator[FaultyPart]:
    """Yields the faulty ports that the job may use.

    A node's ports differ by design, so each is compared with those of its name on other nodes.
    """
    ports = {node.name: list(_Port.all_of(node)) for node in run.nodes}
    up_counts = {name: sum(port.was_up for port in own) for name, own in ports.items() if own}
    usual_up_count = symptoms.usual_level(list(up_counts.values()) or [0])
    in_use, speeds = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for port in (port for own in ports.values() for port in own):
        in_use[port.name].append(float(port.was_up and port.is_used is not False))
        speeds[port.name] += [symptoms.final_level(port.speed)] if port.speed else []
    has_peers = len(run.nodes) > 1 or run.world_size > len(run.ranks) > 0
    for node, own in ports.items():
        for port in own:
            if not port.was_up:
                is_short = up_counts[node] < usual_up_count
                is_used_elsewhere = bool(symptoms.usual_level(in_use[port.name]))
                found = [DOWN_ALL_ALONG] if is_short and is_used_elsewhere else []
            elif port.is_used or (has_peers and port.is_used is None):
                found = [*_outages(port), *_slowness(port, speeds[port.name]), *_errors(port)]
            else:  # A port that broke as the job began has carried nothing either.
                found = _outages(port) if has_peers else []
            if found:
                ranks = [rank.rank for rank in run.ranks if rank.node == node]
                yield FaultyPart(node, f"RDMA port {port.name}", found, ranks)


def _outages(port: _Port) -> list[Symptom]:
    """Finds falls in its state, and in its own count those that were too short to be sampled."""
    span, (times, values) = port.node.span, port.up
    is_up = values >= 1
    seen = [Span(*times[row : row + 2].tolist()) for row in np.flatnonzero(is_up[:-1] & ~is_up[1:])]
    risen = symptoms.rises(port.errors("downed"), span)
    falls = max(len(seen), sum(count for _, count in risen))
    if not (strikes := sorted([*seen, *(when for when, _ in risen)])):
        return []
    start, again = min(each.end for each in strikes), f" {falls:,.0f} times, first" * (falls > 1)
    phrase = f"went down{again} {dated(start, span)}"
    if values[-1] > 0:
        phrase += ", and came back" * (falls == 1)
        return [Symptom("port-flapping", phrase, CABLE, start, strikes)]
    slow_share = symptoms.share_from(float(times[values > 0][-1]), span)
    return [Symptom("port-down", f"{phrase}, and stayed down", CABLE, start, strikes, slow_share)]


def _slowness(port: _Port, of_peers: Sequence[float]) -> list[Symptom]:
    if port.speed is None:
        return []
    own_best = float(np.sort(port.speed.values)[-thresholds.MIN_SAMPLES])
    speed, usual = symptoms.final_level(port.speed), max(symptoms.usual_level(of_peers), own_best)
    if speed > thresholds.DEGRADED_LINK * usual:
        return []
    span, start = port.node.span, symptoms.lowered_since(port.speed, usual)
    phrase = f"runs at {bit_rate(speed)}, where the job's other nodes have {bit_rate(usual)}"
    if start is not None:
        phrase = f"fell from {bit_rate(usual)} to {bit_rate(speed)} {dated(start, span)}"
    return [Symptom("port-slow", phrase, CABLE, start, (), symptoms.share_from(start, span))]


def _errors(port: _Port) -> list[Symptom]:
    traces, most = [*port.errors("symbol"), *port.errors("receive")], thresholds.MAX_PORT_ERRORS
    what = "symbol and receive errors"
    return symptoms.frequent_errors(traces, port.node.span, most, "port-errors", what, CABLE)
