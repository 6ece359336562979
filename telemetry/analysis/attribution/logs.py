"""Attributes the time of steps that have lengths but no phases, as from a log.

Counters divide the step where they can. The data wait that a log printed, and arithmetic on stated
facts, then correct or complete those shares.
"""

from dataclasses import replace

from telemetry.analysis import missing, thresholds
from telemetry.analysis.attribution import counters
from telemetry.analysis.attribution.sampled import with_stacks
from telemetry.analysis.causes.exchange_advice import SEND_LESS
from telemetry.analysis.causes.repeats import less_often
from telemetry.analysis.decide import leader
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.stated_facts import StatedExchange, least_exposed
from telemetry.analysis.evidence.traffic import describe_traffic, relate_to_traffic
from telemetry.analysis.findings import Advice, Attribution, Finding
from telemetry.analysis.prediction.fitting import fit_shares
from telemetry.models.diagnosis import Cause, Confidence, LinkCeiling, Network, Shares, Verdict
from telemetry.models.exchange import BACKWARD, GOODPUT
from telemetry.text.units import bit_rate, duration, size


def attribute(evidence: Evidence) -> Attribution:
    run = evidence.run
    found = counters.divide([replace(n, span=evidence.nodes[n.name].span) for n in run.nodes])
    found = replace(found, network=relate_to_traffic(evidence), nodes=evidence.node_summaries)
    found = _with_link_arithmetic(_with_logged_waits(found, evidence), evidence)
    found = with_stacks(found, evidence, evidence.table.step_seconds)
    is_undecided = leader(found) is Verdict.INCONCLUSIVE
    waited = None if is_undecided else found.shares.network * evidence.table.step_seconds
    found = _with_context(
        found, *describe_traffic(found.network, waited, evidence.table.step_seconds)
    )
    if run.watch and (link := run.watch.steps_inferred_from):
        sentence = f"Steps are inferred from the traffic of {link}: each is one exchange."
        found = _with_context(found, sentence)
    found = replace(found, fitted=fit_shares(evidence, found.shares))
    return found.with_gaps(missing.gaps_in_step_times(evidence, is_undecided))


def _with_context(found: Attribution, *sentences: str) -> Attribution:
    return replace(found, context=[*found.context, *sentences])


def _with_logged_waits(found: Attribution, evidence: Evidence) -> Attribution:
    """Raises the I/O share to the time that the job's own log gives for data and checkpoints."""
    table, shares, is_io_leading = evidence.table, found.shares, leader(found) is Verdict.IO
    data, saving = (float(table.per_step(name).max()) for name in ("data", "checkpoint"))
    io = min((data + saving) / table.step_seconds, 1.0)
    if io < thresholds.NOTICEABLE or (io <= shares.io and not is_io_leading):
        return found
    io = max(io, shares.io)
    kept = (1 - io) / (1 - shares.io) if shares.io < 1 else 0.0
    shares = Shares(kept * shares.compute, kept * shares.network, io, kept * shares.unexplained)
    if saving > thresholds.MIN_SHARE_OF_IO_WAIT * io * table.step_seconds:
        less = less_often("Save", saving, table.step_seconds, None)
        finding = Finding(Cause.CHECKPOINT, advice=[less])
    elif is_io_leading:
        finding = found.findings[Verdict.IO]
    else:
        advice = (
            "Speed up loading: add loader workers while there are idle cores, decode once and "
            "store the result, or move the data to a faster disk."
        )
        lack = "Whether the loader waits for CPUs or for storage: `telemetry watch` will say."
        finding = Finding(None, [], [Advice(advice, "io=2x")], [lack])
    sentence = (
        f"By its own log, the job {'waits for data' if data >= saving else 'saves checkpoints'} "
        f"for {duration(max(data, saving))} of a {duration(table.step_seconds)} step."
    )
    # The log is the job's own timing, so the doubts about counters no longer apply.
    finding = replace(finding, evidence=[sentence, *finding.evidence], confidence=Confidence.HIGH)
    logged = replace(found, shares=shares, findings={**found.findings, Verdict.IO: finding})
    if leader(logged) is Verdict.IO:
        return logged
    return _with_context(replace(found, shares=shares), sentence)


def _with_link_arithmetic(found: Attribution, evidence: Evidence) -> Attribution:
    """Works out a step's time on the wire from its bytes and a stated or observed link rate.

    That becomes the network's share only if it is more than compute could hide.
    """
    given, step, link = evidence.run.given, evidence.table.step_seconds, evidence.links.busiest
    exchange, rate = StatedExchange.of(given), given.link_bytes_per_second
    is_given, is_undecided = bool(rate), leader(found) is Verdict.INCONCLUSIVE
    if link and link.is_exchange:
        moved = on_wire = link.most_bytes  # Counters include the headers.
        notes = [exchange.compared_with(moved)] if exchange else []
        if rate and given.is_link_measured:
            rate /= next(n for n in evidence.run.nodes if n.name == link.node.name).parallel_links
        if not rate and is_undecided and exchange and exchange.explains(moved):
            rate = link.peak_rate()
    elif exchange and not evidence.links.usable:
        moved, notes = exchange.moved_bytes, [exchange.facts]
        on_wire = moved / GOODPUT
        found = replace(found, network=Network(gradient_bytes=round(exchange.gradient_bytes)))
        if contradiction := exchange.contradiction(step):
            return _with_context(found, contradiction, *notes)
    else:
        return found
    moves = f"Each step {'moves' if link else 'has to move'} {size(moved)} each way"
    if not rate:
        limit = (
            f"{moves}, {bit_rate(on_wire / step)} on average. If the link gives under "
            f"{bit_rate(on_wire / step / BACKWARD)}, it holds the job up."
        )
        return _with_context(found, *[limit] * is_undecided, *notes)
    share = min(on_wire / rate / step, 1.0)
    at = f"the given {bit_rate(rate)}" if is_given else f"its plateau of {bit_rate(rate)}"
    if is_given and given.is_link_measured:
        at = f"the {bit_rate(rate)} that nccl-tests measured"
    sentence = f"{moves}, which takes {duration(share * step)} of its {duration(step)} at {at}."
    exposed = least_exposed(share, given)
    if not exposed or not (is_undecided or leader(found) is Verdict.NETWORK):
        if share < thresholds.WORTH_FIXING:
            sentence += " So a faster link would gain little."
        elif is_undecided:
            sentence += " Compute may hide that much, so it decides nothing."
        return _with_context(found, sentence, *notes)
    busy = max(node.gpu_utilization or 0.0 for node in evidence.node_summaries)
    if busy >= thresholds.SATURATED:
        notes.append(f"GPUs read {busy:.0%} busy, but waiting in a collective counts as busy.")
    is_known = is_given and bool(link or (exchange and not exchange.is_assumed))
    is_proven = is_known and exposed >= thresholds.MIN_PROVEN_WAIT
    finding = Finding(
        Cause.BANDWIDTH,
        [f"{sentence} That is more than compute can hide.", *notes],
        [*SEND_LESS, Advice("Use a faster link, or fewer nodes.", "network=2x")],
        confidence=Confidence.MEDIUM if is_proven else Confidence.LOW,
        ceiling=LinkCeiling(link.name, rate) if link and not is_given else None,
    )
    io = min(found.shares.io, 1 - share)
    shares = Shares(0.0, share, io, 1 - share - io)
    return replace(found, shares=shares, findings={**found.findings, Verdict.NETWORK: finding})
