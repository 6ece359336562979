"""Generates what collectors serve of nodes with GPUs, and of the Slurm jobs on them."""

from dataclasses import dataclass, field

from collectors.run_metrics import RUN_STATES

INTERVAL, KEPT_SECONDS = 15, 60
# Utilization and SM activity of a job's GPUs, and the cores that its loader workers keep busy.
LOADS = {"working": (1.0, 0.8, 0.2), "starved": (0.2, 0.15, 4.0), "idle": (0.0, 0.0, 0.0)}


@dataclass(frozen=True)
class SlurmJob:
    run_id: str
    start: float
    end: float
    gpus: dict[str, tuple[int, ...]]  # Their indexes, by node.
    load: str = "working"
    owner: str = "ana"
    account: str = "vision"
    state: str = "finished"
    job_id: str | None = None
    unused: tuple[int, ...] = ()  # The indexes of those that it leaves idle.
    rdma_rate: float = 0.0
    more_gauges: list = field(default_factory=list)


def history(jobs, start, end, gpus_per_node=4):
    """Yields (time, name, labels, value), for `prometheus_with`."""
    for node in sorted({node for job in jobs for node in job.gpus}):
        here = [job for job in jobs if node in job.gpus]
        for time in range(int(start), int(end), INTERVAL):
            served = [*_of_node(node, here, time, gpus_per_node)]
            for job in here:
                if job.start < time < job.end + KEPT_SECONDS:
                    run = {"owner": job.owner, "run_id": job.run_id, "started": f"{job.start:.3f}"}
                    served += [(name, own | run, v) for name, own, v in _of_job(node, job, time)]
            for name, labels, value in served:
                yield time, f"telemetry_{name}", labels | {"node": node}, value


def _of_node(node, jobs, time, gpus):
    yield "sample_timestamp_seconds", {}, time
    yield "source_up", {"source": "gpu"}, 1
    moved = sum(job.rdma_rate * max(min(time, job.end) - job.start, 0) for job in jobs)
    yield "link_speed_bytes_per_second", {"link": "mlx5_0/1"}, 12.5e9
    for direction in ("receive", "transmit"):
        yield "link_bytes_total", {"link": "mlx5_0/1", "direction": direction}, moved
    for index in range(gpus):
        users = (
            job.load
            for job in jobs
            if job.start < time <= job.end and index in set(job.gpus[node]) - set(job.unused)
        )
        utilization, activity, _ = LOADS[next(users, "idle")]
        gpu = {"gpu": f"GPU-{node}-{index}"}
        yield "gpu_up", {"index": str(index)}, 1
        yield "gpu_info", gpu | {"index": str(index), "model": "H100"}, 1
        yield "gpu_utilization_ratio", gpu, utilization
        yield "gpu_sm_activity_ratio", gpu, activity


def _of_job(node, job, time):
    seconds, state = min(time, job.end) - job.start, "running" if time < job.end else job.state
    facts = {"scheduler": "slurm", "job_id": job.job_id or job.run_id, "account": job.account}
    yield "allocation_info", facts | {"nodes": str(len(job.gpus))}, 1
    yield "run_sample_timestamp_seconds", {}, job.start + seconds
    yield from (("run_state", {"state": each}, each == state) for each in RUN_STATES)
    yield "allocation_cores", {}, 8
    yield "allocation_gpus", {}, len(job.gpus[node])
    yield from (("allocation_gpu", {"gpu": f"GPU-{node}-{index}"}, 1) for index in job.gpus[node])
    loaders = LOADS[job.load][2]
    yield "job_cpu_limit_cores", {}, 8
    yield "job_cpu_seconds_total", {}, seconds * (loaders + (job.load != "idle"))
    yield "job_task_seconds_total", {"role": "loader", "state": "running"}, seconds * loaders
    yield from job.more_gauges
