"""The source of every job's metrics. It follows jobs from their start to their end."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from typing import Protocol

from collectors.allocations.description import JobDescription
from collectors.allocations.gpu_numbering import GpuNumbering
from collectors.allocations.job import TrackedJob
from collectors.allocations.membership import JobGroup, Membership
from collectors.allocations.trainers import Trainers
from collectors.metrics import Sample
from collectors.probe.faults import log_error
from collectors.run_metrics import ALLOCATIONS_SKIPPED, KEEP_SECONDS

INTERVAL_SECONDS = 1.0
STUCK_SECONDS = 60.0
MAX_JOBS = 256  # Running or ended. It is more than a node has cores to give out.
MEASURING_SHARE = 0.002  # Of a core, for all jobs together.
LOOKS_PER_ROUND = 4
# The scheduler is asked about a job with no process here ever less often, within these limits.
FIRST_QUESTION_SECONDS, LONGEST_QUESTION_SECONDS = 1.0, 60.0


class Scheduler(Protocol):
    def describe(self, name: str, pids: Set[int]) -> JobDescription | None:
        """Describes the job of a cgroup, or returns None if that is not possible yet."""

    def own_processes(self, pids: Set[int]) -> Set[int]:
        """Leaves out the scheduler's helpers."""

    def state_of(self, job: JobDescription) -> str:
        """Returns the state of a job that has no process left on this node."""


class Allocations:
    """Works on a thread of its own, as a scheduler may take seconds to answer."""

    def __init__(
        self,
        schedulers: Mapping[str, Scheduler],
        gpu_uuids: Mapping[str, str],
        membership: Membership | None = None,
        new_trainers: Callable[[], Trainers] = Trainers,
    ) -> None:
        self._schedulers, self._numbering = schedulers, GpuNumbering(gpu_uuids)
        self._membership, self._new_trainers = membership or Membership(), new_trainers
        self._own_group = self._membership.group_of(os.getpid())
        self._running: dict[JobGroup, TrackedJob] = {}
        self._ended: list[TrackedJob] = []
        self._in_cgroups: dict[JobGroup, set[int]] = {}
        self._samples: list[Sample] = []
        self._error: Exception | None = None
        self._round_at = time.monotonic()
        self._thread = threading.Thread(target=self._follow_forever, daemon=True)

    def read(self) -> list[Sample]:
        if self._thread.ident is None:
            self._thread.start()
        if self._error:
            raise RuntimeError(str(self._error))
        if time.monotonic() - self._round_at > STUCK_SECONDS:
            raise TimeoutError("a job's processes cannot be read")
        return self._samples

    @property
    def has_jobs(self) -> bool:
        return bool(self._running)

    def claim(self, pids: Collection[int]) -> str | None:
        """Returns the id of the job that holds a run's processes. The run then measures them."""
        for job in list(self._running.values()):
            if not job.pids.isdisjoint(pids):
                job.claimed_at, job.trainers.has_trained = time.time(), True
                return job.description.job_id
        return None

    def follow(self, now: float) -> list[Sample]:
        """Does one round of finding, measuring and ending jobs, and returns their samples."""
        found = {g: pids for g, pids in self._membership.scan().items() if g != self._own_group}
        for group in self._running.keys() - found.keys():
            self._check_end(self._running[group], now)
        new = [group for group in found if group not in self._running]
        room = MAX_JOBS - len(self._running)
        for group in new[:room]:
            self._add(group, found[group])
        active = [job for group, job in self._running.items() if group in found]
        for job in active:
            if found[job.group] != self._in_cgroups.get(job.group) or not job.pids:
                job.pids = self._schedulers[job.group.scheduler].own_processes(found[job.group])
            job.emptied_at = None
        self._in_cgroups = found
        due = [job for job in active if job.trainers.is_due(job.pids, now)]
        for job in due[:LOOKS_PER_ROUND]:
            job.trainers.start_look(job.pids, now)
        measured = [job for job in active if job.is_served]
        # Fast sampling of a pod's own links costs as much as the node's, so only one pod gets it.
        largest = max(measured, key=lambda job: job.gpu_count, default=None)
        for job in measured:
            job.measure(now, MEASURING_SHARE / len(measured), with_bursts=job is largest)
        recent = [job for job in self._ended if now - job.ended_at <= KEEP_SECONDS]
        self._ended = recent[max(len(recent) + len(self._running) - MAX_JOBS, 0) :]
        return [*self._served_samples(), ALLOCATIONS_SKIPPED.sample(len(new[room:]))]

    def _served_samples(self) -> Iterator[Sample]:
        for job in self._ended:
            yield from job.last_samples
        for job in self._running.values():
            if job.is_served and job.seen_at:
                yield from job.samples(self._numbering)

    def _add(self, group: JobGroup, pids: Set[int]) -> None:
        description = self._schedulers[group.scheduler].describe(group.name, pids)
        if description:
            start = description.run_id, description.owner, description.started
            self._ended = [job for job in self._ended if job.start != start]  # It had not ended.
            self._running[group] = TrackedJob(group, description, self._new_trainers())

    def _check_end(self, job: TrackedJob, now: float) -> None:
        """Ends a job with no process here, unless it still holds the node, as between two steps."""
        if job.emptied_at is None:
            job.pids, job.emptied_at, job.asked_at = frozenset(), now, now
        pause = min(job.asked_at - job.emptied_at, LONGEST_QUESTION_SECONDS)
        if now - job.asked_at < max(pause, FIRST_QUESTION_SECONDS):
            return
        job.asked_at = now
        state = self._schedulers[job.group.scheduler].state_of(job.description)
        if state == "running":
            job.seen_at = now
        else:
            job.end(state, now, self._numbering)
            del self._running[job.group]
            self._ended += [job] if job.is_served and job.seen_at else []

    def _follow_forever(self) -> None:
        while True:
            try:
                self._samples, self._error = self.follow(time.time()), None
            except Exception as error:
                log_error(error)
                self._error = error
            self._round_at = time.monotonic()
            time.sleep(INTERVAL_SECONDS)
