"""The metrics that only the long-lived collector serves: its own, and those of runs and steps."""

from dataclasses import dataclass

from collectors.metrics import Metric, declare
from collectors.probe.records import PHASES

NODE = "node"  # The collector puts this label on every series.
# A run's series carry these too. `started` is the Unix time at which its wrapper began on the node.
RUN_LABELS = ("owner", "run_id", "started")
# And a rank's these. `first_step` is the Unix time of its first step, so a restart is a new series.
RANK_LABELS = (*RUN_LABELS, "rank", "first_step")
_RUN, _RANK = " ".join(RUN_LABELS), " ".join(RANK_LABELS)

BUILD_INFO = declare("build_info", "version python", "Always 1.")
SAMPLE_TIME = declare(
    "sample_timestamp_seconds", "", "When the sources were last read, by the node's clock."
)
COLLECTOR_CPU = declare("collector_cpu_seconds_total", "", "The collector's own CPU time.")
COLLECTOR_MEMORY = declare("collector_memory_bytes", "", "The collector's own resident memory.")
SPOOL_SKIPPED = declare(
    "spool_skipped_files", "reason", "Runs and ranks that are not served: over a limit, or damaged."
)

RUN_STATES = ("running", "failed", "killed", "finished")  # A run has the first that any node has.
RUN_STATE = declare("run_state", f"{_RUN} state", "1 for running, failed, killed or finished.")
RUN_SAMPLE_TIME = declare(
    "run_sample_timestamp_seconds", _RUN, "When the run was last seen alive, by the node's clock."
)

KEEP_SECONDS = 300  # After a run's end: five scrapes at Prometheus's default interval.

# A Slurm job or a pod is served as a run without ranks, whose `started` is the scheduler's.
ALLOCATION_INFO = declare(
    "allocation_info",
    f"{_RUN} scheduler job_id account nodes",
    "Always 1. The run is a job of `slurm` or a pod of `kubernetes`, found by its cgroup.",
)
ALLOCATED_CORES = declare("allocation_cores", _RUN, "CPUs that Slurm gave the job on the node.")
ALLOCATED_GPUS = declare("allocation_gpus", _RUN, "GPUs that the job holds on the node.")
ALLOCATED_GPU = declare(
    "allocation_gpu", f"{_RUN} gpu", "1 for each of those GPUs, and 0 if it proved not to be one."
)
ALLOCATIONS_SKIPPED = declare(
    "allocations_skipped", "", "Jobs that are not served: over the limit."
)
RUN_ALLOCATION = declare(
    "run_allocation_info", f"{_RUN} job_id", "Always 1. The job in which a run with steps runs."
)

RANK_INFO = declare("rank_info", f"{_RANK} world_size restart device gpu threads", "Always 1.")
LAST_STEP_TIME = declare(
    "last_step_timestamp_seconds", _RANK, "When the newest step ended, by the node's clock."
)
GRADIENT_SIZE = declare("gradient_bytes", _RANK, "Size of the model's gradients.")
LOADER_WORKERS = declare("loader_workers", _RANK, "Worker processes of the data loader.")
STEP_DURATION = declare(
    "step_duration_seconds", _RANK, "Histogram of step times, for the node's lowest rank."
)
STEP_PERCENTILE = declare(
    "step_percentile_seconds",
    f"{_RANK} percentile",
    "The 50th or 95th percentile of step times so far, to 1%, for the node's lowest rank.",
)

# A sum hides a slow rank that rotates. A floor counts each step at the least of the last few.
FLOORS = ("communication_floor", "data_floor", "compute_floor")
# Long enough for ranks that take turns to be slow; a longer one would mostly collect noise.
FLOOR_STEPS = 8
JITTER = 1.15  # A step within this factor of the minimum is not slow, and counts in full.
# Where start-up ends, and where any warm-up is over. A scrape seldom falls on these steps, so the
# sums as they stood then are served for a while as `telemetry_early_*`.
EARLY_STEPS = {"startup": 1, "warmup": 10}


@dataclass(frozen=True)
class StepSum:
    """A counter that sums columns of the steps file, and the gauge that holds its early values."""

    total: Metric
    early: Metric
    label: str | None
    columns: dict[str, str]  # By the label's value.


def _sum(name: str, text: str, label: str | None, columns: dict[str, str]) -> StepSum:
    labels = f"{_RANK} {label or ''}"
    early = f"The value of telemetry_{name}_total after start-up (step 1) or warm-up (step 10)."
    return StepSum(
        declare(f"{name}_total", labels, text),
        declare(f"early_{name}", f"{labels} after", early),
        label,
        columns,
    )


STEPS = _sum("steps", "Steps taken.", None, {"": "step"})
STEP_SUMS = (
    STEPS,
    _sum("step_phase_seconds", "Time in each phase.", "phase", {phase: phase for phase in PHASES}),
    _sum(
        "step_cpu_seconds",
        "The training thread's CPU time in data, compute (optimizer too) and other.",
        "phase",
        {phase: f"{phase}_cpu" for phase in ("data", "compute", "other")},
    ),
    _sum(
        "step_floor_seconds",
        "Time in communication, data or compute, with each step counted at a rolling minimum.",
        "phase",
        {floor.removesuffix("_floor"): floor for floor in FLOORS},
    ),
    _sum("step_starved_seconds", "Compute time with the GPU waiting.", None, {"": "starved"}),
    _sum("step_collectives", "Collectives that were timed.", None, {"": "collectives"}),
    _sum("step_payload_bytes", "Their payload. Absent if unknown.", None, {"": "payload_bytes"}),
    _sum("step_batches", "Batches fetched.", None, {"": "batches"}),
    _sum("timed_steps", "Steps whose phases were timed.", None, {"": "timed_steps"}),
    _sum(
        "step_local_wait_seconds",
        "The part of communication spent in collectives within the node. Absent if unknown.",
        None,
        {"": "local_wait"},
    ),
    _sum(
        "step_sent_bytes",
        "Sent in collectives that leave the node, or in all if the job has one. Absent if unknown.",
        None,
        {"": "sent_bytes"},
    ),
    _sum(
        "step_sent_gradient_bytes",
        "The part of the bytes sent that is gradients.",
        None,
        {"": "sent_gradient_bytes"},
    ),
    _sum(
        "step_untimed_bytes",
        "The part of the payload whose waits could not be timed.",
        None,
        {"": "untimed_bytes"},
    ),
    _sum(
        "step_blocking_bytes",
        "The part of the sent bytes that no compute could overlap.",
        None,
        {"": "blocking_bytes"},
    ),
)
