"""Why the ranks wait for data or for checkpoints."""

import math
from dataclasses import dataclass, replace

import numpy as np

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence, gpus
from telemetry.analysis.evidence.nodes import NodeView, ratio
from telemetry.analysis.findings import Finding
from telemetry.models.counters import Floats
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.text.units import bit_rate, counted, duration, size

FASTER_DISK = "Put the data on a faster disk or in memory, or raise the volume's throughput limit."
PREPROCESS_ONCE = "Decode and transform once and store the result. Faster storage would not help."
CACHE_LOCALLY = (
    "Copy the data to a local disk before the run, or cache it there in the first epoch."
)


@dataclass(frozen=True)
class Loader:
    """Whatever feeds the rank that waits most. Shares are of the loader's own time."""

    node: NodeView
    wait: str  # The opening of a sentence that says how long the rank waits.
    workers: int
    on_cpu: float | None
    blocked: float | None
    workers_needed: int  # To keep up with the rest of the step.
    cores_per_rank: float | None

    @property
    def name(self) -> str:
        return f"its {counted(self.workers, 'loader worker')}" if self.workers else "loading"


def explain_io(evidence: Evidence, path: CriticalPath) -> Finding:
    return next(filter(None, (rule(evidence, path) for rule in RULES)))


def _checkpoints_are_slow(evidence: Evidence, path: CriticalPath) -> Finding | None:
    table, seconds = evidence.table, float(path.checkpoint.sum())
    if seconds <= thresholds.MIN_SHARE_OF_IO_WAIT * path.io:
        return None
    node = evidence.nodes[table.ranks[int(path.checkpoint.argmax())].node]
    sentence = f"Saving checkpoints holds up every rank for {duration(seconds)} of the average step"
    if table.steps.max() == 1:
        saves = table["checkpoint"].max(axis=1)
        count = int(np.count_nonzero(saves))
        sentence += f": {counted(count, 'save')} of {duration(saves.sum() / count)} each"
    if node.is_material(written := node.disk_bytes("write")):
        sentence += f". {node.name} wrote {size(written * table.step_count)} in all"
    advice = [
        "Save less often, or in the background (`torch.distributed.checkpoint.async_save`).",
        "Write to a fast local disk and copy from there afterwards.",
    ]
    return Finding(Cause.CHECKPOINT, [f"{sentence}."], advice)


def _data_fills_the_link(evidence: Evidence, path: CriticalPath) -> Finding | None:
    if (link := evidence.links.busiest) is None or path.queued_behind_data <= path.loading.sum():
        return None
    sentence = (
        f"Data fills {link.name} on {link.node.name}: {size(link.node.own_inbound_bytes)} a step "
        f"comes in at {bit_rate(link.receive.sustained_rate or 0.0)}, and the gradients queue "
        f"behind it for {duration(path.queued_behind_data)}."
    )
    advice = [CACHE_LOCALLY, "Or read it over another link than the one that the gradients use."]
    return Finding(Cause.REMOTE_STORAGE, [sentence], advice)


def _dominant_wait(by_rank: Floats | None, evidence: Evidence, column: int) -> float:
    """Returns a rank's seconds of inferred data wait if they are most of its wait, or else 0."""
    least = thresholds.MIN_SHARE_OF_IO_WAIT * evidence.table.per_step("data")[column]
    return float(by_rank[column]) if by_rank is not None and by_rank[column] > least else 0.0


def _copies_are_slow(evidence: Evidence, path: CriticalPath) -> Finding | None:
    column = int(path.loading.argmax())
    if not (seconds := _dominant_wait(evidence.copying, evidence, column)):
        return None
    rank, speed = evidence.table.ranks[column], gpus.own_gpu(evidence, column).pcie_speed
    sentence = (
        f"The GPU of rank {rank.rank} ({rank.node}) idles for {duration(seconds)} a step while "
        f"{size(gpus.copied_bytes(evidence, column))} is copied to it from the host, over a PCIe "
        f"link of {size(speed)}/s."
    )
    advice = [
        "Copy from pinned memory ahead of time: `pin_memory=True`, and `non_blocking=True` on a "
        "side stream.",
        "Copy fewer bytes: send 8-bit data and convert it on the GPU, or offload less.",
    ]
    return Finding(Cause.HOST_TO_DEVICE, [sentence], advice, [], Confidence.MEDIUM)  # Not timed.


def _workers_take_the_cores(evidence: Evidence, path: CriticalPath) -> Finding | None:
    if path.lost_to_loaders.sum() <= thresholds.MIN_SHARE_OF_IO_WAIT * path.loading.sum():
        return None
    rank = evidence.table.ranks[int(path.loading.argmax())]
    sentence = (
        f"Each step loses {duration(float(path.loading.sum()))} to loader workers, which run on "
        f"cores that rank {rank.rank} ({rank.node}) needs."
    )
    return Finding(Cause.PREPROCESSING, [sentence], ["Give the job more cores.", PREPROCESS_ONCE])


def _loading_is_slow(evidence: Evidence, path: CriticalPath) -> Finding:
    loader, column = _measure_loader(evidence, path), int(path.loading.argmax())
    finding = next(filter(None, (rule(loader) for rule in LOADER_RULES)))
    if not (seconds := _dominant_wait(evidence.between_steps, evidence, column)):
        return finding
    # A loop that no known loader feeds makes its batches between steps, but may do more there.
    sentence = (
        f"Between steps: {duration(seconds)} passes from a step's end to the next forward pass. "
        "No loader was timed there, so it counts as making the batch."
    )
    advice = "Make batches in the background: put the source in a `DataLoader`, with workers."
    lack = (
        "Whether all of the time between steps makes the batch, or some is logging: mark the "
        'fetch with `telemetry.phase("data")`.'
    )
    return replace(
        finding,
        evidence=[sentence, *finding.evidence],
        advice=[advice, *finding.advice],
        missing=[*finding.missing, lack],
        confidence=Confidence.MEDIUM,
    )


def _measure_loader(evidence: Evidence, path: CriticalPath) -> Loader:
    table, column = evidence.table, int(path.loading.argmax())
    rank, node = table.ranks[column].rank, evidence.nodes[table.ranks[column].node]
    workers, seconds = int(np.median(table["workers"][:, column])), float(path.loading.sum())
    waited, cpu = max(table.per_step("data")[column], seconds), table.per_step("data_cpu")[column]
    helpers = node.task(rank, "loader", "running", "queued")
    on_cpu: float | None = cpu / waited
    blocked = node.task(rank, "trainer", "blocked")
    blocked = blocked and max(blocked - table.per_step("checkpoint")[column], 0.0) / waited
    if workers or (helpers or 0.0) > cpu:
        worker_seconds = max(workers, 1) * node.seconds_per_step
        on_cpu = None if helpers is None else max(cpu / waited, helpers / worker_seconds)
        blocked = ratio(node.task(rank, "loader", "blocked"), worker_seconds)
    elif queued := node.task(rank, "trainer", "queued"):
        on_cpu = cpu / waited * (1 + (ratio(queued, node.task(rank, "trainer", "running")) or 0))
    wait = f"Each step waits {duration(seconds)} for data, most of all on rank {rank} ({node.name})"
    rest = max(table.step_seconds - seconds, thresholds.NOTICEABLE * table.step_seconds)
    needed = math.ceil((workers * table.step_seconds if workers else seconds) / rest)
    cores = ratio(node.mean(metrics.JOB_CPU_LIMIT), len(table.columns_on[node.name]))
    return Loader(node, wait, workers, on_cpu, blocked, needed, cores)


def _preprocessing_is_slow(
    loader: Loader, least: float = thresholds.LOADER_ON_CPU
) -> Finding | None:
    if loader.on_cpu is None or loader.on_cpu < least:
        return None
    needed = max(loader.workers_needed, loader.workers + 1)
    more = f"Load with more workers: `num_workers={needed}`, in PyTorch, would keep up."
    # The training thread needs a core too.
    if loader.cores_per_rank is not None and (lacking := needed + 1 - loader.cores_per_rank) > 0:
        more += f" That takes {counted(lacking, 'more core')} for each rank."
    sentence = (
        f"{loader.wait}, where {min(loader.on_cpu, 1):.0%} of the time of {loader.name} goes on "
        "CPU work and not on storage."
    )
    return Finding(Cause.PREPROCESSING, [sentence], [more, PREPROCESS_ONCE])


def _disk_is_slow(loader: Loader) -> Finding | None:
    node = loader.node
    moved = {"reads": node.disk_bytes("read"), "writes": node.disk_bytes("write")}
    verb = max(moved, key=moved.__getitem__)
    if loader.blocked is None or loader.blocked < thresholds.LOADER_BLOCKED:
        return None
    if node.nfs_bytes > moved[verb] or not node.is_material(moved[verb]):
        return None
    sentence = (
        f"{loader.wait}, where {min(loader.blocked, 1):.0%} of the time of {loader.name} is spent "
        f"blocked on the disk. The job {verb} {size(moved[verb])} a step there, "
        f"{size(moved[verb] / node.seconds_per_step)}/s."
    )
    if verb == "writes":
        advice = "Write less in each step, or write in the background or to a faster disk."
        return Finding(Cause.DISK, [sentence], [advice])
    advice = "Read fewer bytes, and in order: compressed shards beat many small files."
    return Finding(Cause.DISK, [sentence], [FASTER_DISK, advice])


def _store_is_slow(loader: Loader) -> Finding | None:
    node = loader.node
    if not node.is_material(node.inbound_bytes):
        return None
    link = max(node.links, key=lambda link: link.receive.moved_bytes, default=None)
    source = "from NFS" if node.nfs_bytes >= node.inbound_bytes / 2 else "over the network"
    sentence = f"{loader.wait}, where {size(node.inbound_bytes)} a step comes in {source}"
    if link and link.receive.sustained_rate:
        sentence += f", at {bit_rate(link.receive.sustained_rate)} on {link.name}"
    return Finding(
        Cause.REMOTE_STORAGE,
        [f"{sentence}. That traffic is data and not gradients."],
        [CACHE_LOCALLY, "Fetch fewer bytes, or fetch more in parallel if the link has room."],
        confidence=Confidence.MEDIUM if loader.on_cpu is None else Confidence.HIGH,
    )


def _no_storage_in_sight(loader: Loader) -> Finding:
    advice = "Load more batches at once, in the background: in PyTorch, raise `num_workers`."
    lack = (
        "What the loader waits for: it shows little CPU, disk or network use. "
        "`py-spy dump` on a loader process will say."
    )
    unknown = Finding(None, [f"{loader.wait}."], [advice], [lack])
    return _preprocessing_is_slow(loader, thresholds.LOADER_PARTLY_ON_CPU) or unknown


RULES = (
    _checkpoints_are_slow,
    _data_fills_the_link,
    _copies_are_slow,
    _workers_take_the_cores,
    _loading_is_slow,
)
LOADER_RULES = (_preprocessing_is_slow, _disk_is_slow, _store_is_slow, _no_storage_in_sight)
