"""Steps, from the rhythm of a node's traffic. Where that is in any doubt, there are none.

A step's length varies but its bytes do not. So the traffic is cut at its silences, and the steps
are the pieces that hold the same bytes. Unlike a spectrum, a silence has no harmonics, and one that
spans several samples cannot be a beat between the job and the sampler.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from collectors import metrics
from collectors.metrics import LOOPBACK, RECEIVE, TRANSMIT
from telemetry.analysis import thresholds
from telemetry.analysis.nodes import LinkUse, NodeView
from telemetry.models.counters import Floats, Trace
from telemetry.models.run import Node


@dataclass(frozen=True)
class Rhythm:
    node: str
    link: str
    edges: Floats  # When the traffic of each window ended, after that of the one before them.
    steps: Floats  # In each window: more than one where a silence was missed.

    @property
    def step_seconds(self) -> float:
        return float((self.edges[-1] - self.edges[0]) / self.steps.sum())


@dataclass(frozen=True)
class _Silences:
    starts: Floats
    seconds: Floats
    sent_bytes: Floats  # Before each.

    @classmethod
    def of(cls, sent: Trace) -> "_Silences":
        total = sent.cumulative()
        moved = np.diff(total)
        rates = moved / np.diff(sent.times)
        order = np.argsort(rates)
        usual = rates[order][np.searchsorted(np.cumsum(moved[order]), total[-1] / 2)]
        flips = np.diff((rates < thresholds.SILENT_RATE * usual).astype(int), prepend=0, append=0)
        starts, stops = np.flatnonzero(flips > 0), np.flatnonzero(flips < 0)
        starts, stops = starts[starts > 0], stops[starts > 0]  # The first began unseen.
        return cls(sent.times[starts], sent.times[stops] - sent.times[starts], total[starts])

    def only(self, chosen: slice | np.ndarray) -> "_Silences":
        return _Silences(self.starts[chosen], self.seconds[chosen], self.sent_bytes[chosen])

    @property
    def pieces(self) -> Floats:
        """The bytes between them."""
        return np.diff(self.sent_bytes)


@dataclass(frozen=True)
class _Cut:
    """Silences that may be where steps end."""

    at: _Silences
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
        return self.is_distinct and bool(min(shares) >= thresholds.NEARLY_ALWAYS)


def find_rhythm(nodes: Sequence[Node]) -> Rhythm | None:
    """That of the node which shows most steps, if no other node contradicts it."""
    writes = [
        trace
        for node in nodes
        for metric in (metrics.JOB_DISK_BYTES, metrics.NFS_BYTES)
        for trace in node.counters.select(metric, operation="write")
    ]
    found = [rhythm for node in nodes if (rhythm := _of_node(node, writes))]
    best = max(found, key=lambda rhythm: rhythm.steps.sum(), default=None)
    if (
        best is None
        or not _alike(np.array([r.step_seconds for r in found]), best.step_seconds).all()
    ):
        return None
    # A node that was lost early would cut the others' time short.
    longest = max(node.span.seconds for node in nodes)
    return best if np.ptp(best.edges) >= thresholds.EXPLAINS * longest else None


def _of_node(node: Node, writes: list[Trace]) -> Rhythm | None:
    view = NodeView(node.name, node.counters, node.span, node.span.seconds or 1.0)
    links = filter(_carries_the_exchange, view.links)
    link = max(links, key=lambda x: (x.name != LOOPBACK, x.transmit.moved_bytes), default=None)
    if link is None:
        return None
    sent = node.counters.select(metrics.LINK_BYTES, link=link.name, direction=TRANSMIT)[0]
    inside = (sent.times >= node.span.start) & (sent.times <= node.span.end)
    if (cut := _clear_cut(Trace(sent.times[inside], sent.values[inside]), writes)) is None:
        return None
    # Steps too quick to see make one long trickle, which only an epoch's end breaks.
    sending = 1 - cut.at.seconds[:-1].sum() / np.ptp(cut.at.starts)
    busy = None if link.is_rdma else view.rate(metrics.TCP_BUSY_SECONDS, path=link.tcp_path)
    if sending > thresholds.NEARLY_ALWAYS and busy is not None and busy < thresholds.SELDOM:
        return None
    # A stray silence has no whole step on either side.
    is_whole = _alike(cut.at.pieces, cut.step_bytes)
    at = cut.at.only(np.append(is_whole, False) | np.append(False, is_whole))
    steps = np.round(at.pieces / cut.step_bytes)
    return Rhythm(node.name, link.name, at.starts[np.append(True, steps > 0)], steps[steps > 0])


def _carries_the_exchange(link: LinkUse) -> bool:
    """And not another job's traffic, or the acknowledgements of a download."""
    sent = link.transmit.moved_bytes
    if sent < thresholds.SOME_BYTES_PER_STEP:
        return False
    own = link.node.rate(metrics.TCP_BYTES, path=link.tcp_path, direction=TRANSMIT)
    if own is not None and not link.is_rdma:
        return own >= thresholds.EXPLAINS * sent
    received = link.node.rate(metrics.LINK_BYTES, link=link.name, direction=RECEIVE) or 0.0
    return link.name != LOOPBACK and sent >= thresholds.SELDOM * received


def _clear_cut(sent: Trace, writes: list[Trace]) -> _Cut | None:
    if len(sent.times) < 2 or not (cuts := list(_cuts(sent))):
        return None
    finest = min(cut.step_bytes for cut in cuts)
    agreed = [cut for cut in cuts if _alike(cut.step_bytes, finest)]
    best = max((cut for cut in agreed if cut.is_clear), key=lambda c: c.evenness, default=None)
    if best is None or _is_a_drivers_refresh(sent, best):
        return None
    # What repeats with each checkpoint is no step.
    if _hold_checkpoints(best.at.starts[:-1], best.at.starts[1:], writes, 0.0):
        return None
    # Equal steps with a pause after every few look just like equal buckets in one step.
    has_rival = any(cut.is_distinct and not _alike(cut.step_bytes, finest) for cut in cuts)
    # So do equal layers, whose backward pass is slower than their forward pass.
    has_rival |= _repeats(np.diff(best.at.starts), float(np.median(np.diff(sent.times))))
    has_rival |= _repeats(best.at.pieces, 0.0)
    edges = np.concatenate([sent.times[:1], best.at.starts, sent.times[-1:]])
    usual = float(np.median(np.diff(best.at.starts)))
    excess = np.maximum(np.diff(edges) - thresholds.PAUSED_STEP * usual, 0.0)
    if not has_rival and excess.sum() <= (1 - thresholds.NEARLY_ALWAYS) * np.ptp(edges):
        return best
    starts, ends = edges[:-1][excess > 0], edges[1:][excess > 0]
    return best if _hold_checkpoints(starts - usual, ends, writes, finest) else None


def _cuts(sent: Trace) -> Iterator[_Cut]:
    """For ever longer silences, the fewest bursts that repeat between them."""
    silences = _Silences.of(sent)
    sample = float(np.median(np.diff(sent.times)))
    least = sample / 2
    while len((at := silences.only(silences.seconds > least)).pieces) >= thresholds.FEWEST_BEATS:
        is_distinct = np.median(at.seconds) >= max(
            thresholds.DISTINCT_SILENCE * least, thresholds.SILENT_SAMPLES * sample
        )
        most = min(thresholds.MOST_BURSTS, len(at.pieces) // thresholds.FEWEST_BEATS)
        for bursts in range(1, most + 1):
            first = int(np.argmax([at.seconds[n::bursts].mean() for n in range(bursts)]))
            cut = _Cut(at.only(slice(first, None, bursts)), bool(is_distinct))
            repeats = _alike(at.pieces[bursts:], at.pieces[:-bursts]).mean()
            if cut.evenness >= thresholds.SOME_RHYTHM and (
                bursts == 1 or repeats >= thresholds.CLEAR_RHYTHM
            ):
                if cut.step_bytes >= thresholds.SMALLEST_BEAT_BYTES:
                    yield cut
                break
        least = max(least + sample, least * thresholds.DISTINCT_SILENCE**0.5)


def _alike(some: Floats | float, others: Floats | float) -> np.ndarray:
    return np.asarray(np.abs(some - others) <= thresholds.SAME_BYTES * np.maximum(some, others))


def _repeats(values: Floats, resolution: float) -> bool:
    """Whether they vary, and in a pattern that comes round again."""
    if values.std() <= max(thresholds.VARIES * values.mean(), resolution):
        return False
    power = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    likeness = np.fft.irfft(power)
    return bool(likeness[2 : len(values) // 2].max() > thresholds.EXPLAINS * likeness[0])


def _is_a_drivers_refresh(sent: Trace, cut: _Cut) -> bool:
    """A counter that is refreshed once a second makes any traffic beat once a second."""
    changes = sent.times[1:][np.diff(sent.values) != 0]
    return bool(np.diff(changes).min() > np.median(np.diff(cut.at.starts)) / 2)


def _hold_checkpoints(starts: Floats, ends: Floats, writes: list[Trace], step_bytes: float) -> bool:
    """Whether nearly all these times saw writes of about a model's size."""
    if not writes or not len(starts):
        return False
    written = sum(
        np.diff(np.interp([starts, ends], w.times, w.cumulative()), axis=0) for w in writes
    )
    least = max(thresholds.SELDOM * step_bytes, thresholds.SMALLEST_BEAT_BYTES)
    return bool(np.mean(written >= least) >= thresholds.NEARLY_ALWAYS)
