"""Infers a job's steps from the period of a node's traffic. In any doubt, it infers none.

A step's length varies but its bytes do not. So the traffic is cut at its idle gaps, and the steps
are the pieces that hold the same bytes. Unlike a spectrum, a gap has no harmonics, and one that
spans several samples cannot be aliasing between the job and the sampler.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from collectors import metrics
from collectors.metrics import LOOPBACK, RECEIVE, TRANSMIT
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.nodes import LinkUse, NodeView
from telemetry.models.counters import Floats, Trace
from telemetry.models.run import Node
from telemetry.models.windows import without_probe


@dataclass(frozen=True)
class InferredSteps:
    node: str
    link: str
    edges: Floats  # When the traffic of each window ended, after that of the one before them.
    steps: Floats  # In each window: more than one where a gap was missed.

    @property
    def step_seconds(self) -> float:
        return float((self.edges[-1] - self.edges[0]) / self.steps.sum())

    @property
    def windows(self) -> pd.DataFrame:
        known = {"step": np.cumsum(self.steps), "steps": self.steps, "end": self.edges[1:]}
        return without_probe(pd.DataFrame({**known, "other": np.diff(self.edges)}))


@dataclass(frozen=True)
class _IdleGaps:
    starts: Floats
    seconds: Floats
    sent_bytes: Floats  # Before each.

    @classmethod
    def of(cls, sent: Trace) -> "_IdleGaps":
        total = sent.cumulative()
        moved = np.diff(total)
        rates = moved / np.diff(sent.times)
        order = np.argsort(rates)
        usual = rates[order][np.searchsorted(np.cumsum(moved[order]), total[-1] / 2)]
        flips = np.diff((rates < thresholds.IDLE_RATE * usual).astype(int), prepend=0, append=0)
        starts, stops = np.flatnonzero(flips > 0), np.flatnonzero(flips < 0)
        starts, stops = starts[starts > 0], stops[starts > 0]  # The first began unseen.
        return cls(sent.times[starts], sent.times[stops] - sent.times[starts], total[starts])

    def only(self, chosen: slice | np.ndarray) -> "_IdleGaps":
        return _IdleGaps(self.starts[chosen], self.seconds[chosen], self.sent_bytes[chosen])

    @property
    def pieces(self) -> Floats:
        """The bytes that were sent between one gap and the next."""
        return np.diff(self.sent_bytes)


@dataclass(frozen=True)
class _Boundaries:
    """Idle gaps that may be where steps end."""

    at: _IdleGaps
    is_distinct: bool  # They are much longer than those that were passed over.

    @property
    def step_bytes(self) -> float:
        return float(np.median(self.at.pieces))

    @property
    def evenness(self) -> float:
        return float(_alike(self.at.pieces, self.step_bytes).mean())

    @property
    def is_clear(self) -> bool:
        pieces = self.at.pieces
        whole = pieces[_alike(pieces, self.step_bytes)]
        # The next piece is taken to be odd, so that a few pieces must all agree.
        shares = len(whole) / (len(pieces) + 1), whole.sum() / pieces.sum()
        return self.is_distinct and bool(min(shares) >= thresholds.CLEAR_EVENNESS)


def infer_steps(nodes: Sequence[Node]) -> InferredSteps | None:
    """Returns the steps of the node that shows most, if no other node contradicts it."""
    writes = [
        trace
        for node in nodes
        for metric in (metrics.JOB_DISK_BYTES, metrics.NFS_BYTES)
        for trace in node.counters.select(metric, operation="write")
    ]
    found = [each for node in nodes if (each := _of_node(node, writes))]
    best = max(found, key=lambda each: each.steps.sum(), default=None)
    means = np.array([each.step_seconds for each in found])
    if best is None or not _alike(means, best.step_seconds).all():
        return None
    longest = max(node.span.seconds for node in nodes)
    return best if np.ptp(best.edges) >= thresholds.MIN_INFERRED_SPAN * longest else None


def _of_node(node: Node, writes: list[Trace]) -> InferredSteps | None:
    view = NodeView.whole(node)
    links = filter(_carries_the_exchange, view.links)
    link = max(links, key=lambda x: (x.name != LOOPBACK, x.transmit.moved_bytes), default=None)
    if link is None:
        return None
    sent = node.counters.select(metrics.LINK_BYTES, link=link.name, direction=TRANSMIT)[0]
    inside = (sent.times >= node.span.start) & (sent.times <= node.span.end)
    if (cut := _clear_boundaries(Trace(sent.times[inside], sent.values[inside]), writes)) is None:
        return None
    # Steps too quick to see make one long trickle, which only an epoch's end breaks.
    sending = 1 - cut.at.seconds[:-1].sum() / np.ptp(cut.at.starts)
    busy = None if link.is_rdma else view.rate(metrics.TCP_BUSY_SECONDS, path=link.tcp_path)
    if sending > thresholds.SATURATED and busy is not None and busy < thresholds.MAX_IDLE_TCP_BUSY:
        return None
    # A stray gap has no whole step on either side.
    is_whole = _alike(cut.at.pieces, cut.step_bytes)
    at = cut.at.only(np.append(is_whole, False) | np.append(False, is_whole))
    steps = np.round(at.pieces / cut.step_bytes)
    edges = at.starts[np.append(True, steps > 0)]
    return InferredSteps(node.name, link.name, edges, steps[steps > 0])


def _carries_the_exchange(link: LinkUse) -> bool:
    """Whether what a link sends is the job's own, and more than a download's acknowledgements."""
    sent = link.transmit.moved_bytes
    if sent < thresholds.MIN_BYTES_PER_STEP:
        return False
    own = link.node.rate(metrics.TCP_BYTES, path=link.tcp_path, direction=TRANSMIT)
    if own is not None and not link.is_rdma:
        return own >= thresholds.MIN_OWN_TRAFFIC * sent
    received = link.node.rate(metrics.LINK_BYTES, link=link.name, direction=RECEIVE) or 0.0
    return link.name != LOOPBACK and sent >= thresholds.MIN_SENT_PER_RECEIVED * received


def _clear_boundaries(sent: Trace, writes: list[Trace]) -> _Boundaries | None:
    """Returns the finest step boundaries that are clear and have no other explanation."""
    if len(sent.times) < 2 or not (cuts := list(_candidates(sent))):
        return None
    finest = min(cut.step_bytes for cut in cuts)
    agreed = [cut for cut in cuts if _alike(cut.step_bytes, finest)]
    best = max((cut for cut in agreed if cut.is_clear), key=lambda c: c.evenness, default=None)
    if best is None or _is_counter_refresh(sent, best):
        return None
    # What repeats with each checkpoint is no step.
    if _contain_checkpoints(best.at.starts[:-1], best.at.starts[1:], writes, 0.0):
        return None
    # Equal steps with a pause after every few look just like equal buckets in one step.
    has_rival = any(cut.is_distinct and not _alike(cut.step_bytes, finest) for cut in cuts)
    # So do equal layers, whose backward pass is slower than their forward pass.
    has_rival |= _repeats(np.diff(best.at.starts), float(np.median(np.diff(sent.times))))
    has_rival |= _repeats(best.at.pieces, 0.0)
    edges = np.concatenate([sent.times[:1], best.at.starts, sent.times[-1:]])
    usual = float(np.median(np.diff(best.at.starts)))
    excess = np.maximum(np.diff(edges) - thresholds.PAUSED_STEP * usual, 0.0)
    if not has_rival and excess.sum() <= thresholds.MAX_PAUSED * np.ptp(edges):
        return best
    starts, ends = edges[:-1][excess > 0], edges[1:][excess > 0]
    return best if _contain_checkpoints(starts - usual, ends, writes, finest) else None


def _candidates(sent: Trace) -> Iterator[_Boundaries]:
    """Yields candidate step boundaries, at increasing idle-gap thresholds."""
    gaps = _IdleGaps.of(sent)
    sample = float(np.median(np.diff(sent.times)))
    least = sample / 2
    while len((at := gaps.only(gaps.seconds > least)).pieces) >= thresholds.MIN_PERIODS:
        distinct = max(thresholds.DISTINCT_GAP * least, thresholds.MIN_GAP_SAMPLES * sample)
        is_distinct = np.median(at.seconds) >= distinct
        most = min(thresholds.MAX_BURSTS, len(at.pieces) // thresholds.MIN_PERIODS)
        for bursts in range(1, most + 1):
            first = int(np.argmax([at.seconds[n::bursts].mean() for n in range(bursts)]))
            cut = _Boundaries(at.only(slice(first, None, bursts)), bool(is_distinct))
            repeats = _alike(at.pieces[bursts:], at.pieces[:-bursts]).mean()
            if cut.evenness >= thresholds.CANDIDATE_EVENNESS and (
                bursts == 1 or repeats >= thresholds.MIN_BURSTS_REPEATING
            ):
                if cut.step_bytes >= thresholds.MIN_INFERRED_STEP_BYTES:
                    yield cut
                break
        least = max(least + sample, least * thresholds.DISTINCT_GAP**0.5)


def _alike(some: Floats | float, others: Floats | float) -> np.ndarray:
    return np.asarray(np.abs(some - others) <= thresholds.SAME_STEP * np.maximum(some, others))


def _repeats(values: Floats, resolution: float) -> bool:
    """Whether the values vary in a pattern that comes round again."""
    if values.std() <= max(thresholds.MIN_RELATIVE_SPREAD * values.mean(), resolution):
        return False
    power = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    autocorrelation = np.fft.irfft(power)
    strongest = autocorrelation[2 : len(values) // 2].max()
    return bool(strongest > thresholds.MIN_AUTOCORRELATION * autocorrelation[0])


def _is_counter_refresh(sent: Trace, cut: _Boundaries) -> bool:
    """Whether the period is only that at which a driver refreshes its counter."""
    changes = sent.times[1:][np.diff(sent.values) != 0]
    return bool(np.diff(changes).min() > np.median(np.diff(cut.at.starts)) / 2)


def _contain_checkpoints(
    starts: Floats, ends: Floats, writes: list[Trace], step_bytes: float
) -> bool:
    """Whether nearly all these times saw writes of about a model's size."""
    if not writes or not len(starts):
        return False
    written = sum(
        np.diff(np.interp([starts, ends], w.times, w.cumulative()), axis=0) for w in writes
    )
    least = max(thresholds.MIN_CHECKPOINT_BYTES * step_bytes, thresholds.MIN_INFERRED_STEP_BYTES)
    return bool(np.mean(written >= least) >= thresholds.MIN_PAUSES_SAVING)
