"""Why the ranks wait for the network."""

import math
from collections import Counter
from dataclasses import replace

from collectors import metrics
from collectors.metrics import LOOPBACK
from telemetry.analysis import thresholds
from telemetry.analysis.causes.exchange_advice import CHECK_BUS, send_less
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.nodes import LinkUse, ratio
from telemetry.analysis.findings import Advice, Finding
from telemetry.models.diagnosis import Cause, Confidence, LinkCeiling, least_sure
from telemetry.text.units import bit_rate, counted, duration, size


def explain_network(evidence: Evidence, path: CriticalPath) -> Finding:
    """Returns the first rule's finding, after a sentence on the wait and with what travels."""
    finding = next(filter(None, (rule(evidence, path) for rule in RULES)))
    wait = f"Even the last rank to arrive waits {duration(path.network)} a step for the exchange."
    sentences = [f"{wait} {finding.evidence[0]}", *finding.evidence[1:]]
    flow = evidence.collectives.largest(is_local=finding.cause is Cause.INTRA_NODE)
    if flow and not evidence.waits_for_objects:
        calls = counted(flow.calls_per_step, "call")
        among = f"ranks {flow.ranks}" if flow.ranks else counted(flow.size, "rank")
        sentences.append(
            f"The most bytes go in {flow.kind} of {flow.carries}, among {among}: "
            f"{size(flow.bytes_per_step)} a step from each, in {calls}."
        )
    # With untimed traffic, the wait was inferred from idle time and not seen.
    cap = Confidence.MEDIUM if evidence.links.has_untimed_traffic else Confidence.HIGH
    sentences += _spinning_gpus(evidence)
    return replace(finding, evidence=sentences, confidence=least_sure(cap, finding.confidence))


def _faster(text: str) -> Advice:
    return Advice(text, "network=2x")


def _gpu_bus_is_the_limit(evidence: Evidence, path: CriticalPath) -> Finding | None:
    if not path.intra_node >= thresholds.MIN_SHARE_OF_TRANSFER * path.network > 0:
        return None
    node = next(iter(evidence.nodes.values()))
    buses = (("NVLink", "nvlink"), ("PCIe", "pcie"))
    moved = " and ".join(
        f"{size(sent)} over {name}" for name, bus in buses if (sent := node.bus_bytes(bus))
    )
    where = (
        f"All ranks are on {node.name}"
        if evidence.is_one_node
        else f"For {duration(path.intra_node)} of that it waits for GPUs of its own node"
    )
    is_doubtful = evidence.collectives.may_have_bubbles and not moved
    return Finding(
        Cause.INTRA_NODE,
        [f"{where}{moved and ', and each GPU sends '}{moved}."],
        [CHECK_BUS, *send_less(evidence, is_local=True)],
        confidence=Confidence.LOW if is_doubtful else Confidence.MEDIUM,  # Its rate is unmeasured.
    )


def _round_trips_add_up(evidence: Evidence, path: CriticalPath) -> Finding | None:
    link = evidence.links.busiest
    at_rated_speed = link.busier.seconds_at_rated_speed if link else 0.0
    least = thresholds.MIN_SHARE_OF_TRANSFER * path.network
    if not at_rated_speed < least <= evidence.links.latency_seconds:
        return None
    trip = evidence.links.round_trip_seconds
    calls = counted(evidence.collectives.calls, "collective")
    saves = min(evidence.links.latency_seconds, path.network) / 2 / evidence.table.step_seconds
    buckets = ", or raise `bucket_cap_mb`" * (evidence.run.setup.framework in ("ddp", None))
    advice = [
        (f"Make fewer, larger collectives: flatten tensors{buckets}.", "there are half as many")
    ]
    if not evidence.is_one_node:
        advice.append(
            (
                "Place the nodes closer together. More bandwidth would not help.",
                "the round trip halves",
            )
        )
    return Finding(
        Cause.LATENCY,
        [f"It makes {calls} a step{f', with a round trip of {duration(trip)}' if trip else ''}."],
        [Advice(text, saves=saves, assumes=assumes) for text, assumes in advice],
        confidence=Confidence.HIGH if trip else Confidence.MEDIUM,
    )


def _link_is_the_limit(evidence: Evidence, path: CriticalPath) -> Finding | None:
    if (link := evidence.links.busiest) is None:
        return None
    flow, wire = link.busier, evidence.links.wire_seconds
    rate = ratio(flow.moved_bytes, wire) or flow.sustained_rate or flow.rated_speed
    moved = flow.moved_bytes
    if evidence.collectives.is_pipeline_alone:  # The two directions take turns.
        moved = link.transmit.moved_bytes + link.receive.moved_bytes
    if not rate or moved / rate < thresholds.MIN_SHARE_OF_TRANSFER * path.network:
        return None
    if pacing := _sender_paces_itself(evidence, link, rate):
        sentence = f"It goes at {bit_rate(rate)} on {link.name}, {pacing}."
        advice = "Find what paces the sender: a rate limit, sleeps, or small blocking sends."
        return Finding(
            None, [sentence], [_faster(advice), *send_less(evidence)], confidence=Confidence.MEDIUM
        )
    sign = _sign_of_ceiling(evidence, link, rate)
    ceiling = f"{link.name} on {link.node.name} tops out at {bit_rate(rate)} ({size(rate)}/s)"
    if flow.rated_speed and rate < thresholds.NEAR_RATED_SPEED * flow.rated_speed:
        source = "nccl-tests measured" if evidence.run.given.is_link_measured else "rated at"
        ceiling += f", though {source} {bit_rate(flow.rated_speed)}"
        fix = f"Find what caps {link.name}: an instance limit, a shaper, a switch or a single flow."
    else:
        fix = f"Use a faster link than {link.name}, or fewer nodes."
    # On a port of unknown speed, a pipeline's short bursts may have averaged into the plateau.
    is_doubtful = link.is_rdma and evidence.collectives.may_have_bubbles
    without_sign = Confidence.LOW if is_doubtful else Confidence.MEDIUM
    checks = (_one_link_is_slow, _link_is_shared, _faster_link_is_idle)
    notes = [found for check in checks if (found := check(evidence, link))]
    return Finding(
        Cause.BANDWIDTH,
        [f"{ceiling}{sign and ', and '}{sign}.", *(seen for seen, _ in notes)],
        [*([advice for _, advice in notes] or [_faster(fix)]), *send_less(evidence)],
        confidence=Confidence.HIGH if sign else without_sign,
        ceiling=LinkCeiling(link.name, rate),
    )


def _sender_paces_itself(evidence: Evidence, link: LinkUse, rate: float) -> str:
    """Says why the sender, and not the link, sets the rate. Empty if nothing shows that."""
    for node in evidence.nodes.values():
        limit = node.mean(metrics.TCP_PACING_LIMIT, path=link.tcp_path)
        if limit and thresholds.NEAR_RATED_SPEED < rate / limit < thresholds.SAME_TRAFFIC:
            return f"because the job's socket on {node.name} is held to {bit_rate(limit)}"
    flow = link.busier
    is_full = flow.rated_speed and rate >= thresholds.NEAR_RATED_SPEED * flow.rated_speed
    if link.name == LOOPBACK:
        return ""  # A tunnel or proxy on the node buffers what is sent, so TCP is idle at any pace.
    if evidence.links.own_bytes is None or is_full or evidence.links.foreign_bytes:
        return ""
    if evidence.links.tcp_busy_seconds < thresholds.MAX_IDLE_TCP_BUSY * flow.moved_bytes / rate:
        return "but TCP is mostly idle meanwhile, so the sender and not the link sets that pace"
    return ""


def _one_link_is_slow(evidence: Evidence, link: LinkUse) -> tuple[str, Advice] | None:
    if not evidence.links.slow_nodes:
        return None
    names = " or ".join(evidence.links.slow_nodes)
    return (
        f"Only on the link of {names} does data queue. The other nodes wait for it.",
        _faster(
            f"Check the cable, switch port and rate limits of {names}, or leave that node out."
        ),
    )


def _link_is_shared(evidence: Evidence, link: LinkUse) -> tuple[str, Advice] | None:
    if not evidence.links.foreign_bytes:
        return None
    share = evidence.links.foreign_bytes / link.busier.moved_bytes
    move = f"Move the other traffic off {link.name} on {link.node.name}"
    return (
        f"{share:.0%} of its traffic is not this job's.",
        Advice(f"{move}; `ss -tip` shows whose it is.", f"network={1 / max(1 - share, 0.1):.3f}x"),
    )


def _faster_link_is_idle(evidence: Evidence, link: LinkUse) -> tuple[str, Advice] | None:
    """Names an idle link that every node has, and that is rated faster or not at all."""
    rate = link.busier.rated_speed or link.busier.sustained_rate or 0.0
    idle = [
        other
        for other in evidence.links.usable
        if other.name != link.name
        and (other.is_rdma or not link.is_rdma)  # Sockets are no step up from RDMA.
        and other.busier.moved_bytes < thresholds.NEGLIGIBLE_TRAFFIC * link.busier.moved_bytes
        and (other.busier.rated_speed or math.inf) > rate
    ]
    names = Counter(other.name for other in idle)
    shared = [other for other in idle if names[other.name] == len(evidence.nodes)]
    if not (other := max(shared, key=lambda each: each.busier.rated_speed or 0.0, default=None)):
        return None
    speed = other.busier.rated_speed
    setting = f"NCCL_SOCKET_IFNAME={other.name} (GLOO_SOCKET_IFNAME for gloo)"
    if other.is_rdma:
        setting = (
            f"NCCL_IB_HCA={other.name.split('/')[0]}, and see NCCL_DEBUG=INFO for why it is unused"
        )
    use = f"{'Use' if speed else 'If it is the faster link, use'} {other.name}: set {setting}."
    return (
        f"{other.name}{f', rated at {bit_rate(speed)},' if speed else ''} is idle on every node.",
        Advice(use, f"network={speed / rate:.3f}x") if speed and rate else _faster(use),
    )


def _sign_of_ceiling(evidence: Evidence, link: LinkUse, rate: float) -> str:
    """Names a second sign that the rate is the link's limit: a plateau is only a lower bound."""
    flow = link.busier
    if flow.rated_speed and rate >= thresholds.NEAR_RATED_SPEED * flow.rated_speed:
        source = "nccl-tests measured" if evidence.run.given.is_link_measured else "it is rated at"
        return f"{source} {bit_rate(flow.rated_speed)}"
    if link.is_rdma:
        held_up = link.node.per_step(metrics.LINK_TRANSMIT_WAIT_SECONDS, link=link.name)
        return f"the port waits to send for {duration(held_up)} a step" if held_up else ""
    if evidence.links.tcp_busy_seconds >= thresholds.MIN_TCP_BUSY_OF_WIRE * flow.moved_bytes / rate:
        return f"TCP has data in flight for {duration(evidence.links.tcp_busy_seconds)} a step"
    return ""


def _packets_are_lost(evidence: Evidence, path: CriticalPath) -> Finding | None:
    resent, worst = evidence.links.most_resent
    if resent < thresholds.LOSSY:
        return None
    return Finding(
        Cause.LOSS,
        [f"{worst} has to resend {resent:.1%} of its TCP segments."],
        [
            Advice(
                f"Find the loss: check `ethtool -S`, the cable, the switch port and the MTU "
                f"of {worst}.",
                saves=path.network / 2 / evidence.table.step_seconds,
                assumes="the wait halves",
            )
        ],
    )


def _spinning_gpus(evidence: Evidence) -> list[str]:
    for node in evidence.nodes.values():
        busy, power = node.gpu_mean(metrics.GPU_UTILIZATION), node.gpu_power_share
        if busy and power and power < thresholds.BUSY_POWER and busy > thresholds.BUSY_UTILIZATION:
            return [
                f"GPUs read {busy:.0%} busy but draw {power:.0%} of their power limit: "
                "waiting in a collective counts as busy."
            ]
    return []


def _cause_is_unknown(evidence: Evidence, path: CriticalPath) -> Finding:
    sentence = "No link shows a ceiling, loss or a long round trip."
    lack = "What limits the transfer: test it between two nodes with iperf3 or nccl-tests."
    if (given := evidence.run.given).is_link_measured and given.link_bytes_per_second:
        sentence += f" nccl-tests measured {bit_rate(given.link_bytes_per_second)} for a node."
        lack = "What holds the transfer below that rate: small collectives, or a slow peer."
    return Finding(None, [sentence], send_less(evidence), [lack], Confidence.MEDIUM)


RULES = (
    _gpu_bus_is_the_limit,
    _round_trips_add_up,
    _link_is_the_limit,
    _packets_are_lost,
    _cause_is_unknown,
)
