"""The verdict for a run whose steps have times but no phases.

Counters divide the step where they can. Then come the data wait that a log printed, and arithmetic
on what was stated.
"""

from dataclasses import asdict, replace

from telemetry.analysis import gaps, thresholds
from telemetry.analysis.counters_only import judge_counters
from telemetry.analysis.evidence import Evidence, Finding
from telemetry.analysis.judgement import Judgement
from telemetry.analysis.log_gaps import beside_step_times
from telemetry.analysis.model import StepModel
from telemetry.analysis.network import SEND_LESS
from telemetry.analysis.stated import Exchange, least_exposed
from telemetry.analysis.traffic import describe_traffic, relate_to_traffic
from telemetry.analysis.what_if import Basis
from telemetry.diagnosis import Cause, Confidence, Network, Shares, Verdict, least_sure
from telemetry.exchange import GOODPUT
from telemetry.units import bit_rate, duration, size


def judge_step_times(evidence: Evidence) -> Judgement:
    table, run = evidence.table, evidence.run
    nodes = [replace(node, span=evidence.nodes[node.name].span) for node in run.nodes]
    judged = Judgement(*judge_counters(nodes), network=relate_to_traffic(evidence))
    judged = _with_stated_link(_with_printed_waits(judged, evidence), evidence)
    is_open = judged.verdict is Verdict.INCONCLUSIVE
    waited = None if is_open else judged.shares.network * table.step_seconds
    found_gaps = [*gaps.store_gaps(run), *gaps.few_steps(table.step_count)]
    finding = judged.finding
    finding = replace(
        finding,
        evidence=[*finding.evidence, *describe_traffic(judged.network, waited)],
        missing=[
            *finding.missing,
            *beside_step_times(evidence, is_open),
            *(text for _, text in found_gaps),
        ],
        confidence=least_sure(finding.confidence, Confidence.MEDIUM, *(c for c, _ in found_gaps)),
    )
    return replace(judged, finding=finding, basis=None if is_open else _basis(judged, evidence))


def _with_printed_waits(judged: Judgement, evidence: Evidence) -> Judgement:
    """Time that the job itself put down to data or checkpoints outranks what counters suggest."""
    table = evidence.table
    data, saving = (float(table.per_step(name).max()) for name in ("data", "checkpoint"))
    io, shares = min((data + saving) / table.step_seconds, 1.0), judged.shares
    if io <= shares.io and not (io and judged.verdict is Verdict.IO):
        return judged
    io = max(io, shares.io)
    kept = (1 - io) / (1 - shares.io) if shares.io < 1 else 0.0
    shares = Shares(kept * shares.compute, kept * shares.network, io, kept * shares.unexplained)
    what = "waits for data" if data >= saving else "saves checkpoints"
    sentence = (
        f"By its own log, the job {what} for {duration(max(data, saving))} of a "
        f"{duration(table.step_seconds)} step."
    )
    finding = judged.finding
    lead = io - max(share for name, share in asdict(shares).items() if name != "io")
    if lead <= 0:
        finding = replace(finding, evidence=[*finding.evidence, sentence])
        return replace(judged, shares=shares, finding=finding)
    if data < saving:
        finding = Finding(Cause.CHECKPOINT, [], ["Save less often, or in the background."])
    elif judged.verdict is not Verdict.IO:
        advice = (
            "Speed up loading: add loader workers while there are idle cores, decode once and "
            "store the result, or move the data to a faster disk."
        )
        lack = "Whether the loader waits for CPUs or for storage: `telemetry watch` will say."
        finding = Finding(None, [], [advice], [lack])
    confidence = Confidence.MEDIUM if lead >= thresholds.CLEAR_LEAD else Confidence.LOW
    finding = replace(finding, evidence=[sentence, *finding.evidence], confidence=confidence)
    return replace(judged, verdict=Verdict.IO, shares=shares, finding=finding)


def _with_stated_link(judged: Judgement, evidence: Evidence) -> Judgement:
    """A mean rate decides only if it leaves the link so little rest that ranks must wait."""
    given, step = evidence.run.given, evidence.table.step_seconds
    exchange, rate, link = Exchange.of(given), given.link_bytes_per_second, evidence.link
    if link and not link.is_exchange:
        return judged
    if link:
        moved, notes = link.most_bytes, _against_the_gradients(exchange, link.most_bytes)
        wire = rate and min(moved / rate, step)
    elif exchange:
        moved, notes, wire = exchange.moved_bytes, [exchange.basis()], exchange.wire_seconds
        judged = replace(judged, network=Network(gradient_bytes=round(exchange.gradient_bytes)))
        if impossible := exchange.cannot_fit(step):
            return _noting(judged, impossible, *notes)
    else:
        return judged
    if not wire or not rate:
        needs = (
            f"Each step would move {size(moved)} each way, so a link of about "
            f"{bit_rate(moved / step / GOODPUT)} would be full."
        )
        return _noting(judged, *[needs] * (not link), *notes)
    share = min(wire / step, 1.0)
    sentence = (
        f"Each step {'moves' if link else 'has to move'} {size(moved)} each way, which takes "
        f"{duration(wire)} of its {duration(step)} at the given {bit_rate(rate)}."
    )
    if judged.verdict not in (Verdict.INCONCLUSIVE, Verdict.NETWORK) or not least_exposed(share):
        if share < thresholds.WORTH_FIXING:
            sentence += " So a faster link would gain little."
        elif judged.verdict is Verdict.INCONCLUSIVE:
            sentence += " Compute may hide that much, so it decides nothing."
        return _noting(judged, sentence, *notes)
    is_firm = least_exposed(share) >= thresholds.EXPLAINS
    is_firm &= bool(link or (exchange and not exchange.is_assumed))
    finding = Finding(
        Cause.BANDWIDTH,
        [f"{sentence} That is more than the backward pass can hide.", *notes, *_spinning(evidence)],
        [SEND_LESS, "Use a faster link, or fewer nodes."],
        confidence=Confidence.MEDIUM if is_firm else Confidence.LOW,
    )
    io = min(judged.shares.io, 1 - share)
    shares = Shares(0.0, share, io, 1 - share - io)
    return replace(judged, verdict=Verdict.NETWORK, shares=shares, finding=finding)


def _noting(judged: Judgement, *sentences: str) -> Judgement:
    finding = judged.finding
    return replace(judged, finding=replace(finding, evidence=[*finding.evidence, *sentences]))


def _against_the_gradients(exchange: Exchange | None, moved_bytes: float) -> list[str]:
    if exchange is None:
        return []
    bits = 8 * exchange.gradient_bytes / (exchange.given.parameters or 1)
    carried = moved_bytes * GOODPUT / exchange.moved_bytes
    if 1 / thresholds.PROTOCOL_OVERHEAD < carried < thresholds.PROTOCOL_OVERHEAD:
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


def _basis(judged: Judgement, evidence: Evidence) -> Basis:
    table, run, shares = evidence.table, evidence.run, judged.shares
    step, given = table.step_seconds, run.given
    # What the counters did not see is left as it is, unless it is all that can be compute.
    unseen = 0.0 if shares.compute else shares.unexplained * step
    exposed, loading = shares.network * step, shares.io * step
    work = StepModel(shares.compute * step + unseen, loading=loading)
    work = replace(work, other=shares.unexplained * step - unseen)
    model = work.with_exchange(exposed, evidence.own_wire_seconds or exposed)
    others = []
    if loading:  # Workers may load in the background, and then they take the whole step.
        others.append(replace(model, loading=0.0, loader=step))
    if exposed and evidence.own_wire_seconds is None:
        for waited in (least_exposed(shares.network) * step, exposed + unseen):
            rest = replace(work, compute=work.compute + exposed - waited)
            others.append(rest.with_exchange(waited, max(waited, exposed)))
    stated = given.link_bytes_per_second and given.link_bytes_per_second * GOODPUT
    return Basis(
        model,
        table.step_count,
        max(table.noise, thresholds.NOTICEABLE),
        given.nodes or max(len(run.nodes), 2 if exposed else 1),
        given.gpus or max(run.world_size, len(run.nodes)),
        link_rate=evidence.link_rate if evidence.wire_seconds else stated,
        reads_remotely=judged.finding.cause is Cause.REMOTE_STORAGE,
        other_readings=tuple(others),
    )
