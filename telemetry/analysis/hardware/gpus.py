"""Faults in the job's GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collectors import metrics
from collectors.metrics import Metric
from telemetry.analysis import thresholds
from telemetry.analysis.hardware import symptoms
from telemetry.analysis.hardware.symptoms import FaultyPart, Symptom, dated
from telemetry.analysis.hardware.xids import HARDWARE_XIDS, WARNING_XIDS
from telemetry.models.counters import Span, Trace
from telemetry.models.run import Node, Rank, Run
from telemetry.text.units import counted, size

RESET = "reset the GPU, and replace it if that recurs"
RESEAT = "reseat the card and its riser"
# By the kind that the metric gives them: the fault's kind, and what one of them is called.
FATAL_ERRORS = {
    "ecc_uncorrected": ("ecc", "uncorrectable memory error"),
    "nvlink_recovery": ("nvlink", "NVLink failure"),
}
FREQUENT_ERRORS = {
    "pcie_replay": (thresholds.MAX_PCIE_REPLAYS, "pcie-replays", "PCIe replays", RESEAT),
    "nvlink_crc": (thresholds.MAX_NVLINK_CRC_ERRORS, "nvlink", "NVLink CRC errors", RESET),
}
REMAPPING = {
    "failed": ("has a memory row that could not be remapped", "replace the GPU"),
    "pending": ("has a bad memory row that stays in use until a reset", "reset the GPU"),
}


@dataclass(frozen=True)
class JobGpu:
    node: Node
    uuid: str
    index: str
    model: str
    ranks: Sequence[Rank]  # Those that may use it.

    @property
    def name(self) -> str:
        return f"GPU {self.index or self.uuid}"

    @property
    def owner(self) -> int | None:
        return next((rank.rank for rank in self.ranks if rank.gpu == self.uuid), None)

    def traces(self, metric: Metric, **labels: str) -> list[Trace]:
        return self.node.counters.select(metric, gpu=self.uuid, **labels)

    def xids(self) -> Iterator[tuple[int, list[float]]]:
        """Yields each code that the driver reported during the run, with its times."""
        start, end = self.node.span
        for code in self.node.counters.labels(metrics.GPU_XID_TIME, "xid", gpu=self.uuid):
            times = np.unique(self.traces(metrics.GPU_XID_TIME, xid=code)[0].values)
            times = times[(times >= start) & (times <= end + thresholds.ERROR_DELAY_SECONDS)]
            if code.isdecimal() and times.size:
                yield int(code), times.tolist()

    @cached_property
    def lanes(self) -> Trace | None:
        return self._while_busy(metrics.GPU_PCIE_LANES)

    @cached_property
    def bus_speed(self) -> Trace | None:
        return self._while_busy(metrics.GPU_BUS_SPEED, bus="pcie")

    def _while_busy(self, metric: Metric, **labels: str) -> Trace | None:
        """Returns a gauge's samples under load, as an idle GPU slows its link to save power."""
        own, load = self.traces(metric, **labels), self.traces(metrics.GPU_UTILIZATION)
        if not own or not load:
            return None
        times, values = symptoms.inside(own[0], self.node.span)
        is_busy = np.interp(times, *load[0]) >= thresholds.BUSY_LINK_UTILIZATION
        enough = is_busy.sum() >= thresholds.MIN_SAMPLES
        return Trace(times[is_busy], values[is_busy]) if enough else None


def job_gpus(run: Run) -> list[JobGpu]:
    """Returns the GPUs that the ranks named, or all of a node's where they named none."""
    on_node = defaultdict(list)
    for rank in run.ranks:
        on_node[rank.node].append(rank)
    return [gpu for node in run.nodes for gpu in _gpus_on(node, on_node[node.name])]


def _gpus_on(node: Node, ranks: Sequence[Rank]) -> list[JobGpu]:
    if ranks and all(rank.device == "cpu" for rank in ranks):
        return []
    infos = (dict(s.labels) for s in node.counters.traces if s.name == metrics.GPU_INFO.name)
    cards = {info.get("gpu", ""): info for info in infos}
    are_named = bool(ranks) and all(rank.gpu in cards for rank in ranks)
    gpus = {}
    for uuid, info in cards.items():
        users = [rank for rank in ranks if rank.gpu == uuid or rank.gpu not in cards]
        if users or not are_named:
            # By index, as dcgm-exporter repeats a card for each of its MIG slices.
            gpu = JobGpu(node, uuid, info.get("index", ""), info.get("model", ""), users)
            gpus[gpu.name] = gpu
    return list(gpus.values())


def faulty_gpus(gpus: Sequence[JobGpu], run: Run) -> Iterator[FaultyPart]:
    lanes, speeds = defaultdict(list), defaultdict(list)
    for gpu in gpus:
        if gpu.lanes:
            lanes[gpu.model].append(symptoms.final_level(gpu.lanes))
        if gpu.bus_speed:  # Another node may simply have an older generation.
            speeds[gpu.node.name, gpu.model].append(float(gpu.bus_speed.values.max()))
    for gpu in gpus:
        link = _narrow_link(gpu, lanes[gpu.model])
        link = link or _slow_link(gpu, speeds[gpu.node.name, gpu.model])
        if found := [*_xids(gpu), *_loss(gpu, run), *_errors(gpu), *_remapping(gpu), *link]:
            ranks = [rank.rank for rank in gpu.ranks]
            yield FaultyPart(gpu.node.name, gpu.name, found, ranks, gpu.owner)


def _xids(gpu: JobGpu) -> Iterator[Symptom]:
    for code, times in gpu.xids():
        if code in HARDWARE_XIDS:
            phrase = f"reported Xid {code} ({HARDWARE_XIDS[code]}) {dated(times[0], gpu.node.span)}"
            strikes = [Span(time, time) for time in times if code not in WARNING_XIDS]
            yield Symptom("xid", phrase, RESET, times[0], strikes)


def _loss(gpu: JobGpu, run: Run) -> Iterator[Symptom]:
    """Finds a GPU that stops answering for good. If its rank goes on, only NVML has lost it."""
    span = gpu.node.span
    for times, values in gpu.node.counters.select(metrics.GPU_UP, index=gpu.index):
        first = int(np.flatnonzero(values > 0).max(initial=-1)) + 1
        if first == len(times) or times[-1] - times[first] < thresholds.LOST_GPU_SECONDS:
            continue
        step_ends = run.windows["end"][run.windows["rank"] == gpu.owner]
        if (step_ends > times[first] + thresholds.LOST_GPU_SECONDS).any():
            continue
        if (last_up := float(times[max(first - 1, 0)])) < span.end:
            strike = Span(last_up, float(times[first]))
            phrase = f"stopped answering {dated(last_up, span)}"
            yield Symptom("gpu-lost", phrase, RESET, max(last_up, span.start), [strike])


def _errors(gpu: JobGpu) -> Iterator[Symptom]:
    span = gpu.node.span
    for counter, (kind, noun) in FATAL_ERRORS.items():
        if risen := symptoms.rises(gpu.traces(metrics.GPU_ERRORS, kind=counter), span):
            strikes, count = [when for when, _ in risen], sum(count for _, count in risen)
            first = ", the first" * (len(strikes) > 1)
            phrase = f"had {counted(count, noun)}{first} {dated(strikes[0].end, span)}"
            yield Symptom(kind, phrase, RESET, strikes[0].end, strikes)
    for counter, rule in FREQUENT_ERRORS.items():
        traces = gpu.traces(metrics.GPU_ERRORS, kind=counter)
        yield from symptoms.frequent_errors(traces, span, *rule)


def _remapping(gpu: JobGpu) -> Iterator[Symptom]:
    """Yields the worst that holds of its memory's rows. Those remapped earlier do no harm."""
    span = gpu.node.span
    for state, (phrase, remedy) in REMAPPING.items():
        for trace in gpu.traces(metrics.GPU_ROW_REMAPPING, state=state):
            times, values = symptoms.inside(trace, span)
            if values.size and values[-1] > 0:
                start = None if values[0] > 0 else float(times[np.argmax(values > 0)])
                yield Symptom("row-remapping", phrase, remedy, start)
                return
    if risen := symptoms.rises(gpu.traces(metrics.GPU_ERRORS, kind="remapped_rows"), span):
        rows, strikes = counted(sum(n for _, n in risen), "memory row"), [w for w, _ in risen]
        phrase = f"gave up {rows} after an uncorrectable error {dated(strikes[0].end, span)}"
        yield Symptom("row-remapping", phrase, RESET, strikes[0].end, strikes)


def _narrow_link(gpu: JobGpu, of_peers: Sequence[float]) -> list[Symptom]:
    """Compares a link with its own past and its peers', as many slots are narrow by design."""
    if gpu.lanes is None:
        return []
    lanes, limits = symptoms.final_level(gpu.lanes), gpu.traces(metrics.GPU_PCIE_LANES_LIMIT)
    own_best = float(np.sort(gpu.lanes.values)[-thresholds.MIN_SAMPLES])
    usual = max(symptoms.usual_level(of_peers), own_best)
    usual = min([usual, *(float(limit.values.max()) for limit in limits)])
    if lanes > thresholds.DEGRADED_LINK * usual:
        return []
    span, start = gpu.node.span, symptoms.lowered_since(gpu.lanes, usual)
    phrase = f"runs on {lanes:.0f} PCIe lanes under load, where its peers have {usual:.0f}"
    if start is not None:
        phrase = f"fell from {usual:.0f} to {lanes:.0f} PCIe lanes {dated(start, span)}"
    return [Symptom("pcie-link", phrase, RESEAT, start, (), symptoms.share_from(start, span))]


def _slow_link(gpu: JobGpu, of_peers: Sequence[float]) -> list[Symptom]:
    if gpu.bus_speed is None:
        return []
    best, usual = float(gpu.bus_speed.values.max()), symptoms.usual_level(of_peers)
    if best > thresholds.DEGRADED_LINK * usual:
        return []
    phrase = f"has a PCIe link of {size(best)}/s under load, where its peers have {size(usual)}/s"
    return [Symptom("pcie-link", phrase, RESEAT, slow_share=1.0)]
