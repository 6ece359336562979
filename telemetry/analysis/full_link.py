"""Whether a step's traffic fills the link, for runs with no fast counters to show it."""

from dataclasses import replace

import numpy as np

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence, Finding
from telemetry.analysis.judgement import Judgement
from telemetry.analysis.nodes import LinkUse
from telemetry.analysis.stated import Exchange, least_exposed
from telemetry.models.diagnosis import Cause, Confidence, Network, Shares, Verdict
from telemetry.models.exchange import BACKWARD, GOODPUT
from telemetry.text.units import bit_rate, duration, size

ADVICE = [
    "Send less: 16-bit gradients halve the bytes (DDP's `bf16_compress_hook`, Horovod's "
    "`Compression.fp16`), and accumulating batches sends them less often.",
    "Use a faster link, or fewer nodes.",
]


def with_full_link(judged: Judgement, evidence: Evidence) -> Judgement:
    """A mean rate decides only if it leaves the link so little rest that ranks must wait."""
    given, step = evidence.run.given, evidence.table.step_seconds
    exchange, rate, link = Exchange.of(given), given.link_bytes_per_second, evidence.link
    is_given, is_open = bool(rate), judged.verdict is Verdict.INCONCLUSIVE
    if link and link.is_exchange:
        moved, notes = link.most_bytes, _against_the_gradients(exchange, link.most_bytes)
        if not rate and is_open and exchange and exchange.explains(moved):
            rate = _plateau(link)
    elif exchange and not evidence.links:
        moved, notes = exchange.moved_bytes, [exchange.basis()]
        judged = replace(judged, network=Network(gradient_bytes=round(exchange.gradient_bytes)))
        if impossible := exchange.cannot_fit(step):
            return _noting(judged, impossible, *notes)
    else:
        return judged
    on_wire = moved if link else moved / GOODPUT  # Counters include the headers.
    moves = f"Each step {'moves' if link else 'has to move'} {size(moved)} each way"
    if not rate:
        limit = (
            f"{moves}, {bit_rate(on_wire / step)} on average. If the link gives under "
            f"{bit_rate(on_wire / step / BACKWARD)}, it holds the job up."
        )
        return _noting(judged, *[limit] * is_open, *notes)
    share = min(on_wire / rate / step, 1.0)
    at = f"the given {bit_rate(rate)}" if is_given else f"its plateau of {bit_rate(rate)}"
    sentence = f"{moves}, which takes {duration(share * step)} of its {duration(step)} at {at}."
    exposed = least_exposed(share, given)
    if not exposed or not (is_open or judged.verdict is Verdict.NETWORK):
        if share < thresholds.WORTH_FIXING:
            sentence += " So a faster link would gain little."
        elif is_open:
            sentence += " Compute may hide that much, so it decides nothing."
        return _noting(judged, sentence, *notes)
    is_known = is_given and bool(link or (exchange and not exchange.is_assumed))
    is_firm = is_known and exposed >= thresholds.EXPLAINS
    finding = Finding(
        Cause.BANDWIDTH,
        [f"{sentence} That is more than compute can hide.", *notes, *_spinning(evidence)],
        ADVICE,
        confidence=Confidence.MEDIUM if is_firm else Confidence.LOW,
    )
    io = min(judged.shares.io, 1 - share)
    shares = Shares(0.0, share, io, 1 - share - io)
    return replace(judged, verdict=Verdict.NETWORK, shares=shares, finding=finding)


def _plateau(link: LinkUse) -> float | None:
    """The link's rate while it sends, where samples are close enough to show a step's pause."""
    node = link.node
    trace = node.counters.select(metrics.LINK_BYTES, link=link.name, direction=metrics.RECEIVE)[0]
    times = trace.times[(trace.times >= node.span.start) & (trace.times <= node.span.end)]
    if len(times) < 2 or times[-1] - times[0] < thresholds.FEWEST_STEPS * node.seconds_per_step:
        return None
    if np.median(np.diff(times)) > node.seconds_per_step / thresholds.SAMPLES_A_STEP:
        return None
    moved = np.diff(np.interp(times, trace.times, trace.cumulative()))
    return float(np.quantile(moved / np.maximum(np.diff(times), 1e-9), 0.9)) or None


def _noting(judged: Judgement, *sentences: str) -> Judgement:
    finding = judged.finding
    return replace(judged, finding=replace(finding, evidence=[*finding.evidence, *sentences]))


def _against_the_gradients(exchange: Exchange | None, moved_bytes: float) -> list[str]:
    if exchange is None:
        return []
    bits = 8 * exchange.gradient_bytes / (exchange.given.parameters or 1)
    carried = moved_bytes * GOODPUT / exchange.moved_bytes
    if exchange.explains(moved_bytes):
        return [f"That traffic fits {bits:.0f}-bit gradients. {exchange.basis()}"]
    return [
        f"The traffic is {carried:.2g} times the {size(exchange.moved_bytes)} a step that the "
        f"gradients would need. {exchange.basis()}"
    ]


def _spinning(evidence: Evidence) -> list[str]:
    busy = max(node.summary().gpu_utilization or 0.0 for node in evidence.nodes.values())
    if busy < thresholds.NEARLY_ALWAYS:
        return []
    return [f"GPUs read {busy:.0%} busy, but waiting in a collective counts as busy."]
