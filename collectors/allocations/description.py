"""What a scheduler has given one job on this node."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JobDescription:
    run_id: str  # As its user knows it: 48213, 48210_3, or a pod's name.
    job_id: str  # The scheduler's own: 48213 also for 48210_3, or the pod's UID.
    owner: str  # A user, or a namespace.
    started: float
    account: str = ""
    state: str = "running"
    nodes: int | None = None  # Of the whole job.
    cores: int | None = None
    gpu_count: int | None = None  # None if the scheduler did not say.
    gpus: tuple[str, ...] = ()  # Each one's index or UUID.
