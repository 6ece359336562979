"""One job on this node, from when it is first seen until its series are dropped."""

import time
from collections.abc import Iterator, Set

from collectors.allocations.cgroup_io import CgroupIo
from collectors.allocations.description import JobDescription
from collectors.allocations.gpu_numbering import GpuNumbering
from collectors.allocations.membership import SLURM, JobGroup
from collectors.allocations.meter import JobMeter
from collectors.allocations.trainers import Trainers
from collectors.metrics import SOURCE_DURATION, Sample, Series
from collectors.run_metrics import (
    ALLOCATED_CORES,
    ALLOCATED_GPU,
    ALLOCATED_GPUS,
    ALLOCATION_INFO,
    RUN_SAMPLE_TIME,
    RUN_STATE,
    RUN_STATES,
)
from collectors.sources.tree import JobTree

CLAIM_SECONDS = 5.0  # A run that measures the job says so at each reading of the spool.
LONGEST_PAUSE_SECONDS = 10.0
MAX_SHARE_OF_AGE = 0.25  # A job ends with its last reading, so a short one loses no more than this.


class TrackedJob:
    def __init__(self, group: JobGroup, description: JobDescription, trainers: Trainers) -> None:
        self.group, self.description, self.trainers = group, description, trainers
        self.pids: Set[int] = frozenset()
        self.state = "running"
        self.seen_at = self.claimed_at = self.asked_at = self.ended_at = 0.0
        self.emptied_at: float | None = None  # When its last process here ended.
        self.last_samples: list[Sample] = []  # Those that are served once it has ended.
        self._labels = {
            "owner": description.owner,
            "run_id": description.run_id,
            "started": f"{description.started:.3f}",
        }
        self._tree = JobTree()
        self._meter = JobMeter(self._tree, {"cgroup": CgroupIo(self._tree)})
        self._counters: list[Sample] = []
        self._cost_seconds = 0.0
        self._named_gpus: set[str] = set()

    @property
    def start(self) -> tuple[str, str, float]:
        """What tells its series from any other's."""
        return self.description.run_id, self.description.owner, self.description.started

    @property
    def gpu_count(self) -> int:
        return max(self.description.gpu_count or 0, len(self.trainers.gpus))

    @property
    def is_served(self) -> bool:
        """Most pods are services, so a pod must hold a GPU or look like training."""
        is_slurms = self.group.scheduler == SLURM
        return is_slurms or bool(self.description.gpu_count) or self.trainers.has_trained

    def measure(self, now: float, share_of_core: float, with_bursts: bool) -> None:
        """Reads the job's counters, as often as `share_of_core` pays for."""
        age = now - self.description.started
        pause = min(
            self._cost_seconds / share_of_core, LONGEST_PAUSE_SECONDS, MAX_SHARE_OF_AGE * age
        )
        if now - self.claimed_at < CLAIM_SECONDS:
            self._counters, self.seen_at = [], now
        elif now - self.seen_at >= pause:
            before = time.thread_time()
            self._tree.refresh(self.pids, self.trainers.ranks, among=self.pids)
            self._counters = [
                Sample(Series(name, tuple(sorted((*labels, *self._labels.items())))), value)
                for (name, labels), value in self._meter.read(with_bursts)
                if name != SOURCE_DURATION.name
            ]
            self._cost_seconds, self.seen_at = time.thread_time() - before, now

    def end(self, state: str, now: float, numbering: GpuNumbering) -> None:
        self.state, self.ended_at = state, now
        self.last_samples = list(self.samples(numbering))
        self._meter.release()

    def samples(self, numbering: GpuNumbering) -> Iterator[Sample]:
        job, labels = self.description, self._labels
        yield ALLOCATION_INFO.sample(
            1,
            scheduler=self.group.scheduler,
            job_id=job.job_id,
            account=job.account,
            nodes=str(job.nodes or ""),
            **labels,
        )
        yield RUN_SAMPLE_TIME.sample(self.seen_at, **labels)
        for state in RUN_STATES:
            yield RUN_STATE.sample(int(state == self.state), state=state, **labels)
        if job.cores:
            yield ALLOCATED_CORES.sample(job.cores, **labels)
        own = numbering.cards_of(job.gpus, self.trainers.gpus)
        if own or job.gpu_count is not None:
            yield ALLOCATED_GPUS.sample(max(job.gpu_count or 0, len(own)), **labels)
        self._named_gpus |= own
        for gpu in sorted(self._named_gpus):
            yield ALLOCATED_GPU.sample(int(gpu in own), gpu=gpu, **labels)
        yield from self._counters
