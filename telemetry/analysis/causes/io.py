"""Why the ranks wait for data or for checkpoints."""

import numpy as np

from telemetry.analysis import thresholds
from telemetry.analysis.causes.loading import explain_loading
from telemetry.analysis.causes.loading_advice import CACHE_LOCALLY, FASTER_COPIES, PREPROCESS_ONCE
from telemetry.analysis.causes.repeats import interval_of, less_often
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence, gpus
from telemetry.analysis.evidence.activities import Activity
from telemetry.analysis.findings import Advice, Finding
from telemetry.analysis.hotspots import find_hotspots
from telemetry.models.diagnosis import Cause, Confidence, LinkCeiling
from telemetry.text.units import bit_rate, counted, duration, size


def explain_io(evidence: Evidence, path: CriticalPath) -> Finding:
    return next(filter(None, (rule(evidence, path) for rule in RULES)))


def _checkpoints_are_slow(evidence: Evidence, path: CriticalPath) -> Finding | None:
    table, seconds = evidence.table, float(path.checkpoint.sum())
    if seconds <= thresholds.MIN_SHARE_OF_IO_WAIT * path.io:
        return None
    column = int(path.checkpoint.argmax())
    node, saves = evidence.nodes[table.ranks[column].node], table["checkpoint"].max(axis=1)
    whom = "training" if evidence.is_lone else "every rank"
    sentence = f"Saving checkpoints holds up {whom} for {duration(seconds)} of the average step"
    if table.steps.max() == 1 and not evidence.moved.saving[column]:
        count = int(np.count_nonzero(saves))
        sentence += f": {counted(count, 'save')} of {duration(saves.sum() / count)} each"
    sentences = [f"{sentence}.", *_describe_saves(evidence, column)]
    if node.is_material(written := node.disk_bytes("write")):
        sentences.append(f"{node.name} wrote {size(written * table.step_count)} in all.")
    is_pytorch = not evidence.moved.saving[column]  # The probe times those saves itself.
    advice = [
        less_often("Save", seconds, table.step_seconds, interval_of(saves, seconds, table)),
        Advice(
            "Save in the background, or to a fast local disk and copy from there afterwards.",
            line="torch.distributed.checkpoint.async_save(state, checkpoint_id=folder)"
            if is_pytorch
            else None,
            saves=seconds / 2 / table.step_seconds,
            assumes="the wait halves",
        ),
    ]
    return Finding(Cause.CHECKPOINT, [" ".join(sentences)], advice)


def _describe_saves(evidence: Evidence, column: int) -> list[str]:
    """Says which function saves and to which file, as far as either is known."""
    profile, saved = evidence.profile(column), evidence.run.checkpoints
    times = profile.of(Activity.CHECKPOINT, Activity.SAVING) if profile else []
    spot = next(iter(find_hotspots(times, evidence.samples.traits.loops)), None)
    file = max(saved[-1].files, key=lambda each: each[1])[0] if saved and saved[-1].files else None
    if spot is None:
        return [f"The newest is {file}."] if file else []
    writer = spot.name if spot.place == spot.name else f"{spot.place},"
    return [f"{writer} writes {file or spot.file or 'them'}."]


def _data_fills_the_link(evidence: Evidence, path: CriticalPath) -> Finding | None:
    if (link := evidence.links.busiest) is None or path.queued_behind_data <= path.loading.sum():
        return None
    sentence = (
        f"Data fills {link.name} on {link.node.name}: {size(link.node.own_inbound_bytes)} a step "
        f"comes in at {bit_rate(link.receive.sustained_rate or 0.0)}, and the gradients queue "
        f"behind it for {duration(path.queued_behind_data)}."
    )
    other_link = Advice("Read it over another link than the one that the gradients use.", "io=2x")
    ceiling = LinkCeiling(link.name, link.receive.sustained_rate or 0.0)
    return Finding(Cause.REMOTE_STORAGE, [sentence], [CACHE_LOCALLY, other_link], ceiling=ceiling)


def _copies_are_slow(evidence: Evidence, path: CriticalPath) -> Finding | None:
    column = int(path.loading.argmax())
    seconds = float(evidence.moved.copying[column])
    if seconds <= thresholds.MIN_SHARE_OF_IO_WAIT * evidence.table.per_step("data")[column]:
        return None
    rank, speed = evidence.table.ranks[column], gpus.own_gpu(evidence, column).pcie_speed
    sentence = (
        f"The GPU{evidence.on_rank(rank)} idles for {duration(seconds)} a step while "
        f"{size(gpus.copied_bytes(evidence, column))} is copied to it from the host, over a PCIe "
        f"link of {size(speed)}/s."
    )
    confidence = Confidence.MEDIUM  # The copies are not timed.
    return Finding(Cause.HOST_TO_DEVICE, [sentence], FASTER_COPIES, [], confidence)


def _workers_take_the_cores(evidence: Evidence, path: CriticalPath) -> Finding | None:
    lost = float(path.lost_to_loaders.sum())
    if lost <= thresholds.MIN_SHARE_OF_IO_WAIT * path.loading.sum():
        return None
    rank = evidence.table.ranks[int(path.loading.argmax())]
    sentence = (
        f"Each step loses {duration(float(path.loading.sum()))} to loader workers, which run on "
        f"cores that training{evidence.on_rank(rank)} needs."
    )
    cores = Advice("Give the job more cores.", saves=lost / evidence.table.step_seconds)
    return Finding(Cause.PREPROCESSING, [sentence], [cores, PREPROCESS_ONCE])


RULES = (
    _checkpoints_are_slow,
    _data_fills_the_link,
    _copies_are_slow,
    _workers_take_the_cores,
    explain_loading,
)
