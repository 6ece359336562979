"""Why the compute takes as long as it does."""

from dataclasses import replace

from collectors import metrics
from telemetry.analysis import gpus, thresholds
from telemetry.analysis.cpu import explain_cpu
from telemetry.analysis.evidence import Evidence, Finding
from telemetry.analysis.nodes import NodeView, ratio
from telemetry.analysis.path import Path
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.text.units import duration

FAULTY_THROTTLES = ("thermal", "slowdown", "power_brake", "power_cap")
FASTER_KERNELS = "Try bfloat16, torch.compile and fused kernels; after those, faster or more GPUs."


def explain_compute(evidence: Evidence, path: Path) -> Finding:
    table = evidence.table
    column = int((path.computing + path.presumed).argmax())
    rank = table.ranks[column]
    node = gpus.own_gpu(evidence, column)
    if evidence.uses_gpu(rank):
        own = (replace(node, gpus=(gpu,)) for gpu in node.gpus)
        throttled = next(filter(None, map(_gpu_is_throttled, own)), None)
        finding = throttled or _gpu_waits(evidence, column) or _gpu_works(node, path)
    else:
        finding = explain_cpu(evidence, path, column)
    if path.presumed.sum() > thresholds.EXPLAINS * path.compute and finding.cause != Cause.HOST:
        timed_input = table.per_step("data")[column] > 0
        note = (
            f"Rank {rank.rank} was idle for {duration(path.presumed[column])} of each step's "
            "compute, as in a sleep or on a device that is not measured. If it was waiting for "
            'input, mark that with `telemetry.phase("data")`.'
        )
        confidence = Confidence.MEDIUM if timed_input else Confidence.LOW
        return replace(finding, missing=[*finding.missing, note], confidence=confidence)
    working = node.gpu_working_share
    if working is not None:  # Low activity is no surprise while the GPU is seen to wait.
        working /= max(float(table.work[:, column].sum() / table.durations[:, column].sum()), 1e-9)
    if finding.cause is Cause.GPU and working is not None and working < thresholds.EXPLAINS:
        note = (
            f"Whether the GPUs on {node.name} compute or wait. They are busy but do little real "
            "work, as with tiny kernels or in collectives that were not timed. A profiler will say."
        )
        confidence = Confidence.LOW if working < thresholds.SELDOM else Confidence.MEDIUM
        return replace(finding, missing=[note], confidence=confidence)
    # A GPU that the rank did not name may be a neighbour's.
    if evidence.uses_gpu(rank) and (evidence.has_untimed_traffic or rank.device is None):
        return replace(finding, confidence=Confidence.MEDIUM)
    return finding


def _gpu_is_throttled(node: NodeView) -> Finding | None:
    clock = ratio(
        node.gpu_mean(metrics.GPU_CLOCK, clock="sm"),
        node.gpu_mean(metrics.GPU_CLOCK_LIMIT, clock="sm"),
    )
    for reason in FAULTY_THROTTLES:
        # A power cap is routine at full load, so it counts only when it costs twice the clock.
        slow = thresholds.THROTTLED_CLOCK ** (3 if reason == "power_cap" else 1)
        share = node.gpu_mean(metrics.GPU_THROTTLED, reason=reason) or 0.0
        if clock is not None and clock < slow and share >= thresholds.THROTTLED_TIME:
            return Finding(
                Cause.THROTTLED,
                [
                    f"A GPU on {node.name} runs at {clock:.0%} of its top clock, held down "
                    f"({reason.replace('_', ' ')}) for {share:.0%} of the time."
                ],
                [f"Check cooling, power supply and `nvidia-smi -q -d PERFORMANCE` on {node.name}."],
            )
    return None


def _gpu_waits(evidence: Evidence, column: int) -> Finding | None:
    table, node = evidence.table, gpus.own_gpu(evidence, column)
    own = sum(table.per_step(phase)[column] for phase in ("compute", "optimizer", "other"))
    starved = gpus.starved_seconds(evidence, column)
    idle, updating = gpus.idle_inside_passes(evidence, column), table.per_step("optimizer")[column]
    if min(idle, updating) >= thresholds.EXPLAINS * own:
        return Finding(
            Cause.HOST,
            [
                f"The optimizer takes {duration(updating)} a step while the GPU is idle, as when "
                "it runs on the CPU."
            ],
            [
                "Turn optimizer offload off if memory allows, or give each rank more cores. "
                "Otherwise use a fused optimizer, or accumulate more batches for each update."
            ],
        )
    if gpus.idle_seconds(evidence, column) is None and updating >= thresholds.EXPLAINS * own:
        return Finding(
            None,
            [f"The optimizer takes {duration(updating)} a step."],
            ["Use a fused optimizer, and turn optimizer offload off if memory allows."],
            ["Whether it runs on the GPU or on the CPU: the GPU gives no utilization."],
            Confidence.MEDIUM,
        )
    if starved >= thresholds.EXPLAINS * own:
        sentence = (
            f"For {duration(starved)} a step the GPU has run all its work and waits for more."
        )
    elif idle >= thresholds.EXPLAINS * own:
        utilization = node.gpu_mean(metrics.GPU_UTILIZATION) or 0.0
        sentence = f"GPUs on {node.name} run kernels for only {utilization:.0%} of the time."
    else:
        return None
    # A batch that is made in the middle of a pass looks the same as slow launches.
    is_input_timed = table.per_step("batches")[column] or table.per_step("data")[column]
    return Finding(
        Cause.HOST,
        [f"{sentence} Python and kernel launches set the pace."],
        [
            "Give the GPU more for each launch: a larger batch, torch.compile or CUDA graphs.",
            "Take `.item()`, `.cpu()` and prints out of the step. A faster GPU would not help.",
        ],
        confidence=Confidence.HIGH if is_input_timed else Confidence.MEDIUM,
    )


def _gpu_works(node: NodeView, path: Path) -> Finding:
    levels = (
        (node.gpu_mean(metrics.GPU_SM_ACTIVITY), "of its SMs active"),
        (node.gpu_mean(metrics.GPU_TENSOR_ACTIVITY), "tensor activity"),
        (node.gpu_power_share, "of its power limit"),
    )
    seen = ", ".join(f"{level:.0%} {what}" for level, what in levels if level is not None)
    return Finding(
        Cause.GPU,
        [f"Each step computes for {duration(path.compute)} on the GPU{seen and ', with '}{seen}."],
        [FASTER_KERNELS],
    )
