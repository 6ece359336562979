"""Adds a node's counters to those of its pods, where they can be attributed to the job."""

import numpy as np

from collectors import metrics
from collectors.metrics import LOOPBACK, Metric
from telemetry.models.counters import Counters, Span, Trace
from telemetry.stores.prometheus.collected import Traces

# Tunnels' headers, and scrapes at other times, keep two counts of one flow apart.
MIN_OWN_SHARE = 0.8


def add_host_counters(
    pods: dict[str, Traces], host: Traces, span: Span, have_hosts_network: bool
) -> dict[str, Traces]:
    """Gives a job's pods on one node its RDMA traffic, I/O pressure and link speed.

    Traffic that the pods share is divided equally, so that it is counted once.
    """
    part, node = 1 / len(pods), Counters(host)
    if have_hosts_network:
        pods = {name: own | _scaled(_links(own), part) for name, own in pods.items()}
    shared = _scaled({s: t for s, t in _links(host).items() if "/" in dict(s.labels)["link"]}, part)
    shared |= {series: trace for series, trace in host.items() if series.name in metrics.HEALTH}
    read = sum(_usual_rate(Counters(own), metrics.JOB_DISK_BYTES, span) for own in pods.values())
    if read >= MIN_OWN_SHARE * (_usual_rate(node, metrics.DISK_BYTES, span) or np.inf):
        waits = metrics.PRESSURE_SECONDS.series(resource="io")
        shared |= {series: trace for series, trace in host.items() if series == waits}
    found = {name: shared | own for name, own in pods.items()}

    # A pod's interface has no speed. The node's stands for it if the pods' traffic goes over that.
    card, carried = _busiest_link(node, span)
    speed = sum(float(np.median(t.values)) for t in node.select(metrics.LINK_SPEED, link=card))
    busiest = {name: _busiest_link(Counters(own), span) for name, own in pods.items()}
    total = sum(moved for _, moved in busiest.values())
    if speed and carried >= MIN_OWN_SHARE * total > 0:
        for name, (link, moved) in busiest.items():
            if moved:
                share = Trace(np.array(span), np.full(2, speed * moved / total))
                found[name][metrics.LINK_SPEED.series(link=link)] = share
    return found


def _links(traces: Traces) -> Traces:
    return {series: trace for series, trace in traces.items() if "link" in dict(series.labels)}


def _scaled(traces: Traces, part: float) -> Traces:
    return {series: Trace(trace.times, trace.values * part) for series, trace in traces.items()}


def _usual_rate(counters: Counters, metric: Metric, span: Span, **labels: str) -> float:
    """Returns a rate without each series' busiest interval, as the series are not yet validated."""
    total = 0.0
    for times, values in counters.select(metric, **labels):
        inside = (times[1:] > span.start) & (times[:-1] < span.end)
        changes, seconds = np.diff(values)[inside].clip(0), np.diff(times)[inside]
        kept = np.argsort(changes)[: -1 if len(changes) > 2 else None]
        total += changes[kept].sum() / (seconds[kept].sum() or 1.0)
    return total


def _busiest_link(counters: Counters, span: Span) -> tuple[str, float]:
    rates = {
        link: _usual_rate(counters, metrics.LINK_BYTES, span, link=link)
        for link in counters.labels(metrics.LINK_BYTES, "link")
        if link != LOOPBACK and "/" not in link
    }
    return max(rates.items(), key=lambda pair: pair[1], default=("", 0.0))
