"""Finds a link that repeats the bytes of others, and an RDMA port whose bytes nobody counts."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from collectors import metrics
from collectors.metrics import DIRECTIONS, LOOPBACK
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.faults import Fault, Reason, Traces
from telemetry.analysis.evidence.nodes import RDMA_PORT_MARK
from telemetry.models.counters import Counters, Floats, Span
from telemetry.models.diagnosis import Confidence
from telemetry.models.link_names import POD_LINKS

# As the kernel and udev name hardware. Cards that share a job's traffic evenly look like copies.
HARDWARE_NAME = re.compile(r"(en[abcdiopsvxP]|eth|em|p|ib|hsn)\d[^.]*|enx\w+")
PARTS = 8  # Of the time. The bytes must agree in each.
MAX_LINKS, MAX_MEMBERS = 12, 8


def check_links(node: str, traces: Traces, span: Span) -> tuple[Traces, list[Fault]]:
    """Drops bonds, bridges, VLANs and the node's ends of veths, whatever they are called."""
    counters, checked, faults = Counters(traces), dict(traces), []
    veths = [k for k in counters.labels(metrics.LINK_BYTES, "link") if re.fullmatch(POD_LINKS, k)]
    for link in veths:  # Even where one is all that was measured, its speed means nothing.
        checked.pop(metrics.LINK_SPEED.series(link=link), None)
    for link, why in _repeating_links(counters, veths, span):
        own = {series for series in traces if ("link", link) in series.labels}
        checked = {series: trace for series, trace in checked.items() if series not in own}
        count = sum(len(trace.times) for trace in counters.select(metrics.LINK_BYTES, link=link))
        faults.append(
            Fault(Reason.DUPLICATE, node, metrics.LINK_BYTES.name, f"link {link}", count, why)
        )
    for port in uncounted_ports(counters):
        why = "it reports a speed and no bytes"
        fault = Fault(Reason.UNCOUNTED, node, metrics.LINK_BYTES.name, f"RDMA port {port}", 0, why)
        faults.append(replace(fault, cap=Confidence.MEDIUM))
    return checked, faults


def uncounted_ports(counters: Counters) -> list[str]:
    counted = counters.labels(metrics.LINK_BYTES, "link")
    rated = counters.labels(metrics.LINK_SPEED, "link")
    return [link for link in rated if RDMA_PORT_MARK in link and link not in counted]


def _repeating_links(counters: Counters, veths: list[str], span: Span) -> Iterator[tuple[str, str]]:
    """Yields each link that is not to be counted, with the reason."""
    names = counters.labels(metrics.LINK_BYTES, "link")
    names = [k for k in names if k != LOOPBACK and RDMA_PORT_MARK not in k and k not in veths]
    if veths and any(counters.rate(metrics.LINK_BYTES, span, link=link) for link in names):
        yield from ((link, "it is the node's end of a pod's veth") for link in veths)
    yield from _stacked_links(counters, names, span)


def _stacked_links(counters: Counters, names: list[str], span: Span) -> Iterator[tuple[str, str]]:
    """Yields each link that carries what some others do together, with the reason."""
    if len(names) < 2 or all(map(HARDWARE_NAME.fullmatch, names)):
        return
    moved = {link: _bytes_by_part(counters, link, span) for link in names}
    least = thresholds.MIN_BYTES_PER_SECOND * span.seconds
    links = sorted((k for k in names if moved[k].sum() > least), key=lambda k: -moved[k].sum())
    links = links[:MAX_LINKS]
    speeds = {link: counters.mean(metrics.LINK_SPEED, span, link=link) for link in links}
    for link in [each for each in links if not HARDWARE_NAME.fullmatch(each)]:
        others = [each for each in links if each != link]
        sets = [own for n in range(1, MAX_MEMBERS + 1) for own in combinations(others, n)]
        totals = np.array([[each in own for each in others] for own in sets], float)
        if not sets:
            return
        together = totals @ np.array([moved[each] for each in others])
        # The node receives on a veth what it then sends on a card, so the directions are swapped.
        errors = np.abs(together[:, None] - [moved[link], np.roll(moved[link], PARTS)]).sum(axis=2)
        for row, is_swapped in np.argwhere(errors <= thresholds.SAME_BYTES * moved[link].sum()):
            if _may_lie_on(link, sets[row], speeds):
                links.remove(link)
                kind = "a pod's veth" if is_swapped else "a bond, bridge or VLAN"
                yield link, f"it repeats the bytes of {' and '.join(sets[row])}, as {kind} does"
                break


def _bytes_by_part(counters: Counters, link: str, span: Span) -> Floats:
    edges, moved = np.linspace(*span, PARTS + 1), np.zeros((len(DIRECTIONS), PARTS))
    for row, direction in enumerate(DIRECTIONS):
        for trace in counters.select(metrics.LINK_BYTES, link=link, direction=direction):
            moved[row] = np.diff(np.interp(edges, *trace))
    return moved.ravel()


def _may_lie_on(link: str, members: tuple[str, ...], speeds: dict[str, float | None]) -> bool:
    """Whether a link can be made of others. A bond reports its members' speeds together."""
    own, theirs = speeds[link], sum(speeds[member] or 0.0 for member in members)
    if len(members) == 1:  # Two cards under the site's own names may simply carry as much.
        return bool(HARDWARE_NAME.fullmatch(members[0]) or (theirs and not own))
    return not own or own * thresholds.RATE_TOLERANCE >= theirs
