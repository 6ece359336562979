"""Finds faulty GPUs and ports, and puts each beside the stall, failure or straggler that it fits.

A fault changes no verdict. docs/hardware.md has the rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from telemetry.analysis import thresholds
from telemetry.analysis.decide import leader
from telemetry.analysis.findings import Advice, Attribution
from telemetry.analysis.hardware.gpus import JobGpu, faulty_gpus, job_gpus
from telemetry.analysis.hardware.ports import faulty_ports
from telemetry.analysis.hardware.symptoms import FaultyPart, Symptom, dated
from telemetry.analysis.hardware.xids import HARDWARE_XIDS, PROGRAM_XIDS, ROUTINE_XIDS
from telemetry.models.counters import Span, overlap
from telemetry.models.diagnosis import HardwareFault, Stall, Verdict
from telemetry.models.run import Run
from telemetry.text.units import counted, listed

STALL, FAILURE, STRAGGLER, NETWORK = EFFECTS = ("stall", "failure", "straggler", "network")
SHOWN_PARTS = 3  # Of those that explain something, and again of the others.


@dataclass(frozen=True)
class _Trouble:
    """What went wrong with the job, which a fault may explain."""

    stop: str | None  # STALL or FAILURE.
    stopped: Mapping[str, Span]  # When the cause of that must have struck, on each node's clock.
    stragglers: Sequence[int]
    is_network_bound: bool

    @classmethod
    def of(cls, run: Run, attribution: Attribution, stall: Stall | None) -> "_Trouble":
        is_job_failed = run.job is not None and run.job.state == "failed"
        has_failed = not run.failure.is_stop if run.failure else is_job_failed
        stop = STALL if stall else FAILURE if has_failed else None
        stopped = {node.name: _when_stopped(run, node.span, stall) for node in run.nodes if stop}
        stragglers = [straggler.rank for straggler in attribution.stragglers]
        return cls(stop, stopped, stragglers, leader(attribution) is Verdict.NETWORK)

    def stops_with(self, node: str, strikes: Sequence[Span]) -> bool:
        return bool(self.stop) and any(overlap(each, self.stopped[node]) >= 0 for each in strikes)

    def effect_of(self, part: FaultyPart, symptom: Symptom) -> str | None:
        if self.stops_with(part.node, symptom.strikes):
            return self.stop
        if symptom.slow_share < thresholds.MIN_FAULTY_SHARE:
            return None
        if any(rank in part.ranks for rank in self.stragglers):
            return STRAGGLER
        return NETWORK if self.is_network_bound else None

    def describe(self, effect: str, part: FaultyPart) -> str:
        if effect == STRAGGLER:
            rank = next(rank for rank in self.stragglers if rank in part.ranks)
            return f"That may be why rank {rank} is slow."
        if effect == NETWORK:
            return "That may be why the exchange is slow."
        return f"That is when the job {'stalled' if effect == STALL else 'stopped'}."


def _when_stopped(run: Run, span: Span, stall: Stall | None) -> Span:
    """Returns the time around a stall's start, or from a failed job's last step to its end."""
    margin = thresholds.FAULT_MARGIN_SECONDS
    if stall:
        is_dated = stall.start_seconds is not None
        began = span.start + (stall.start_seconds or 0.0) if is_dated else span.end - stall.seconds
        return Span(began - margin, began + margin)
    last_step = float(run.windows["end"].max()) if len(run.windows) else span.start
    began = max(min(last_step, span.end), span.end - thresholds.COLLECTIVE_TIMEOUT_SECONDS)
    return Span(began - margin, span.end + margin)


def with_hardware_faults(
    attribution: Attribution, run: Run, stall: Stall | None
) -> tuple[Attribution, tuple[HardwareFault, ...]]:
    """Adds a sentence for each faulty part, and advice. Also returns the faults, as records."""
    trouble, gpus = _Trouble.of(run, attribution, stall), job_gpus(run)
    by_effect: dict[str | None, list[FaultyPart]] = {each: [] for each in (*EFFECTS, None)}
    for part in (*faulty_gpus(gpus, run), *faulty_ports(run)):
        effects = {trouble.effect_of(part, symptom) for symptom in part.symptoms}
        by_effect[next(each for each in by_effect if each in effects)].append(part)
    stopping = [*_sentences(by_effect, (STALL, FAILURE), trouble), *_other_xids(gpus, trouble)]
    slowing = _sentences(by_effect, (STRAGGLER, NETWORK), trouble)
    # The first sentence of the opening tells of a stall, and that of the context of a straggler.
    attribution = replace(
        attribution,
        opening=_inserted(attribution.opening, int(stall is not None), stopping),
        context=[
            *_inserted(attribution.context, int(bool(trouble.stragglers)), slowing),
            *_sentences(by_effect, (None,), trouble),
        ],
        advice=[*_advise(by_effect), *attribution.advice],
    )
    spans = {node.name: node.span for node in run.nodes}
    return attribution, tuple(
        _record(part, symptom, trouble, spans[part.node])
        for parts in by_effect.values()
        for part in parts
        for symptom in part.symptoms
    )


def _inserted(sentences: Sequence[str], place: int, new: Sequence[str]) -> list[str]:
    return [*sentences[:place], *new, *sentences[place:]]


def _where(name: str, node: str, rank: int | None = None) -> str:
    return f"{name} on {node}" + f" (rank {rank})" * (rank is not None)


def _describe(part: FaultyPart, symptoms: Sequence[Symptom]) -> str:
    phrases = ", and ".join(symptom.phrase for symptom in symptoms)
    return f"{_where(part.name, part.node, part.owner)} {phrases}."


def _record(part: FaultyPart, symptom: Symptom, trouble: _Trouble, span: Span) -> HardwareFault:
    start = None if symptom.start is None else min(symptom.start, span.end) - span.start
    effect, text = trouble.effect_of(part, symptom), _describe(part, [symptom])
    return HardwareFault(symptom.kind, part.node, part.name, start, effect, text)


def _sentences(
    by_effect: Mapping[str | None, Sequence[FaultyPart]],
    effects: Sequence[str | None],
    trouble: _Trouble,
) -> list[str]:
    parts = [(effect, part) for effect in effects for part in by_effect[effect]]
    sentences = []
    for effect, part in parts[:SHOWN_PARTS]:
        fitting = [each for each in part.symptoms if trouble.effect_of(part, each) == effect]
        sentence = _describe(part, fitting)
        if effect:
            sentence += f" {trouble.describe(effect, part)}"
        if rest := [each.phrase for each in part.symptoms if each not in fitting]:
            sentence += f" It also {', and '.join(rest)}."
        sentences.append(sentence)
    if more := [part for _, part in parts[SHOWN_PARTS:]]:
        nodes = listed(list(dict.fromkeys(part.node for part in more)), SHOWN_PARTS)
        sentences.append(f"`--json` lists {counted(len(more), 'more faulty part')}, on {nodes}.")
    return sentences


def _advise(by_effect: Mapping[str | None, Sequence[FaultyPart]]) -> Iterator[Advice]:
    explaining = [part for effect in EFFECTS for part in by_effect[effect]]
    if not (parts := explaining or by_effect[None]):
        return
    first, nodes = parts[0], list(dict.fromkeys(part.node for part in parts))
    opening = f"Run without {listed(nodes, SHOWN_PARTS)}, and tell" if explaining else "Tell"
    text = (
        f"{opening} the cluster's operators about {_where(first.name, first.node)}. They can "
        f"{first.symptoms[0].remedy}."
    )
    yield Advice(text, is_urgent=bool(explaining))


def _other_xids(gpus: Sequence[JobGpu], trouble: _Trouble) -> list[str]:
    """Tells of the first Xid that came as the job stopped and is not known to be the hardware's."""
    found = [
        (time, code, gpu)
        for gpu in gpus
        for code, times in gpu.xids()
        if code not in (*HARDWARE_XIDS, *ROUTINE_XIDS)
        for time in times
        if trouble.stops_with(gpu.node.name, [Span(time, time)])
    ]
    if not found:
        return []
    time, code, gpu = min(found, key=lambda each: each[0])
    meaning = "Look the code up in NVIDIA's Xid catalogue, and read `dmesg` there."
    if code in PROGRAM_XIDS:
        meaning = f"That is {PROGRAM_XIDS[code]}, and most often the program's bug, not the card's."
    where = _where(gpu.name, gpu.node.name, gpu.owner)
    return [f"{where} reported Xid {code} {dated(time, gpu.node.span)}. {meaning}"]
