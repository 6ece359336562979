"""Why the ranks wait for data or for checkpoints."""

import math
from dataclasses import dataclass, replace

import numpy as np

from collectors import metrics
from telemetry.analysis import gpus, thresholds
from telemetry.analysis.evidence import Evidence, Finding
from telemetry.analysis.nodes import LinkUse, NodeView
from telemetry.analysis.path import Path
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.text.units import bit_rate, counted, duration, size

FASTER_DISK = "Put the data on a faster disk or in memory, or raise the volume's throughput limit."
CACHE_LOCALLY = (
    "Copy the data to a local disk before the run, or cache it there in the first epoch."
)


@dataclass(frozen=True)
class Loader:
    """Whatever feeds the rank that waits most. Shares are of the loader's own time."""

    node: NodeView
    wait: str
    workers: int
    on_cpu: float | None
    blocked: float | None
    workers_needed: int  # To keep up with the rest of the step.
    spare_cores: float | None  # For each rank, beyond what its training thread needs.

    @property
    def name(self) -> str:
        return f"its {counted(self.workers, 'loader worker')}" if self.workers else "loading"


def explain_io(evidence: Evidence, path: Path) -> Finding:
    if path.checkpoint.sum() > thresholds.EXPLAINS * path.io:
        return _checkpoints_are_slow(evidence, path)
    if evidence.link and path.behind_data > path.loading.sum():
        return _data_fills_the_link(evidence.link, path)
    inferred, column = evidence.inferred, int(path.loading.argmax())
    least = thresholds.EXPLAINS * evidence.table.per_step("data")[column]
    if inferred and inferred.copying[column] > least:
        return _copies_are_slow(evidence, column, float(inferred.copying[column]))
    finding = _explain_loading(_loader(evidence, path))
    if inferred and inferred.between_steps[column] > least:
        return _between_steps(finding, float(inferred.between_steps[column]))
    return finding


def _copies_are_slow(evidence: Evidence, column: int, seconds: float) -> Finding:
    rank, copied = evidence.table.ranks[column], gpus.copied_bytes(evidence, column)
    speed = gpus.own_gpu(evidence, column).gpu_mean(metrics.GPU_BUS_SPEED, bus="pcie") or 0.0
    return Finding(
        Cause.HOST_TO_DEVICE,
        [
            f"The GPU of rank {rank.rank} ({rank.node}) idles for {duration(seconds)} a step while "
            f"{size(copied)} is copied to it from the host, over a PCIe link of {size(speed)}/s."
        ],
        [
            "Copy from pinned memory ahead of time: `pin_memory=True`, and `non_blocking=True` on "
            "a side stream.",
            "Copy fewer bytes: send 8-bit data and convert it on the GPU, or offload less.",
        ],
        confidence=Confidence.MEDIUM,  # The copies are not timed.
    )


def _between_steps(finding: Finding, seconds: float) -> Finding:
    """A loop that no known loader feeds makes its batches there, but may do other things too."""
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


def _explain_loading(loader: Loader) -> Finding:
    for rule in (_preprocessing_is_slow, _disk_is_slow, _store_is_slow, _no_storage_in_sight):
        if finding := rule(loader):
            return finding
    return Finding(
        None,
        [f"{loader.wait}."],
        ["Load more batches at once, in the background: in PyTorch, raise `num_workers`."],
        [
            "What the loader waits for: it shows little CPU, disk or network use. "
            "`py-spy dump` on a loader process will say."
        ],
    )


def _loader(evidence: Evidence, path: Path) -> Loader:
    table = evidence.table
    column = int(path.loading.argmax())
    rank = table.ranks[column]
    node = evidence.nodes[rank.node]
    workers = int(np.median(table["workers"][:, column]))
    seconds = float(path.loading.sum())
    timed, cpu = table.per_step("data")[column], table.per_step("data_cpu")[column]
    waited = max(timed, seconds)
    helpers = node.task(rank.rank, "loader", "running", "queued")
    on_cpu: float | None = cpu / waited
    blocked = node.task(rank.rank, "trainer", "blocked")
    blocked = blocked and max(blocked - table.per_step("checkpoint")[column], 0.0) / waited
    if workers or (helpers or 0.0) > cpu:
        worker_seconds = max(workers, 1) * node.seconds_per_step
        on_cpu = None if helpers is None else max(cpu / waited, helpers / worker_seconds)
        blocked = node.task(rank.rank, "loader", "blocked")
        blocked = blocked and blocked / worker_seconds
    elif queued := node.task(rank.rank, "trainer", "queued"):
        running = node.task(rank.rank, "trainer", "running")
        on_cpu = cpu / waited * (1 + queued / running if running else 1)
    wait = f"Each step waits {duration(seconds)} for data, most of all on rank {rank.rank}"
    if path.crowded_out.sum() > thresholds.EXPLAINS * seconds:
        wait = (
            f"Each step loses {duration(seconds)} to loading, on cores that rank {rank.rank} needs"
        )
        on_cpu = max(on_cpu or 0.0, thresholds.EXPLAINS)
    rest = max(table.step_seconds - seconds, thresholds.NOTICEABLE * table.step_seconds)
    needed = math.ceil((workers * table.step_seconds if workers else seconds) / rest)
    cores = node.mean(metrics.JOB_CPU_LIMIT)
    spare = None if cores is None else cores / len(table.columns_on[rank.node]) - 1
    return Loader(node, f"{wait} ({node.name})", workers, on_cpu, blocked, needed, spare)


def _preprocessing_is_slow(loader: Loader, least: float = thresholds.EXPLAINS) -> Finding | None:
    if loader.on_cpu is None or loader.on_cpu < least:
        return None
    needed = max(loader.workers_needed, loader.workers + 1)
    more = f"Load with more workers: `num_workers={needed}`, in PyTorch, would keep up."
    if loader.spare_cores is not None and loader.spare_cores < needed:
        more += f" That takes {counted(needed - loader.spare_cores, 'more core')} for each rank."
    return Finding(
        Cause.PREPROCESSING,
        [
            f"{loader.wait}, where {min(loader.on_cpu, 1):.0%} of the time of {loader.name} goes "
            "on CPU work and not on storage."
        ],
        [more, "Decode and transform once and store the result. Faster storage would not help."],
    )


def _no_storage_in_sight(loader: Loader) -> Finding | None:
    return _preprocessing_is_slow(loader, thresholds.SOME_CPU)


def _disk_is_slow(loader: Loader) -> Finding | None:
    node = loader.node
    moved = {"reads": node.disk_bytes("read"), "writes": node.disk_bytes("write")}
    verb = max(moved, key=moved.__getitem__)
    if loader.blocked is None or loader.blocked < thresholds.SOME_CPU or not moved[verb]:
        return None
    if node.nfs_bytes > moved[verb] or not node.is_material(moved[verb]):
        return None
    advice = [
        FASTER_DISK,
        "Read fewer bytes, and in order: compressed shards beat many small files.",
    ]
    if verb == "writes":
        advice = ["Write less in each step, or write in the background or to a faster disk."]
    return Finding(
        Cause.DISK,
        [
            f"{loader.wait}, where {min(loader.blocked, 1):.0%} of the time of {loader.name} is "
            f"spent blocked on the disk. The job {verb} {size(moved[verb])} a step there, "
            f"{size(moved[verb] / node.seconds_per_step)}/s."
        ],
        advice,
    )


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
        [
            CACHE_LOCALLY,
            "Fetch fewer bytes, or fetch more in parallel if the link has room.",
        ],
        confidence=Confidence.MEDIUM if loader.on_cpu is None else Confidence.HIGH,
    )


def _data_fills_the_link(link: LinkUse, path: Path) -> Finding:
    rate = bit_rate(link.receive.sustained_rate or 0.0)
    return Finding(
        Cause.REMOTE_STORAGE,
        [
            f"Data fills {link.name} on {link.node.name}: {size(link.node.own_inbound_bytes)} a "
            f"step comes in at {rate}, and the gradients queue behind it for "
            f"{duration(path.behind_data)}."
        ],
        [CACHE_LOCALLY, "Or read it over another link than the one that the gradients use."],
    )


def _checkpoints_are_slow(evidence: Evidence, path: Path) -> Finding:
    table = evidence.table
    rank = table.ranks[int(path.checkpoint.argmax())]
    node = evidence.nodes[rank.node]
    sentence = (
        f"Saving checkpoints holds up every rank for {duration(float(path.checkpoint.sum()))} of "
        "the average step"
    )
    if table.steps.max() == 1:
        saves = table["checkpoint"].max(axis=1)
        count = int(np.count_nonzero(saves))
        sentence += f": {counted(count, 'save')} of {duration(saves.sum() / count)} each"
    if node.is_material(written := node.disk_bytes("write")):
        sentence += f". {node.name} wrote {size(written * table.step_count)} in all"
    return Finding(
        Cause.CHECKPOINT,
        [sentence + "."],
        [
            "Save less often, or in the background (`torch.distributed.checkpoint.async_save`).",
            "Write to a fast local disk and copy from there afterwards.",
        ],
    )
