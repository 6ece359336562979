"""The verdict on one stretch of steps whose phases were timed."""

from dataclasses import asdict, dataclass, replace

from telemetry.analysis import gaps, thresholds
from telemetry.analysis.compute import explain_compute
from telemetry.analysis.evidence import Evidence, Finding
from telemetry.analysis.fitting import fit_model
from telemetry.analysis.inferred_phases import with_inferred_phases
from telemetry.analysis.model import StepModel
from telemetry.analysis.network import explain_network
from telemetry.analysis.path import critical_path
from telemetry.analysis.storage import explain_io
from telemetry.analysis.stragglers import find_stragglers
from telemetry.analysis.traffic import describe_traffic, relate_to_traffic
from telemetry.analysis.what_if import Basis
from telemetry.models.diagnosis import Confidence, Network, Shares, Straggler, Verdict, least_sure
from telemetry.text.units import duration

RULES = {Verdict.COMPUTE: explain_compute, Verdict.NETWORK: explain_network, Verdict.IO: explain_io}
NAMES = {Verdict.COMPUTE: "compute", Verdict.NETWORK: "the network", Verdict.IO: "I/O"}


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    shares: Shares
    finding: Finding
    stragglers: tuple[Straggler, ...] = ()
    network: Network = Network()  # noqa: RUF009 (it is frozen)
    basis: Basis | None = None
    has_uneven_ranks: bool = False
    exposed_shares: Shares | None = None


def judge_phases(evidence: Evidence, is_uniform: bool = True) -> Judgement:
    """A stretch that is not uniform has no one model, so only its shares count."""
    evidence = with_inferred_phases(evidence)
    path = critical_path(evidence)
    model = fit_model(evidence, path)
    exposed = path.shares()
    shares, hidden = _with_overlap(exposed, model) if is_uniform else (exposed, [])
    share_of = asdict(shares)
    first, second, _ = sorted(RULES, key=share_of.__getitem__, reverse=True)
    stragglers, ranks = find_stragglers(evidence, path)
    network = relate_to_traffic(evidence)
    found_gaps = list(gaps.gaps(evidence, path))
    context = [*ranks.evidence, *describe_traffic(network, path.network - path.intra_node)]
    missing = [text for _, text in found_gaps]
    if shares.unexplained >= share_of[first]:
        finding = Finding(None, context, ranks.advice, missing, Confidence.LOW)
        return Judgement(Verdict.INCONCLUSIVE, shares, finding, stragglers, network)

    finding = RULES[first](evidence, path)
    sentences, advice, causes = [*finding.evidence, *hidden], list(finding.advice), {finding.cause}
    lead = share_of[first] - max(share_of[second], shares.unexplained)
    is_close = share_of[first] - share_of[second] < thresholds.CLOSE_CALL
    if is_uniform:  # Where activities overlap, a large share may yet gain little.
        rival = max(model.gain(other) for other in RULES if other is not first)
        in_gain = 2 * (model.gain(first) - rival) / model.seconds
        if first is Verdict.IO and model.background > model.foreground:
            lead, is_close = share_of[first] - shares.unexplained, False  # The rest is hidden.
        lead = min(lead, in_gain)
    if share_of[second] >= thresholds.WORTH_FIXING:
        beside = RULES[second](evidence, path)
        opening = "It is a close call with" if is_close else "Second is"
        sentences.append(f"{opening} {NAMES[second]}. {beside.evidence[0]}")
        advice.append(beside.advice[0])
        causes.add(beside.cause)
    if lead < thresholds.CLOSE_CALL and not is_close and shares.unexplained < thresholds.SELDOM:
        sentences.append("It is a close call: relieving another resource gains about as much.")
    caps = [finding.confidence, _confidence_in(lead), *(cap for cap, _ in found_gaps)]
    links = (view.links for view in evidence.nodes.values())
    if first is Verdict.COMPUTE and len(evidence.nodes) > 1 and not any(links):
        caps.append(Confidence.LOW)  # Only links could show an exchange that the probe missed.
    if hidden and model.foreground >= model.background:
        caps.append(Confidence.MEDIUM)  # How much ran under the exchange or the limit is inferred.
    finding = Finding(
        finding.cause,
        [*sentences, *context],
        [*ranks.advice, *advice],
        [*finding.missing, *missing],
        least_sure(*caps),
    )
    basis = Basis.of(evidence, path, model, causes)
    return Judgement(
        first, shares, finding, stragglers, network, basis, bool(ranks.evidence), exposed
    )


def _with_overlap(shares: Shares, model: StepModel) -> tuple[Shares, list[str]]:
    """Shares count only exposed waits, unless that would name a resource whose relief gains less.

    Then the path runs through the longer of the activities that overlap, and it gets their time.
    """
    share_of, step = asdict(shares), model.seconds
    largest, best = max(RULES, key=share_of.__getitem__), max(RULES, key=model.gain)
    if model.gain(best) - model.gain(largest) < thresholds.NOTICEABLE * step:
        return shares, []
    if best is Verdict.IO and model.background > model.foreground:
        sentence = (
            f"Loading runs in the background and takes the whole step. The rest, "
            f"{duration(model.foreground)}, is hidden under it."
        )
        return Shares(0.0, 0.0, 1 - shares.unexplained, shares.unexplained), [sentence]
    if best is Verdict.IO and model.burst:
        kept = 1 - min(model.burst / step / (shares.compute + shares.network), 1.0)
        compute, network = kept * shares.compute, kept * shares.network
        sentence = (
            f"The disk is idle, so a rate limit holds the job up. {duration(model.burst)} of the "
            "rest of the step passes while that limit builds up credit, and counts as its time."
        )
        io = 1 - compute - network - shares.unexplained
        return Shares(compute, network, io, shares.unexplained), [sentence]
    if best is Verdict.NETWORK and largest is Verdict.COMPUTE:
        moved = min(model.cover / step, shares.compute)
        sentence = (
            f"{duration(moved * step)} of compute runs under the exchange, and counts as its time."
        )
        return replace(shares, compute=shares.compute - moved, network=shares.network + moved), [
            sentence
        ]
    return shares, []


def _confidence_in(lead: float) -> Confidence:
    if lead >= thresholds.CLEAR_LEAD:
        return Confidence.HIGH
    return Confidence.MEDIUM if lead >= thresholds.CLOSE_CALL else Confidence.LOW
