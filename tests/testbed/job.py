"""What the testbed's training jobs have in common. They know nothing of how they are diagnosed."""

import json
import mmap
import os
import socket
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class StagedJob:
    """The stages, loading and saving of a job, on a CPU or on the simulated GPU."""

    folder: str
    steps: int = 16
    later: tuple = ()  # Further stages, each with the fields that differ. It pauses before each.
    workers: int = 0
    disk_bytes: int = 0  # For each batch, and likewise the next two.
    store_bytes: int = 0
    preprocess_seconds: float = 0.0
    preprocess_from_step: int = 0
    checkpoint_every: int = 0


@dataclass(frozen=True)
class Job(StagedJob):
    """A job's one argument, as JSON."""

    width: int = 512
    batch: int = 1024
    sync: str = "ddp"  # A name from syncs.py, or "numpy" for train_numpy.py.
    threads: int = 1
    stem_passes: int = 0  # Compute with few parameters, under which gradients can travel.
    device_seconds: float = 0.0  # A sleep stands for a device where hosts outnumber cores.
    accumulate: int = 1
    half_gradients: bool = False
    slow_rank: int | str | None = None  # A rank, or "rotating".
    slow_passes: int = 0
    evaluate_every: int = 0
    slow_first_steps: int = 0
    hang_at_step: int = 0  # The last rank's loader then never returns.
    crash_at_step: int = 0  # In the first attempt only.
    pacing_bytes_per_second: int = 0


class Fetcher:
    """The cost of one batch."""

    def __init__(self, job, clock=time.thread_time):
        self.job = job
        self.clock = clock  # By which preprocessing lasts its seconds.
        self.store = None

    def fetch(self, index):
        job = self.job
        if job.disk_bytes:
            descriptor = os.open(Path(job.folder, "data.bin"), os.O_RDONLY | os.O_DIRECT)
            with mmap.mmap(-1, job.disk_bytes) as aligned:
                os.readv(descriptor, [aligned])
            os.close(descriptor)
        if job.store_bytes:
            self.store = self.store or socket.create_connection(("store", 7070))
            self.store.sendall(job.store_bytes.to_bytes(4))
            self.store.recv(job.store_bytes, socket.MSG_WAITALL)
        done = self.clock() + job.preprocess_seconds * (index >= job.preprocess_from_step)
        while self.clock() < done:
            sum(range(1000))


def passes(job, step, rank, size):
    slow = rank == (step % size if job.slow_rank == "rotating" else job.slow_rank)
    return job.stem_passes + slow * job.slow_passes + 40 * (step <= job.slow_first_steps)


def save(job, write):
    with open(Path(job.folder, "checkpoint"), "wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def from_arguments():
    return Job(**json.loads(sys.argv[1]))


def run_stages(job, rank, train):
    """`train` gives the job's own clock and losses for a stage, and these make up its report."""
    report = [train(job)]
    for number, changes in enumerate(job.later, 1):
        Path(job.folder, f"paused{number}-{rank}").touch()
        while not Path(job.folder, f"resume{number}").exists():
            time.sleep(0.02)
        report.append(train(replace(job, **changes)))
    Path(job.folder, f"report{rank}.json").write_text(json.dumps(report))
