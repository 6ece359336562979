"""Attributes a run's time from its nodes' counters alone.

A busy resource may be hidden behind compute, so each rule needs the compute to be idle as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors import metrics
from telemetry.analysis import missing, thresholds
from telemetry.analysis.attribution.sampled import with_stacks
from telemetry.analysis.causes.compute import FASTER_KERNELS
from telemetry.analysis.causes.exchange_advice import SEND_LESS
from telemetry.analysis.causes.loading_advice import CACHE_LOCALLY, FASTER_DISK
from telemetry.analysis.decide import leader
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.node_load import NodeLoad, sampled_seconds, time_at_ceiling
from telemetry.analysis.findings import Advice, Attribution, Finding
from telemetry.models.diagnosis import Cause, Confidence, LinkCeiling, Shares, Verdict
from telemetry.models.run import Node
from telemetry.text.units import bit_rate, listed, size


@dataclass(frozen=True)
class Candidate:
    verdict: Verdict
    share: float  # Of the time, as far as the counters show it.
    finding: Finding


def attribute(evidence: Evidence) -> Attribution:
    """Attributes the whole of a run that has no steps, or too few."""
    return completed(divide(evidence.run.nodes), evidence)


def completed(divided: Attribution, evidence: Evidence) -> Attribution:
    """Adds what sampled stacks show, and what was not measured."""
    return with_stacks(divided, evidence, None).with_gaps(missing.gaps_in_counters(evidence))


def divide(every_node: Sequence[Node]) -> Attribution:
    """Estimates each resource's share of the time that the nodes' spans cover."""
    nodes = [node for node in every_node if node.counters.traces]
    if not nodes or min(map(sampled_seconds, nodes)) < thresholds.MIN_SECONDS:
        return Attribution(is_estimated=True)
    loads = [NodeLoad.of(node) for node in nodes]
    found = [rule(load) for load in loads for rule in NODE_RULES] + [r(loads) for r in JOB_RULES]
    best: dict[Verdict, Candidate] = {}
    for each in sorted(filter(None, found), key=lambda candidate: -candidate.share):
        largest = best.setdefault(each.verdict, each)
        explains_it = each.share >= thresholds.MIN_SHARE_OF_ESTIMATE * largest.share
        if each.finding.cause and not largest.finding.cause and explains_it:
            best[each.verdict] = each
    parts = {verdict.value: candidate.share for verdict, candidate in best.items()}
    working = max(load.working or 0.0 for load in loads)
    parts.setdefault("compute", min(working, 1 - max(parts.values(), default=0.0)))
    parts["unexplained"] = max(1 - sum(parts.values()), 0.0)
    attribution = Attribution(
        Shares(**{name: part / sum(parts.values()) for name, part in parts.items()}),
        {verdict: candidate.finding for verdict, candidate in best.items()},
        is_estimated=True,
    )
    if leader(attribution) is not Verdict.INCONCLUSIVE:
        return attribution
    # A resource that is busy without leading may be hidden, so its share says nothing.
    observed = Finding(None, _observations(loads))
    return Attribution(findings={Verdict.INCONCLUSIVE: observed}, is_estimated=True)


def _describe_idle(load: NodeLoad) -> str:
    if load.working is None:
        return "its compute is not measured"
    if load.gpu_busy is None and load.polling:
        return f"its CPUs compute for only {load.working:.0%} of the time, and otherwise poll"
    if load.gpu_busy is None:
        return f"its CPUs are busy for only {load.working:.0%} of the time"
    return f"its GPUs do real work for at most {load.working:.0%} of the time"


def _confidence(load: NodeLoad) -> Confidence:
    return Confidence.MEDIUM if load.is_compute_known and not load.is_cpu_only else Confidence.LOW


def _link_is_full(load: NodeLoad) -> Candidate | None:
    link = max(load.links, key=time_at_ceiling, default=None)
    if link is None or (at_limit := time_at_ceiling(link)) < load.min_wait_share:
        return None
    # A GPU that spins in a collective reads as busy, so utilization alone speaks for neither side.
    share = at_limit
    is_work_unknown = load.gpu_busy is not None and load.view.gpu_working_share is None
    if not (is_work_unknown and share >= thresholds.NEAR_RATED_SPEED):
        if not load.is_idle and not load.is_compute_known:
            return None
        share = min(share, 1 - (load.working or 0.0))
    rate = link.busier.sustained_rate or link.busier.rated_speed or 0.0
    sentence = (
        f"{link.name} on {load.view.name} runs at its limit of {bit_rate(rate)} for {at_limit:.0%} "
        f"of the time{f', while {_describe_idle(load)}' if load.is_idle else ''}."
    )
    confidence = _confidence(load) if load.is_idle else Confidence.LOW
    ceiling = LinkCeiling(link.name, rate)
    if link.is_exchange:
        if load.gpu_busy is not None and load.gpu_busy < share:
            confidence = Confidence.LOW  # In a collective it would be busy, so its host may work.
        advice = [
            *SEND_LESS,
            Advice(f"Use a faster link than {link.name}, or fewer nodes.", "network=2x"),
        ]
        evidence = [f"{sentence} It sends as much as it receives, as gradients do."]
        finding = Finding(Cause.BANDWIDTH, evidence, advice, [], confidence, ceiling)
        return Candidate(Verdict.NETWORK, share, finding)
    if link.busier is link.receive and load.view.is_material(load.view.inbound_bytes):
        evidence = [f"{sentence} Nearly all of it comes in, as data does."]
        finding = Finding(Cause.REMOTE_STORAGE, evidence, [CACHE_LOCALLY], [], confidence, ceiling)
        return Candidate(Verdict.IO, share, finding)
    return None


def _disk_is_awaited(load: NodeLoad) -> Candidate | None:
    view = load.view
    read, written = view.disk_bytes("read"), view.disk_bytes("write")
    if not (load.is_idle or load.is_compute_known) or load.disk_wait < load.min_wait_share:
        return None
    if not view.is_material(max(read, written)):
        return None
    # With more threads at work than waiting, the disk may be a prefetcher's, and hidden.
    busy, waiting = (view.rate(metrics.CPU_SECONDS, mode=mode) or 0 for mode in ("busy", "iowait"))
    if not load.is_compute_known and busy > max(waiting, 1.0):
        return None
    sentence = (
        f"Tasks on {view.name} wait for a disk for {load.disk_wait:.0%} of the time, reading "
        f"{size(read)}/s and writing {size(written)}/s, while {_describe_idle(load)}."
    )
    if read >= written:
        finding = Finding(Cause.DISK, [sentence], [FASTER_DISK], [], _confidence(load))
    else:
        advice = "Write less or in the background: look at checkpoints and logs first."
        finding = Finding(None, [sentence], [Advice(advice, "io=2x")], [], _confidence(load))
    # A GPU that waits for data runs no kernel at all.
    idle = 1 - (load.gpu_busy or load.working or 0.0)
    wire = max(map(time_at_ceiling, load.links), default=0.0)
    is_continuous = load.disk_wait >= thresholds.CONTINUOUS_DISK_WAIT
    if is_continuous and wire < thresholds.MAX_WIRE_BESIDE_DISK and idle >= thresholds.SUBSTANTIAL:
        return Candidate(Verdict.IO, load.disk_wait, finding)  # The compute is hidden under it.
    return Candidate(Verdict.IO, min(load.disk_wait, idle), finding)


def _data_streams_in(load: NodeLoad) -> Candidate | None:
    """Finds data on a link that also carries the exchange: receiving then outlasts sending."""
    view = load.view
    link = max(load.links, key=lambda link: link.receive.moved_bytes, default=None)
    if link is None or not view.is_material(view.own_inbound_bytes):
        return None
    longer = link.receive.longest_seconds - link.transmit.longest_seconds
    least = thresholds.MIN_DATA_TRAFFIC * link.receive.moved_bytes
    if view.own_inbound_bytes < least or longer <= 0:
        return None
    sentence = (
        f"The job on {view.name} takes in {bit_rate(view.own_inbound_bytes)} more than it sends, "
        f"for {min(longer, 1):.0%} of the time, while {_describe_idle(load)}."
    )
    finding = Finding(Cause.REMOTE_STORAGE, [sentence], [CACHE_LOCALLY], [], Confidence.LOW)
    return Candidate(Verdict.IO, min(longer, 1 - (load.working or 0.0)), finding)


def _loaders_are_busy(load: NodeLoad) -> Candidate | None:
    share = load.loading
    if load.gpu_busy is not None and load.loader_cores >= thresholds.SATURATED:
        share = 1 - load.gpu_busy
    if share < thresholds.NOTICEABLE:
        return None
    sentence = (
        f"Loader workers on {load.view.name} keep {load.loader_cores:.1f} cores busy, "
        f"while {_describe_idle(load)}."
    )
    advice = "Add loader workers and cores for them, or preprocess once and store the result."
    finding = Finding(
        Cause.PREPROCESSING, [sentence], [Advice(advice, "io=2x")], [], Confidence.LOW
    )
    return Candidate(Verdict.IO, share, finding)


def _gpus_spin(loads: list[NodeLoad]) -> Candidate | None:
    """Finds GPUs that are busy with no real work on every node, so that none is a slow peer."""
    if len(loads) < 2 or not all(
        (load.gpu_busy or 0) >= thresholds.SATURATED
        and (load.working or 0) <= thresholds.MAX_WORKING_IN_COLLECTIVE
        and any(link.is_exchange for link in load.links)
        for load in loads
    ):
        return None
    busy, working = loads[0].gpu_busy or 0.0, loads[0].working or 0.0
    sentence = (
        f"GPUs on every node read about {busy:.0%} busy but do real work for at most "
        f"{working:.0%} of the time, as in a collective, and the nodes trade traffic."
    )
    finding = Finding(None, [sentence], SEND_LESS, confidence=Confidence.LOW)
    return Candidate(Verdict.NETWORK, busy - working, finding)


def _cpus_wait_for_peers(loads: list[NodeLoad]) -> Candidate | None:
    """Blames the exchange for idle CPUs that nothing else explains, in a coarse capture."""
    if not all(load.is_cpu_only and any(k.is_exchange for k in load.links) for load in loads):
        return None
    load = max(loads, key=lambda each: each.working or 0.0)  # The others may be waiting for it.
    link = max(load.links, key=lambda each: each.most_bytes)
    share = 1 - (load.working or 0.0) - max(each.disk_wait for each in loads)
    if share < thresholds.NOTICEABLE or link.most_bytes < thresholds.SLOWEST_LINK * share:
        return None
    sentence = (
        f"{load.view.name} has no GPU, {_describe_idle(load)}, and its disks do not explain the "
        f"rest. Meanwhile {link.name} sends as much as it receives, as gradients do: "
        f"{bit_rate(link.most_bytes / share)} if it moves only while the job waits."
    )
    lack = (
        "Whether the wait is for bandwidth, for round trips or for a peer's turn, as in a "
        "pipeline: `telemetry watch` reads the link fast enough to say."
    )
    finding = Finding(None, [sentence], SEND_LESS, [lack], Confidence.LOW)
    return Candidate(Verdict.NETWORK, share, finding)


def _quota_runs_out(loads: list[NodeLoad]) -> list[str]:
    share, name = max((n.view.rate(metrics.JOB_THROTTLED_SECONDS) or 0, n.view.name) for n in loads)
    sentence = f"The CPU quota on {name} ran out in {min(share, 1):.0%} of the periods."
    return [sentence] if share >= thresholds.THROTTLED_TIME else []


def _cores_are_spare(loads: list[NodeLoad]) -> list[str]:
    load = max(loads, key=lambda load: load.main_thread_share)
    view = load.view
    used, cores = view.rate(metrics.JOB_CPU_SECONDS) or 0.0, view.mean(metrics.JOB_CPU_LIMIT) or 0.0
    if load.main_thread_share < thresholds.SATURATED or cores < thresholds.MIN_SPARE_CORES * used:
        return []
    return [f"Use more threads: on {view.name} the job keeps {used:.1f} of {cores:g} cores busy."]


def _all_compute(loads: list[NodeLoad]) -> Candidate | None:
    share = max(load.working or 0.0 for load in loads)  # The others may be waiting for that node.
    wire = max((time_at_ceiling(link) for load in loads for link in load.links), default=0.0)
    if share >= thresholds.SATURATED and wire >= thresholds.SATURATED:
        return None  # Either may be the limit, and some libraries spin while they wait.
    if all(load.view.gpus and load.view.gpu_working_share is not None for load in loads):
        measured = all(load.view.gpu_mean(metrics.GPU_SM_ACTIVITY) for load in loads)
        by, cap = ("SM activity", Confidence.MEDIUM) if measured else ("power", Confidence.LOW)
        sentence = f"By their {by}, GPUs do real work for {share:.0%} of the time."
        finding = Finding(Cause.GPU, [sentence], [FASTER_KERNELS], [], cap)
        return Candidate(Verdict.COMPUTE, share, finding)
    if not all(load.is_compute_known and not load.may_use_gpus for load in loads):
        return None
    sentence = (
        f"The job runs on a CPU, or waits for one, for {share:.0%} of the time. Some of that may "
        "be preprocessing."
    )
    advice = [*_cores_are_spare(loads), "Use a GPU or more cores, or do less arithmetic."]
    cause = Cause.CPU
    if quota := _quota_runs_out(loads):
        cause, advice = Cause.THROTTLED, ["Raise the job's CPU limit."]
    finding = Finding(
        cause,
        [sentence, *quota],
        [Advice(text, "compute=2x") for text in advice],
        [],
        Confidence.LOW,
    )
    return Candidate(Verdict.COMPUTE, share, finding)


def _tensor_cores_work(loads: list[NodeLoad]) -> Candidate | None:
    """Finds compute from dcgm-exporter's default series, which can prove work but not its lack."""
    if not all(load.view.gpus and load.view.gpu_working_share is None for load in loads):
        return None
    view = max((load.view for load in loads), key=lambda each: each.gpu_least_working_share)
    share, busy = view.gpu_least_working_share, view.gpu_mean(metrics.GPU_UTILIZATION) or 0.0
    wire = max((time_at_ceiling(link) for load in loads for link in load.links), default=0.0)
    if share < thresholds.MIN_PROVEN_WORK or busy < thresholds.SATURATED or wire >= share:
        return None
    tensor, dram = map(view.gpu_mean, (metrics.GPU_TENSOR_ACTIVITY, metrics.GPU_DRAM_ACTIVITY))
    sentence = (
        f"Tensor cores on {view.name} are active for {tensor or 0:.0%} of the time"
        f"{f' and GPU memory for {dram:.0%}' if dram else ''}, so GPUs do real work for about "
        f"{share:.0%} of it or more. Waiting in a collective uses no tensor core."
    )
    cap = Confidence.MEDIUM if share >= thresholds.SATURATED else Confidence.LOW
    return Candidate(
        Verdict.COMPUTE, share, Finding(Cause.GPU, [sentence], [FASTER_KERNELS], [], cap)
    )


def _observations(loads: list[NodeLoad]) -> list[str]:
    """Says what was seen on the busiest node, and why it gives no verdict."""
    load = max(loads, key=lambda each: each.working or 0.0)
    view, seen = load.view, []
    if load.gpu_busy is not None:
        seen.append(f"GPUs read {load.gpu_busy:.0%} busy, which includes waiting in a collective")
    elif view.mean(metrics.GPU_UTILIZATION) is not None:
        seen.append("the GPUs are idle")
    if (cpu := view.summary.cpu_busy) is not None:
        seen.append(f"CPUs are {cpu:.0%} busy")
        seen.append(f"tasks wait for a disk for {load.disk_wait:.0%} of the time")
    if link := max(load.links, key=lambda link: link.busier.moved_bytes, default=None):
        sent, received = bit_rate(link.transmit.moved_bytes), bit_rate(link.receive.moved_bytes)
        seen.append(f"{link.name} sends {sent} and receives {received} on average")
    sentences = [f"On {view.name}, {listed(seen)}."] if seen else []
    sentences += _quota_runs_out(loads)
    if load.gpu_busy is None and (cpu or 0.0) >= thresholds.SATURATED:
        sentences.append(
            "The CPUs are the limit, but a node's counters cannot tell the model's arithmetic "
            "from preprocessing or from other jobs."
        )
    elif not link and (load.gpu_busy or 0) >= thresholds.SPINNING_UTILIZATION and load.working == 0:
        sentences.append(
            "They do no real work, which would fit a hang or very small kernels. A span that "
            "begins while the job still worked would tell which."
        )
    elif link and load.is_idle and load.disk_wait < thresholds.NEGLIGIBLE_DISK_WAIT:
        suspect = "the network or a slow peer" if link.is_exchange else "remote storage"
        sentences.append(
            f"That would fit a wait for {suspect}, but a mean rate cannot show whether "
            f"{link.name} is at its limit."
        )
    return sentences


NODE_RULES = (_link_is_full, _disk_is_awaited, _data_streams_in, _loaders_are_busy)
JOB_RULES = (_all_compute, _tensor_cores_work, _gpus_spin, _cpus_wait_for_peers)
