"""Why a device waits for collectives or for its input, as a trace shows it."""

from collectors.probe.traffic import GRADIENTS, SEND
from telemetry.analysis import thresholds
from telemetry.analysis.causes.exchange_advice import CHECK_BUS, advise_on_traffic
from telemetry.analysis.causes.loading_advice import FASTER_COPIES, PREPROCESS_ONCE
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence.traced import TimedCollectives, TracedSteps
from telemetry.analysis.findings import Advice, Finding
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.models.traced import WORKERS, TracedRank
from telemetry.text.units import counted, size

ADVISED_WORKERS = 4


def explain_exchange(traced: TracedSteps, path: CriticalPath) -> Finding:
    column = traced.most_transferring
    trace, flows = traced.ranks[column], traced.collectives(column)
    share = f"{path.shares.network:.0%} of the step"
    if not flows:  # Its collectives run on the host, beside a GPU.
        return Finding(None, [f"The GPU waits for gloo for {share}."], confidence=Confidence.LOW)
    most = max(flows, key=lambda each: each.exposed_transfer)
    advice = _send_less(trace, flows, most)
    if not traced.has_all_ranks:
        given = f"only {counted(len(traced.ranks), 'rank')}"
        sentence = (
            f"Collectives hold up {share}, most of all {_describe(most)}. With {given} traced, a "
            "wait for a slow peer cannot be told from a transfer."
        )
        return Finding(None, [sentence], advice, confidence=Confidence.LOW)
    sentence = (
        f"Even the last rank to arrive waits for collectives for {share}, most of all for "
        f"{_describe(most)}."
    )
    if rate := most.bus_bytes_per_second:
        sentence += f" Each rank sends that at {size(rate)}/s."
    if 0 < most.payload_bytes < thresholds.SMALL_COLLECTIVE_BYTES * most.calls:
        fewer = Advice(
            "Make fewer, larger collectives: flatten tensors, or raise the bucket size.",
            saves=path.shares.network / 2,
            assumes="there are half as many",
        )
        return Finding(Cause.LATENCY, [sentence], [fewer], confidence=Confidence.MEDIUM)
    if path.intra_node:
        sentence += " All ranks are on one node."
        return Finding(Cause.INTRA_NODE, [sentence], [CHECK_BUS, *advice], [], Confidence.MEDIUM)
    lack = (
        "What limits the transfer: `telemetry run` measures the links, and nccl-tests their rate."
    )
    cause = Cause.BANDWIDTH if rate and traced.is_one_node is False else None
    return Finding(cause, [sentence], advice, [lack], Confidence.MEDIUM)


def explain_turns(traced: TracedSteps, path: CriticalPath) -> Finding:
    """Says that even the busiest rank waits for the others' work, if it does so for long."""
    share = path.pipeline_bubble / float(traced["seconds"].mean())
    if share < thresholds.WORTH_FIXING:
        return Finding(None)
    sentence = (
        f"Ranks work in turn: for {share:.0%} of the step even the busiest waits in a collective "
        "for longer than its transfer takes, and that counts as the others' work."
    )
    if any(flow.kind == SEND for flow in traced.ranks[0].collectives):
        text = "Keep all stages busy at once: use twice as many micro-batches."
    else:
        text = "Even out the ranks' work between collectives, as by batching by length."
    return Finding(None, [sentence], [Advice(text, saves=share / 2, assumes="that wait halves")])


def _describe(timed: TimedCollectives) -> str:
    amount = f"{size(timed.payload_bytes)} a step in " if timed.payload_bytes else ""
    return f"{timed.flow.kind} ({amount}{counted(timed.calls, 'call')})"


def _send_less(
    trace: TracedRank, flows: list[TimedCollectives], most: TimedCollectives
) -> list[Advice]:
    gradients = sum(each.exposed_transfer for each in flows if each.flow.carries == GRADIENTS)
    is_narrow = (most.flow.bits or 32) <= 16
    return advise_on_traffic(
        most.flow.carries,
        is_narrow,
        gradient_share=gradients / (sum(each.exposed_transfer for each in flows) or 1.0),
        has_narrow_gradients=is_narrow,
        framework=trace.setup.framework,
        has_nccl=trace.device == "cuda",
    )


def explain_input(traced: TracedSteps, path: CriticalPath) -> Finding:
    column = int(path.loading.argmax())
    trace, step = traced.ranks[column], traced.mean("seconds", column)
    waited, copying = traced.mean("idle_in_loader", column), traced.mean("copy_to_device", column)
    who = "The GPU" if trace.device == "cuda" else "Training"
    who += f" on rank {trace.rank}" * (len(traced.ranks) > 1)
    if copying > waited:
        sentence = f"{who} waits for copies from the host for {copying / step:.0%} of the step."
        return Finding(Cause.HOST_TO_DEVICE, [sentence], FASTER_COPIES)
    sentence = f"{who} waits for the DataLoader for {waited / step:.0%} of the step"
    lack = (
        "Whether loading waits for the CPU or for storage, which a trace does not show. "
        "`telemetry run` tells them apart, and names the line."
    )
    if trace.loader == WORKERS:
        more = Advice(
            "Double the loader's workers, if they have cores to run on.",
            "io=2x",
            assumes="storage keeps up",
        )
        return Finding(None, [f"{sentence}, as its workers are late."], [more], [lack])
    sentence += ", which has no workers and so loads between the steps."
    workers = Advice(
        f"Load in the background, with {counted(ADVISED_WORKERS, 'worker')}.",
        f"workers={ADVISED_WORKERS}",
        "workers",
        f"DataLoader(..., num_workers={ADVISED_WORKERS})",
    )
    on_cpu = traced.mean("loader_operators", column) / (waited or 1.0)
    if on_cpu < thresholds.LOADER_ON_CPU:
        return Finding(None, [sentence], [workers], [lack])
    sentence += f" PyTorch's own operators take {on_cpu:.0%} of that time."
    return Finding(Cause.PREPROCESSING, [sentence], [workers, PREPROCESS_ONCE])
