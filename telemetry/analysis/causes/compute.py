"""Why the compute takes as long as it does."""

from dataclasses import replace

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.causes.cpu import explain_cpu
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence, gpus
from telemetry.analysis.evidence.nodes import ratio
from telemetry.analysis.findings import Finding
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.text.units import duration

FAULTY_THROTTLES = ("thermal", "slowdown", "power_brake", "power_cap")
FASTER_KERNELS = "Try bfloat16, torch.compile and fused kernels; after those, faster or more GPUs."


def explain_compute(evidence: Evidence, path: CriticalPath) -> Finding:
    """Returns the first rule's finding, less confidently where the compute was not seen to work."""
    finding = next(filter(None, (rule(evidence, path) for rule in RULES)))
    if len(evidence.nodes) > 1 and not any(node.links for node in evidence.nodes.values()):
        # Only links could show an exchange that the probe missed.
        return replace(_with_doubts(finding, evidence, path), confidence=Confidence.LOW)
    return _with_doubts(finding, evidence, path)


def _with_doubts(finding: Finding, evidence: Evidence, path: CriticalPath) -> Finding:
    table, column = evidence.table, path.compute_column
    rank, node = table.ranks[column], gpus.own_gpu(evidence, column)
    is_idle = path.presumed_compute.sum() > thresholds.MIN_SHARE_OF_COMPUTE * path.compute
    if is_idle and finding.cause != Cause.HOST:
        note = (
            f"Rank {rank.rank} was idle for {duration(path.presumed_compute[column])} of each "
            "step's compute, as in a sleep or on a device that is not measured. If it was waiting "
            'for input, mark that with `telemetry.phase("data")`.'
        )
        confidence = Confidence.MEDIUM if table.per_step("data")[column] > 0 else Confidence.LOW
        return replace(finding, missing=[*finding.missing, note], confidence=confidence)
    working = node.gpu_working_share
    if working is not None:  # Low activity is no surprise while the GPU is seen to wait.
        working /= max(float(table.work[:, column].sum() / table.durations[:, column].sum()), 1e-9)
    if finding.cause is Cause.GPU and working is not None and working < thresholds.MIN_WORKING:
        note = (
            f"Whether the GPUs on {node.name} compute or wait. They are busy but do little real "
            "work, as with tiny kernels or in collectives that were not timed. A profiler will say."
        )
        may_spin = working < thresholds.MAX_WORKING_IN_COLLECTIVE
        confidence = Confidence.LOW if may_spin else Confidence.MEDIUM
        return replace(finding, missing=[note], confidence=confidence)
    # A GPU that the rank did not name may be a neighbour's.
    if evidence.uses_gpu(rank) and (evidence.links.has_untimed_traffic or rank.device is None):
        return replace(finding, confidence=Confidence.MEDIUM)
    return finding


def _gpu_is_throttled(evidence: Evidence, path: CriticalPath) -> Finding | None:
    node = gpus.own_gpu(evidence, path.compute_column)
    for gpu in node.gpus:
        clocks = (metrics.GPU_CLOCK, metrics.GPU_CLOCK_LIMIT)
        clock = ratio(*(node.mean(metric, gpu=gpu, clock="sm") for metric in clocks))
        for reason in FAULTY_THROTTLES:
            # A power cap is routine at full load, so it counts only at a much lower clock.
            slow = thresholds.THROTTLED_CLOCK ** (3 if reason == "power_cap" else 1)
            share = node.mean(metrics.GPU_THROTTLED, gpu=gpu, reason=reason) or 0.0
            if clock is not None and clock < slow and share >= thresholds.THROTTLED_TIME:
                sentence = (
                    f"A GPU on {node.name} runs at {clock:.0%} of its top clock, held down "
                    f"({reason.replace('_', ' ')}) for {share:.0%} of the time."
                )
                check = "Check cooling, power supply and `nvidia-smi -q -d PERFORMANCE`"
                return Finding(Cause.THROTTLED, [sentence], [f"{check} on {node.name}."])
    return None


def _host_bound_seconds(evidence: Evidence, column: int) -> float:
    """Returns how long the host must hold the GPU up in a step to be the cause."""
    table = evidence.table
    return thresholds.MIN_SHARE_OF_COMPUTE * float(table.work[:, column].sum()) / table.step_count


def _optimizer_is_slow(evidence: Evidence, path: CriticalPath) -> Finding | None:
    column = path.compute_column
    updating = evidence.table.per_step("optimizer")[column]
    least = _host_bound_seconds(evidence, column)
    takes = f"The optimizer takes {duration(updating)} a step"
    if min(gpus.idle_inside_passes(evidence, column), updating) >= least:
        sentence = f"{takes} while the GPU is idle, as when it runs on the CPU."
        advice = (
            "Turn optimizer offload off if memory allows, or give each rank more cores. "
            "Otherwise use a fused optimizer, or accumulate more batches for each update."
        )
        return Finding(Cause.HOST, [sentence], [advice])
    if gpus.idle_seconds(evidence, column) is None and updating >= least:
        advice = "Use a fused optimizer, and turn optimizer offload off if memory allows."
        lack = "Whether it runs on the GPU or on the CPU: the GPU gives no utilization."
        return Finding(None, [f"{takes}."], [advice], [lack], Confidence.MEDIUM)
    return None


def _gpu_waits_for_host(evidence: Evidence, path: CriticalPath) -> Finding | None:
    table, column = evidence.table, path.compute_column
    node, least = gpus.own_gpu(evidence, column), _host_bound_seconds(evidence, column)
    if (idle := gpus.starved_seconds(evidence, column)) >= least:
        sentence = f"For {duration(idle)} a step the GPU has run all its work and waits for more."
    elif gpus.idle_inside_passes(evidence, column) >= least:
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


def _gpu_works(evidence: Evidence, path: CriticalPath) -> Finding:
    node = gpus.own_gpu(evidence, path.compute_column)
    levels = (
        (node.gpu_mean(metrics.GPU_SM_ACTIVITY), "of its SMs active"),
        (node.gpu_mean(metrics.GPU_TENSOR_ACTIVITY), "tensor activity"),
        (node.gpu_power_share, "of its power limit"),
    )
    seen = ", ".join(f"{level:.0%} {what}" for level, what in levels if level is not None)
    where = f"on the GPU, with {seen}" if seen else "on the GPU"
    sentence = f"Each step computes for {duration(path.compute)} {where}."
    return Finding(Cause.GPU, [sentence], [FASTER_KERNELS])


# `explain_cpu` answers for every rank without a GPU, so the rules after it are for GPUs.
RULES = (explain_cpu, _gpu_is_throttled, _optimizer_is_slow, _gpu_waits_for_host, _gpu_works)
