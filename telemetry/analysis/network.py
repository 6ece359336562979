"""Why the ranks wait for the network."""

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence, Finding
from telemetry.analysis.nodes import LinkUse, ratio
from telemetry.analysis.path import Path
from telemetry.diagnosis import Cause, Confidence
from telemetry.units import bit_rate, duration, size

SEND_LESS = (
    "Send less: 16-bit gradients halve the bytes (DDP's `bf16_compress_hook`), and accumulating "
    "batches under `no_sync()` sends them less often."
)


def explain_network(evidence: Evidence, path: Path) -> Finding:
    for rule in (_gpu_bus_is_the_limit, _round_trips_add_up, _link_is_the_limit, _packets_are_lost):
        if finding := rule(evidence, path):
            break
    else:
        finding = Finding(
            None,
            [f"{_wait(path)} No link shows a ceiling, loss or a long round trip."],
            [SEND_LESS],
            ["What limits the transfer: test it between two nodes with iperf3 or nccl-tests."],
            Confidence.MEDIUM,
        )
    return Finding(
        finding.cause,
        finding.evidence + _spinning_gpus(evidence),
        finding.advice,
        finding.missing,
        # With untimed traffic, the wait was inferred from idle time and not seen.
        Confidence.MEDIUM if evidence.has_untimed_traffic else finding.confidence,
    )


def _wait(path: Path) -> str:
    return f"Even the last rank to arrive waits {duration(path.network)} a step for the exchange."


def _gpu_bus_is_the_limit(evidence: Evidence, path: Path) -> Finding | None:
    if evidence.gpu_bus_seconds < thresholds.EXPLAINS * path.network:
        return None
    if evidence.link and evidence.link.busier.longest_seconds > thresholds.EXPLAINS * path.network:
        return None  # They talk through sockets instead.
    (node,) = evidence.nodes.values()
    buses = (("NVLink", "nvlink"), ("PCIe", "pcie"))
    moved = ", ".join(
        f"{size(sent)} over {name}"
        for name, bus in buses
        if (sent := node.per_step(metrics.GPU_BUS_BYTES, bus=bus, direction=metrics.TRANSMIT))
    )
    return Finding(
        Cause.INTRA_NODE,
        [f"{_wait(path)} All ranks are on {node.name}{moved and ' and send '}{moved}."],
        ["Check `nvidia-smi topo -m`, and that peer-to-peer is on (NCCL_P2P_DISABLE).", SEND_LESS],
    )


def _round_trips_add_up(evidence: Evidence, path: Path) -> Finding | None:
    if evidence.latency_seconds < thresholds.EXPLAINS * path.network:
        return None
    return Finding(
        Cause.LATENCY,
        [
            f"{_wait(path)} It makes {evidence.collectives:.3g} collectives a step, with a round "
            f"trip of {duration(evidence.round_trip_seconds)}."
        ],
        [
            "Make fewer, larger collectives: flatten tensors, or raise DDP's `bucket_cap_mb`.",
            "Place the nodes closer together. More bandwidth would not help.",
        ],
    )


def _link_is_the_limit(evidence: Evidence, path: Path) -> Finding | None:
    link = evidence.link
    if link is None:
        return None
    flow = link.busier
    rate = flow.sustained_rate or flow.rated_speed
    if not rate or flow.moved_bytes / rate < thresholds.EXPLAINS * path.network:
        return None
    witness = _ceiling_witness(evidence, link, rate)
    ceiling = f"{link.name} on {link.node.name} tops out at {bit_rate(rate)} ({size(rate)}/s)"
    if flow.rated_speed and rate < thresholds.NEAR_RATED_SPEED * flow.rated_speed:
        ceiling += f", though rated at {bit_rate(flow.rated_speed)}"
        fix = f"Find what caps {link.name}: an instance limit, a shaper, a switch or a single flow."
    else:
        fix = f"Use a faster link than {link.name}, or fewer nodes."
    return Finding(
        Cause.BANDWIDTH,
        [f"{_wait(path)} {ceiling}{witness and ', and '}{witness}."],
        [SEND_LESS, fix],
        confidence=Confidence.HIGH if witness else Confidence.MEDIUM,
    )


def _ceiling_witness(evidence: Evidence, link: LinkUse, rate: float) -> str:
    """A plateau is only a lower bound on capacity, so a ceiling needs a second sign."""
    flow = link.busier
    if flow.rated_speed and rate >= thresholds.NEAR_RATED_SPEED * flow.rated_speed:
        return f"it is rated at {bit_rate(flow.rated_speed)}"
    if link.is_rdma:
        waited = link.node.rate(metrics.LINK_TRANSMIT_WAIT, link=link.name)
        return "the port reports waiting to send" if waited else ""
    if evidence.tcp_busy_seconds >= thresholds.EXPLAINS * flow.moved_bytes / rate:
        return f"TCP has data in flight for {duration(evidence.tcp_busy_seconds)} a step"
    return ""


def _packets_are_lost(evidence: Evidence, path: Path) -> Finding | None:
    def resent(name: str) -> float:
        node, tcp_path = evidence.nodes[name], evidence.tcp_path
        again = node.rate(metrics.TCP_RETRANSMITS, path=tcp_path)
        return ratio(again, node.rate(metrics.TCP_SEGMENTS, path=tcp_path)) or 0.0

    worst = max(evidence.nodes, key=resent)
    if resent(worst) < thresholds.LOSSY:
        return None
    return Finding(
        Cause.LOSS,
        [f"{_wait(path)} {worst} has to resend {resent(worst):.1%} of its TCP segments."],
        [f"Find the loss: check `ethtool -S`, the cable, the switch port and the MTU of {worst}."],
    )


def _spinning_gpus(evidence: Evidence) -> list[str]:
    for node in evidence.nodes.values():
        busy, power = node.gpu_mean(metrics.GPU_UTILIZATION), node.gpu_power_share
        if busy and power and power < thresholds.BUSY_POWER < busy:
            return [
                f"GPUs read {busy:.0%} busy but draw {power:.0%} of their power limit: "
                "waiting in a collective counts as busy."
            ]
    return []
