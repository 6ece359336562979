"""The verdict for a run whose steps have times but no phases.

Counters divide the step where they can. Then come the data wait that a log printed, and arithmetic
on what was stated.
"""

from dataclasses import asdict, replace

from telemetry.analysis import gaps, thresholds
from telemetry.analysis.counters_only import judge_counters
from telemetry.analysis.evidence import Evidence, Finding
from telemetry.analysis.full_link import with_full_link
from telemetry.analysis.judgement import Judgement
from telemetry.analysis.log_gaps import beside_step_times
from telemetry.analysis.model import StepModel
from telemetry.analysis.stated import least_exposed
from telemetry.analysis.traffic import describe_traffic, relate_to_traffic
from telemetry.analysis.what_if import Basis
from telemetry.models.diagnosis import Cause, Confidence, Shares, Verdict, least_sure
from telemetry.models.exchange import GOODPUT
from telemetry.text.units import duration


def judge_step_times(evidence: Evidence) -> Judgement:
    table, run = evidence.table, evidence.run
    nodes = [replace(node, span=evidence.nodes[node.name].span) for node in run.nodes]
    judged = Judgement(*judge_counters(nodes), network=relate_to_traffic(evidence))
    judged = with_full_link(_with_printed_waits(judged, evidence), evidence)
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
    if io < thresholds.NOTICEABLE or (io <= shares.io and judged.verdict is not Verdict.IO):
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
        for waited in (least_exposed(shares.network, given) * step, exposed + unseen):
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
