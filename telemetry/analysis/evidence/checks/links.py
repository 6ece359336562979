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

# As the kernel and udev name hardware. Cards that share a job's traffic evenly look like copies.
HARDWARE_NAME = re.compile(r"(en[abcdiopsvxP]|eth|em|p|ib|hsn)\d[^.]*|enx\w+")
PARTS = 8  # Of the time. The bytes must agree in each.
MAX_LINKS, MAX_MEMBERS = 12, 8


def check_links(node: str, traces: Traces, span: Span) -> tuple[Traces, list[Fault]]:
    """Drops bonds, bridges and VLANs, whatever they are called."""
    counters, checked, faults = Counters(traces), traces, []
    for link, members in _stacked_links(counters, span):
        own = {series for series in traces if ("link", link) in series.labels}
        checked = {series: trace for series, trace in checked.items() if series not in own}
        count = sum(len(trace.times) for trace in counters.select(metrics.LINK_BYTES, link=link))
        why = f"it repeats the bytes of {' and '.join(members)}, as a bond, bridge or VLAN does"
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


def _stacked_links(counters: Counters, span: Span) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each link that carries what some others do together, with those others."""
    names = counters.labels(metrics.LINK_BYTES, "link")
    names = [link for link in names if link != LOOPBACK and RDMA_PORT_MARK not in link]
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
        errors = np.abs(totals @ np.array([moved[each] for each in others]) - moved[link])
        for row in np.flatnonzero(errors.sum(axis=1) <= thresholds.SAME_BYTES * moved[link].sum()):
            if _may_lie_on(link, sets[row], speeds):
                links.remove(link)
                yield link, sets[row]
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
