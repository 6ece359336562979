"""Why the compute takes as long as it does."""

import math
from dataclasses import dataclass, replace

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence, gpus
from telemetry.analysis.evidence.activities import Activity
from telemetry.analysis.evidence.nodes import NodeView, ratio
from telemetry.analysis.findings import Advice, Finding
from telemetry.analysis.hotspots import find_hotspots
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.models.probed import Setup
from telemetry.text.units import counted, duration

FAULTY_THROTTLES = ("thermal", "slowdown", "power_brake", "power_cap")
FASTER_KERNELS = Advice(
    "Try bfloat16, torch.compile and fused kernels; after those, faster or more GPUs.", "compute=2x"
)
COMPILE = "model = torch.compile(model)"
REDUCE_OVERHEAD = 'model = torch.compile(model, mode="reduce-overhead")'


def explain_compute(evidence: Evidence, path: CriticalPath) -> Finding:
    """Returns the first rule's finding, less confidently where the compute was not seen to work."""
    first = next(filter(None, (rule(evidence, path) for rule in RULES)))
    finding = _with_doubts(first, evidence, path)
    # Only links could show an exchange that the probe missed.
    is_blind = len(evidence.nodes) > 1 and not any(node.links for node in evidence.nodes.values())
    return replace(finding, confidence=Confidence.LOW) if is_blind else finding


def _with_doubts(finding: Finding, evidence: Evidence, path: CriticalPath) -> Finding:
    table, column = evidence.table, path.compute_column
    rank, node = table.ranks[column], gpus.own_gpu(evidence, column)
    is_idle = path.presumed_compute.sum() > thresholds.MIN_SHARE_OF_COMPUTE * path.compute
    if is_idle and finding.cause != Cause.HOST:
        note = (
            f"What {duration(path.presumed_compute[column])} of each step's compute is"
            f"{evidence.on_rank(rank)}. The thread was idle, as in a sleep or on a device that is "
            'not measured. If it was waiting for input, mark that with `telemetry.phase("data")`.'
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
                saves = (1 - clock) * path.compute / evidence.table.step_seconds
                advice = Advice(
                    f"{check} on {node.name}.", saves=saves, assumes="it reaches its top clock"
                )
                return Finding(Cause.THROTTLED, [sentence], [advice])
    return None


def _host_bound_seconds(evidence: Evidence, column: int) -> float:
    """Returns how long the host must hold the GPU up in a step to be the cause."""
    table = evidence.table
    return thresholds.MIN_SHARE_OF_COMPUTE * float(table.work[:, column].sum()) / table.step_count


def _optimizer_is_slow(evidence: Evidence, path: CriticalPath) -> Finding | None:
    column = path.compute_column
    updating = evidence.table.per_step("optimizer")[column]
    least = _host_bound_seconds(evidence, column)
    saves, assumes = updating / 2 / evidence.table.step_seconds, "the update gets twice as fast"
    takes = f"The optimizer takes {duration(updating)} a step"
    if min(gpus.idle_inside_passes(evidence, column), updating) >= least:
        sentence = f"{takes} while the GPU is idle, as when it runs on the CPU."
        advice = (
            "Turn optimizer offload off if memory allows, or give each rank more cores. "
            "Otherwise use a fused optimizer, or accumulate more batches for each update."
        )
        return Finding(Cause.HOST, [sentence], [Advice(advice, saves=saves, assumes=assumes)])
    if gpus.idle_seconds(evidence, column) is None and updating >= least:
        advice = "Use a fused optimizer, and turn optimizer offload off if memory allows."
        lack = "Whether it runs on the GPU or on the CPU: the GPU gives no utilization."
        tip = Advice(advice, saves=saves, assumes=assumes)
        return Finding(None, [f"{takes}."], [tip], [lack], Confidence.MEDIUM)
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
    idle, is_compiled = (
        max(idle, gpus.idle_inside_passes(evidence, column)),
        evidence.run.setup.is_compiled,
    )
    ways = (
        "a larger batch or CUDA graphs"
        if is_compiled
        else "a larger batch, compiling or CUDA graphs"
    )
    advice = f"Give the GPU more for each launch: {ways}. A faster GPU would not help."
    if evidence.profile(column) is None:
        advice += " Take `.item()`, `.cpu()` and prints out of the step."
    # A batch that is made in the middle of a pass looks the same as slow launches.
    is_input_timed = table.per_step("batches")[column] or table.per_step("data")[column]
    return Finding(
        Cause.HOST,
        [f"{sentence} Python and kernel launches set the pace."],
        [
            Advice(
                advice,
                line=REDUCE_OVERHEAD,
                saves=min(idle, path.compute) / 2 / table.step_seconds,
                assumes="the GPU's wait halves",
            )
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
    return Finding(Cause.GPU, [sentence], faster_kernels(evidence.run.setup))


def faster_kernels(setup: Setup) -> list[Advice]:
    """Advises those of the usual ways to faster kernels that the job does not use yet."""
    if setup.framework == "jax":
        return [Advice("Compute in bfloat16, or use faster or more GPUs.", "compute=2x")]
    if setup.product_bits is None and not setup.is_compiled:
        return [FASTER_KERNELS]
    advice = []
    if (setup.product_bits or 0) > 16:
        line = 'with torch.autocast("cuda", torch.bfloat16):'
        advice.append(Advice("Run the forward pass in bfloat16.", "compute=2x", line=line))
    if not setup.is_compiled:
        advice.append(
            Advice(
                "Compile the model, to fuse its kernels.",
                "compute=1.25x",
                line=COMPILE,
                assumes="compute gets a quarter faster",
            )
        )
    return [*advice, Advice("Use faster or more GPUs.", "compute=2x")]


@dataclass(frozen=True)
class CoreAllocation:
    """What the job has and uses on the node of the rank that holds up the step."""

    node: NodeView
    ranks: int
    threads: int | None  # For each rank.
    workers: int  # In all.
    cores: float | None
    used: float | None
    queued_share: float  # Of the rank's compute: ready to run, but kept off the CPU.
    working_share: float  # Of the rank's compute: seen to work.
    compute_share: float  # Of the step.

    @property
    def queued_part(self) -> float | None:
        """The share of the step that having its cores to itself would save."""
        return min(self.queued_share, 1.0) * self.compute_share or None

    @property
    def wanted(self) -> int:
        return (self.threads or 1) * self.ranks


def _cpu_computes(evidence: Evidence, path: CriticalPath) -> Finding | None:
    table, rank = evidence.table, evidence.table.ranks[path.compute_column]
    if evidence.uses_gpu(rank):
        return None
    node, columns = evidence.nodes[rank.node], table.columns_on[rank.node]
    queued = node.task(rank.rank, "trainer", "queued") or 0.0
    allocation = CoreAllocation(
        node,
        len(columns),
        rank.threads,
        int(table["workers"][-1, columns].sum()),
        node.mean(metrics.JOB_CPU_LIMIT),
        node.rate(metrics.JOB_CPU_SECONDS),
        max(queued - float(path.lost_to_loaders.sum()), 0.0) / (path.compute or math.inf),
        float(path.seen_compute.sum()) / (path.compute or math.inf),
        path.compute / table.step_seconds,
    )
    sentence = _describe_compute(evidence, path)
    if allocation.used is not None and allocation.cores:
        cores = _cores(allocation.cores)
        sentence += f"; on {node.name} the job uses {allocation.used:.1f} of its {cores}"
    for rule in CPU_RULES:
        if finding := rule(allocation):
            return Finding(finding.cause, [f"{sentence}. {finding.evidence[0]}"], finding.advice)
    setup = evidence.run.setup
    ways = ["bfloat16"] * (setup.product_bits != 16) + ["compiling"] * (not setup.is_compiled)
    advice = (
        f"Use a GPU or more cores, or do less arithmetic: {', '.join([*ways, 'fewer layers'])}."
    )
    return Finding(Cause.CPU, [f"{sentence}."], [Advice(advice, "compute=2x")])


def _describe_compute(evidence: Evidence, path: CriticalPath) -> str:
    """Says how long a step computes on the CPU. Time in which it is idle is not called that."""
    idle = float(path.presumed_compute.sum())
    if idle < thresholds.SUBSTANTIAL * evidence.table.step_seconds:
        return f"Each step computes for {duration(path.compute)} on the CPU"
    sentence = (
        f"Each step computes for {duration(path.compute - idle)} on the CPU, and is idle for "
        f"{duration(idle)} in the midst of that"
    )
    profile = evidence.profile(path.compute_column)
    waits = (
        [t for t in profile.of(Activity.BLOCKED, Activity.MODEL) if t.is_waiting] if profile else []
    )
    spots = find_hotspots(waits, evidence.samples.traits.loops)
    return f"{sentence}: {spots[0].description}" if spots else sentence


def _cores(count: float) -> str:
    return f"{count:.3g} core{'s' * (count != 1)}"


def _quota_runs_out(job: CoreAllocation) -> Finding | None:
    throttled = job.node.rate(metrics.JOB_THROTTLED_SECONDS) or 0.0
    if throttled < thresholds.THROTTLED_TIME:
        return None
    wanted = max(job.wanted + job.workers, math.floor(job.cores or 0) + 1)
    advice = f"Raise the CPU limit of the container or job to {_cores(wanted)}"
    if (fewer := int((job.cores or 0) // job.ranks)) and fewer < (job.threads or 0):
        advice += f", or set OMP_NUM_THREADS={fewer}"
    sentence = f"Its CPU quota ran out in {min(throttled, 1):.0%} of the periods."
    return Finding(Cause.THROTTLED, [sentence], [Advice(f"{advice}.", saves=job.queued_part)])


def _too_many_threads(job: CoreAllocation) -> Finding | None:
    is_threaded = (job.threads or 1) > 1
    if not (is_threaded and job.cores and job.wanted >= thresholds.OVERSUBSCRIBED * job.cores):
        return None
    return Finding(
        Cause.CPU,
        [f"Its {counted(job.wanted, 'thread')} there take turns, and wait for each other."],
        [
            Advice(
                "Run no more threads than there are cores.",
                "compute=2x",
                "threads",
                f"OMP_NUM_THREADS={max(int(job.cores // job.ranks), 1)}",
                assumes="compute gets twice as fast",
            )
        ],
    )


def _others_take_the_cores(job: CoreAllocation) -> Finding | None:
    if job.queued_share < thresholds.MIN_CPU_CONTENTION or job.used is None or not job.cores:
        return None
    if job.used >= thresholds.SATURATED * job.cores:
        return None  # Its own processes are in its way.
    sentence = f"For {min(job.queued_share, 1):.0%} of that time, other processes have its cores."
    advice = (
        f"Give the job {_cores(min(job.wanted, job.cores))} of its own on {job.node.name} "
        "(taskset, or the scheduler's cpuset)."
    )
    if everything := job.node.rate(metrics.CPU_SECONDS):
        fit = max(round(everything) // job.wanted, 1)
        advice += (
            f" If the others are your own experiments, run {fit} at a time, on separate cores."
        )
    return Finding(Cause.CPU, [sentence], [Advice(advice, saves=job.queued_part)])


def _too_few_threads(job: CoreAllocation) -> Finding | None:
    fit = int(((job.cores or 0) - job.workers) // job.ranks)
    if job.threads is None or fit < 2 * job.threads or job.working_share < thresholds.MIN_WORKING:
        return None
    return Finding(
        Cause.CPU,
        [f"PyTorch is set to use only {counted(job.threads, 'thread')}."],
        [
            Advice(
                "Use the idle cores. Under torchrun, the default is one thread.",
                "compute=2x",
                line=f"OMP_NUM_THREADS={fit}",
            )
        ],
    )


# `_cpu_computes` answers for every rank without a GPU, so the rules after it are for GPUs.
RULES = (_cpu_computes, _gpu_is_throttled, _optimizer_is_slow, _gpu_waits_for_host, _gpu_works)
CPU_RULES = (_quota_runs_out, _too_many_threads, _others_take_the_cores, _too_few_threads)
