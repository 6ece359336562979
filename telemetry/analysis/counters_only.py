"""The verdict for a run with no steps, from its nodes' counters alone.

A busy resource may be hidden behind compute, so each rule needs the compute to be idle as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.compute import FASTER_KERNELS
from telemetry.analysis.evidence import Finding
from telemetry.analysis.load import Load, sampled_seconds, time_at_ceiling
from telemetry.analysis.network import SEND_LESS
from telemetry.analysis.storage import CACHE_LOCALLY, FASTER_DISK
from telemetry.models.diagnosis import Cause, Confidence, Shares, Verdict
from telemetry.models.run import Node
from telemetry.text.units import bit_rate, listed, size


@dataclass(frozen=True)
class Guess:
    verdict: Verdict
    share: float  # Of the time, as far as the witness goes.
    finding: Finding


def _idle(load: Load) -> str:
    if load.gpu_busy is None and load.polling:
        return f"its CPUs compute for only {load.working:.0%} of the time, and otherwise poll"
    if load.gpu_busy is None:
        return f"its CPUs are busy for only {load.working:.0%} of the time"
    return f"its GPUs do real work for at most {load.working:.0%} of the time"


def _confidence(load: Load) -> Confidence:
    return Confidence.MEDIUM if load.is_sure and not load.is_cpu_only else Confidence.LOW


def _link_is_full(load: Load) -> Guess | None:
    link = max(load.links, key=time_at_ceiling, default=None)
    if link is None or (share := time_at_ceiling(link)) < load.least_share:
        return None
    # A GPU that spins in a collective reads as busy, so utilization alone speaks for neither side.
    unwitnessed = load.gpu_busy is not None and load.view.gpu_working_share is None
    if not (unwitnessed and share >= thresholds.NEAR_RATED_SPEED):
        if not load.is_idle and not load.is_sure:
            return None
        share = min(share, 1 - (load.working or 0.0))
    rate = link.busier.sustained_rate or link.busier.rated_speed or 0.0
    sentence = (
        f"{link.name} on {load.view.name} runs at its limit of {bit_rate(rate)} for {share:.0%} "
        f"of the time{f', while {_idle(load)}' if load.is_idle else ''}."
    )
    confidence = _confidence(load) if load.is_idle else Confidence.LOW
    if link.is_exchange:
        if load.gpu_busy is not None and load.gpu_busy < share:
            confidence = (
                Confidence.LOW
            )  # In a collective it would be busy. Its host may be at work.
        advice = [SEND_LESS, f"Use a faster link than {link.name}, or fewer nodes."]
        evidence = [f"{sentence} It sends as much as it receives, as gradients do."]
        return Guess(
            Verdict.NETWORK, share, Finding(Cause.BANDWIDTH, evidence, advice, [], confidence)
        )
    if link.busier is link.receive:
        evidence = [f"{sentence} Nearly all of it comes in, as data does."]
        finding = Finding(Cause.REMOTE_STORAGE, evidence, [CACHE_LOCALLY], [], confidence)
        return Guess(Verdict.IO, share, finding)
    return None


def _disk_is_awaited(load: Load) -> Guess | None:
    view = load.view
    read, written = view.disk_bytes("read"), view.disk_bytes("write")
    if not (load.is_idle or load.is_sure) or load.disk_wait < load.least_share:
        return None
    if not view.is_material(max(read, written)):
        return None
    # With more threads at work than waiting, the disk may be a prefetcher's, and hidden.
    busy, waiting = (view.rate(metrics.CPU_SECONDS, mode=mode) or 0 for mode in ("busy", "iowait"))
    if not load.is_sure and busy > max(waiting, 1.0):
        return None
    sentence = (
        f"Tasks on {view.name} wait for a disk for {load.disk_wait:.0%} of the time, reading "
        f"{size(read)}/s and writing {size(written)}/s, while {_idle(load)}."
    )
    if read >= written:
        finding = Finding(Cause.DISK, [sentence], [FASTER_DISK], [], _confidence(load))
    else:
        advice = "Write less or in the background: look at checkpoints and logs first."
        finding = Finding(None, [sentence], [advice], [], _confidence(load))
    # A GPU that waits for data runs no kernel at all.
    idle = 1 - (load.gpu_busy or load.working or 0.0)
    wire = max(map(time_at_ceiling, load.links), default=0.0)
    never_rests = load.disk_wait >= thresholds.UNBROKEN and wire < thresholds.EXPLAINS
    if never_rests and idle >= thresholds.WORTH_FIXING:
        return Guess(Verdict.IO, load.disk_wait, finding)  # The compute is hidden under it.
    return Guess(Verdict.IO, min(load.disk_wait, idle), finding)


def _data_trickles_in(load: Load) -> Guess | None:
    """On a link that also carries the exchange, receiving then lasts longer than sending."""
    view = load.view
    link = max(load.links, key=lambda link: link.receive.moved_bytes, default=None)
    if link is None or not view.is_material(view.own_inbound_bytes):
        return None
    longer = link.receive.longest_seconds - link.transmit.longest_seconds
    if view.own_inbound_bytes < thresholds.SELDOM * link.receive.moved_bytes or longer <= 0:
        return None
    sentence = (
        f"The job on {view.name} takes in {bit_rate(view.own_inbound_bytes)} more than it sends, "
        f"for {min(longer, 1):.0%} of the time, while {_idle(load)}."
    )
    finding = Finding(Cause.REMOTE_STORAGE, [sentence], [CACHE_LOCALLY], [], Confidence.LOW)
    return Guess(Verdict.IO, min(longer, 1 - (load.working or 0.0)), finding)


def _loaders_are_busy(load: Load) -> Guess | None:
    share = load.loading
    if load.gpu_busy is not None and load.loader_cores >= thresholds.NEARLY_ALWAYS:
        share = 1 - load.gpu_busy
    if share < thresholds.NOTICEABLE:
        return None
    finding = Finding(
        Cause.PREPROCESSING,
        [
            f"Loader workers on {load.view.name} keep {load.loader_cores:.1f} cores busy, "
            f"while {_idle(load)}."
        ],
        ["Add loader workers and cores for them, or preprocess once and store the result."],
        confidence=Confidence.LOW,
    )
    return Guess(Verdict.IO, share, finding)


def _gpus_spin(loads: list[Load]) -> Guess | None:
    """On every node, so that none is a slow peer that the rest wait for."""
    if len(loads) < 2 or not all(
        (load.gpu_busy or 0) >= thresholds.NEARLY_ALWAYS
        and (load.working or 0) <= thresholds.SELDOM
        and any(link.is_exchange for link in load.links)
        for load in loads
    ):
        return None
    busy, working = loads[0].gpu_busy or 0.0, loads[0].working or 0.0
    sentence = (
        f"GPUs on every node read about {busy:.0%} busy but do real work for at most "
        f"{working:.0%} of the time, as in a collective, and the nodes trade traffic."
    )
    finding = Finding(None, [sentence], [SEND_LESS], confidence=Confidence.LOW)
    return Guess(Verdict.NETWORK, busy - working, finding)


def _cpus_wait_for_peers(loads: list[Load]) -> Guess | None:
    """For captures too coarse to show a ceiling: all that is left to wait for is the exchange."""
    if not all(load.is_cpu_only and any(k.is_exchange for k in load.links) for load in loads):
        return None
    load = max(loads, key=lambda each: each.working or 0.0)  # The others may be waiting for it.
    link = max(load.links, key=lambda each: each.most_bytes)
    share = 1 - (load.working or 0.0) - max(each.disk_wait for each in loads)
    if share < thresholds.NOTICEABLE or link.most_bytes < thresholds.SLOWEST_LINK * share:
        return None
    sentence = (
        f"{load.view.name} has no GPU, {_idle(load)}, and its disks do not explain the rest. "
        f"Meanwhile {link.name} sends as much as it receives, as gradients do: "
        f"{bit_rate(link.most_bytes / share)} if it moves only while the job waits."
    )
    lack = (
        "Whether the wait is for bandwidth, for round trips or for a peer's turn, as in a "
        "pipeline: `telemetry watch` reads the link fast enough to say."
    )
    finding = Finding(None, [sentence], [SEND_LESS], [lack], Confidence.LOW)
    return Guess(Verdict.NETWORK, share, finding)


def _quota_runs_out(loads: list[Load]) -> list[str]:
    shares = {
        load.view.name: load.view.rate(metrics.JOB_THROTTLED_SECONDS) or 0.0 for load in loads
    }
    name = max(shares, key=shares.__getitem__)
    sentence = f"The CPU quota on {name} ran out in {min(shares[name], 1):.0%} of the periods."
    return [sentence] if shares[name] >= thresholds.THROTTLED_TIME else []


def _cores_are_spare(loads: list[Load]) -> list[str]:
    load = max(loads, key=lambda load: load.main_thread_works)
    view = load.view
    used, cores = view.rate(metrics.JOB_CPU_SECONDS) or 0.0, view.mean(metrics.JOB_CPU_LIMIT) or 0.0
    if load.main_thread_works < thresholds.NEARLY_ALWAYS or cores < thresholds.CROWDED * used:
        return []
    return [f"Use more threads: on {view.name} the job keeps {used:.1f} of {cores:g} cores busy."]


def _all_compute(loads: list[Load]) -> Guess | None:
    share = max(load.working or 0.0 for load in loads)  # The others may be waiting for that node.
    wire = max((time_at_ceiling(link) for load in loads for link in load.links), default=0.0)
    if share >= thresholds.NEARLY_ALWAYS and wire >= thresholds.NEARLY_ALWAYS:
        return None  # Either may be the limit, and some libraries spin while they wait.
    if all(load.view.gpus and load.view.gpu_working_share is not None for load in loads):
        measured = all(load.view.gpu_mean(metrics.GPU_SM_ACTIVITY) for load in loads)
        witness = "SM activity" if measured else "power"
        finding = Finding(
            Cause.GPU,
            [f"By their {witness}, GPUs do real work for {share:.0%} of the time."],
            [FASTER_KERNELS],
            confidence=Confidence.MEDIUM if measured else Confidence.LOW,
        )
    elif all(load.is_sure and not load.view.gpus for load in loads):
        finding = Finding(
            Cause.CPU,
            [
                f"The job runs on a CPU, or waits for one, for {share:.0%} of the time. Some of "
                "that may be preprocessing."
            ],
            ["Use a GPU or more cores, or do less arithmetic."],
            confidence=Confidence.LOW,
        )
        finding = replace(finding, advice=[*_cores_are_spare(loads), *finding.advice])
        if quota := _quota_runs_out(loads):
            evidence, advice = [*finding.evidence, *quota], ["Raise the job's CPU limit."]
            finding = Finding(Cause.THROTTLED, evidence, advice, confidence=Confidence.LOW)
    else:
        return None
    return Guess(Verdict.COMPUTE, share, finding)


def _observations(loads: list[Load]) -> list[str]:
    """For the busiest node, and no verdict: what was seen, and why it does not decide."""
    load = max(loads, key=lambda each: each.working or 0.0)
    view, seen = load.view, []
    if load.gpu_busy is not None:
        seen.append(f"GPUs read {load.gpu_busy:.0%} busy, which includes waiting in a collective")
    elif view.mean(metrics.GPU_UTILIZATION) is not None:
        seen.append("the GPUs are idle")
    if (cpu := view.summary().cpu_busy) is not None:
        seen.append(f"CPUs are {cpu:.0%} busy")
        seen.append(f"tasks wait for a disk for {load.disk_wait:.0%} of the time")
    if link := max(load.links, key=lambda link: link.busier.moved_bytes, default=None):
        sent, received = bit_rate(link.transmit.moved_bytes), bit_rate(link.receive.moved_bytes)
        seen.append(f"{link.name} sends {sent} and receives {received} on average")
    sentences = [f"On {view.name}, {listed(seen)}."] if seen else []
    sentences += _quota_runs_out(loads)
    if load.gpu_busy is None and (cpu or 0.0) >= thresholds.NEARLY_ALWAYS:
        sentences.append(
            "The CPUs are the limit, but a node's counters cannot tell the model's arithmetic "
            "from preprocessing or from other jobs."
        )
    elif link and load.is_idle and load.disk_wait < thresholds.SELDOM:
        suspect = "the network or a slow peer" if link.is_exchange else "remote storage"
        sentences.append(
            f"That would fit a wait for {suspect}, but a mean rate cannot show whether "
            f"{link.name} is at its limit."
        )
    return sentences


def judge_counters(every_node: Sequence[Node]) -> tuple[Verdict, Shares, Finding]:
    nodes = [node for node in every_node if node.counters.traces]
    if not nodes or min(map(sampled_seconds, nodes)) < thresholds.FEWEST_SECONDS:
        return Verdict.INCONCLUSIVE, Shares(), Finding(None, [], [], confidence=Confidence.LOW)
    loads = [Load.of(node) for node in nodes]
    rules = (_link_is_full, _disk_is_awaited, _data_trickles_in, _loaders_are_busy)
    found = [*(rule(load) for load in loads for rule in rules), _all_compute(loads)]
    found += [_gpus_spin(loads), _cpus_wait_for_peers(loads)]
    guesses = sorted(filter(None, found), key=lambda guess: guess.share)
    # A guess with a cause outranks one without, and otherwise the larger share does.
    best_of = {g.verdict: g for g in sorted(guesses, key=lambda g: g.finding.cause is not None)}
    parts = {verdict.value: guess.share for verdict, guess in best_of.items()}
    best = max(best_of.values(), key=lambda guess: guess.share, default=None)
    parts.setdefault(
        "compute",
        min(max(load.working or 0.0 for load in loads), 1 - (best.share if best else 0.0)),
    )
    parts["unexplained"] = max(1 - sum(parts.values()), 0.0)
    if best is None or best.share < max(parts.values()):
        return (
            Verdict.INCONCLUSIVE,
            Shares(),
            Finding(None, _observations(loads), [], [], Confidence.LOW),
        )
    rivals = [
        g
        for g in best_of.values()
        if g is not best and best.share - g.share < thresholds.CLEAR_LEAD
    ]
    finding = best.finding
    if rivals:
        close = [f"It is a close call. {rival.finding.evidence[0]}" for rival in rivals]
        finding = replace(finding, evidence=[*finding.evidence, *close], confidence=Confidence.LOW)
    total = sum(parts.values())
    return best.verdict, Shares(**{name: part / total for name, part in parts.items()}), finding
