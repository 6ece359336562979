"""One process for each node and run: samples the sources and copies the spool to the recording.

It is apart from the wrapper, so that a crash in a driver or a hung disk cannot reach the job, and
it goes on recording if the wrapper is killed.
"""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from collectors.containers.processes import ContainerProcesses
from collectors.containers.spool_mount import DETACHED, REMOTE_ENGINE, SpoolMount
from collectors.metrics import CLOCK_SHIFT, GPU_UP
from collectors.probe.faults import log, log_error, suppress, warn
from collectors.probe.ptrace import SAMPLER_FILE
from collectors.probe.records import FORMAT
from collectors.process import is_running, start_python
from collectors.recorder.orphans import find_leftovers, infer_status
from collectors.recorder.stall_reports import StallReporter
from collectors.recorder.summing import SumsWriter
from collectors.sources import job_sources, node_sources
from collectors.sources.networks import JobInterfaces, as_job_samples
from collectors.sources.pauses import Pauses
from collectors.sources.sampler import Sampler, SourceReading, samples_and_health
from collectors.sources.tree import JobTree
from collectors.sources.writers import StepWriters
from collectors.stacks.sampler import StackSampler, is_switched_on
from collectors.storage.recording import STEP_FILES, CounterWriter, json_line, make_run_folder
from collectors.storage.spool import JOB_COUNTERS_FILE, RunSpool, has_process, open_plain_file
from collectors.storage.stack_formats import StackWriter
from collectors.storage.tmp_cleaners import CleaningGuard

LATE_RANKS = "collectors.recorder.late_ranks"
INTERVAL_SECONDS = 1.0
EARLY_INTERVAL_SECONDS = 0.25  # A short run needs more than a handful of samples.
EARLY_SECONDS = 30.0
MAX_MISSES = 10  # Failed reads of one GPU in a row. A healthy one may be slow while CUDA starts.
# Blocked since the wrapper started this process. A scheduler signals every process of a job, and
# the job's last seconds are worth recording, so these only prompt a check of whether it has ended.
WAKE_SIGNALS = {signal.SIGUSR1, signal.SIGTERM}


def _clock_offset() -> float:
    """Returns the wall clock less the boot clock, which changes only when the clock is set."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


class Recorder:
    def __init__(self, spool: RunSpool, home: Path) -> None:
        self._spool, self._home = spool, home
        self._run_id = spool.run_id()
        self._folder = spool.recording_folder(home)
        self._counters = CounterWriter(self._folder)
        self._sums = SumsWriter(spool.folder)
        self._tree, self._writers = JobTree(), StepWriters()
        self._job_sources = job_sources(self._tree) | {"pauses": Pauses(self._tree, self._writers)}
        self._links = JobInterfaces(self._tree)
        self._sampler = Sampler(node_sources(self._links) | self._job_sources, absent_seconds=2)
        self._stacks, self._stack_file = StackSampler(self._tree), StackWriter()
        self._mount = SpoolMount(spool.folder)
        self._container_processes = ContainerProcesses(self._mount)
        self._acts_as_wrapper = self._has_saved = False
        self._guard = CleaningGuard(spool.folder)
        self._outliving: set[Path] = set()  # The files of ranks that have outlived the commands.
        self._misses: Counter[str] = Counter()
        self._stall_reporter = StallReporter(spool)
        self._first_offset = _clock_offset()

    def run(self) -> None:
        started = time.monotonic()
        with suppress(OSError):
            self._spool.reserve_mark()
            if is_switched_on():
                self._spool.publish(f"{SAMPLER_FILE}{time.time_ns()}-{os.getpid()}", b"")
        self._stacks.start()
        while True:
            self._guard.renew()
            if self._mount.is_marked(DETACHED) or self._outliving:
                self._act_as_wrapper()
            jobs = self._spool.jobs()
            if not jobs and not self._spool.folder.exists():
                raise FileNotFoundError(f"{self._spool.folder} was removed")
            unended = [job for job in jobs if "ended" not in job]
            roots = [job["pid"] for job in unended if "pid" in job and is_running(job["pid"])]
            # A live wrapper has yet to write its job's start, or its exit status.
            is_over = not any(map(has_process, unended))
            if is_over and (ranks := self._spool.live_step_files()):
                self._outliving.update(ranks)
                self._act_as_wrapper()
                is_over = False
            step_bytes = self._spool.count_step_bytes() if is_over else 0
            self._find_processes(roots)
            now, readings = time.time(), self._sampler.read()
            if self._mount.is_marked(REMOTE_ENGINE):  # This node's counters say nothing of it.
                readings = {}
            self._report_lost_gpus(readings)
            self._stacks.see_pauses(readings["pauses"].samples if readings else (), now)
            if is_over:
                self._stacks.stop()
            self._publish(now, readings, self._end_state() if is_over else "running")
            saved = self._save(now, readings, is_last=is_over)
            self._stall_reporter.update(self._folder.parent, is_over)
            if is_over:
                break
            early = time.monotonic() - started < EARLY_SECONDS
            interval = EARLY_INTERVAL_SECONDS if early else INTERVAL_SECONDS
            # Uneven, or the samples could fall on the same phase of every step.
            signal.sigtimedwait(WAKE_SIGNALS, interval * random.uniform(0.8, 1.2))
        if saved:
            with suppress(OSError):  # Without the mark, a later run only looks again.
                self._spool.mark_copied(jobs)
            with suppress(OSError):
                self._wait_for_late_ranks(step_bytes)

    def _wait_for_late_ranks(self, copied_bytes: int) -> None:
        """Starts `late_ranks`, if the command has left processes that may yet take a step."""
        if leftovers := find_leftovers(self._spool):
            log(f"the command has left processes {leftovers}, whose steps will be recorded")
            arguments = (str(self._spool.folder), str(self._home), str(copied_bytes))
            start_python(LATE_RANKS, *arguments, stderr=subprocess.DEVNULL)

    def _act_as_wrapper(self) -> None:
        """Does a wrapper's work for detached containers, and for ranks that outlive theirs."""
        if not self._acts_as_wrapper:
            self._acts_as_wrapper = True
            self._spool.unmark_copied()
            self._spool.write_job_facts(wrapper=os.getpid(), home=str(self._home), stands_in=True)
            # Whoever reads the wrapper's messages would wait for us.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        if [job["wrapper"] for job in self._spool.active_jobs()] != [os.getpid()]:
            return
        if self._mount.is_marked(DETACHED):
            if not self._container_processes.find():
                self._spool.write_end(0)  # It cannot know their status.
        elif ranks := self._spool.live_step_files():
            self._outliving.update(ranks)
        else:
            has_failed = any(job.get("status") for job in self._spool.jobs())
            self._spool.write_end(0 if has_failed else infer_status(self._outliving))

    def _find_processes(self, commands: Collection[int]) -> None:
        if self._mount.folder.exists():  # The commands only ask a runtime for containers.
            commands = self._container_processes.find()
        folders = (self._spool.folder, self._mount.steps)
        names = {path.name for folder in folders for path in folder.glob(STEP_FILES)}
        self._writers.refresh(names, lambda name: open_plain_file(self._mount.original(name)))
        self._tree.refresh([*commands, *self._writers.pids], self._writers.ranks)

    def _report_lost_gpus(self, readings: dict[str, SourceReading]) -> None:
        for (name, labels), is_up in readings["gpu"].samples if readings else ():
            if name == GPU_UP.name:
                index = dict(labels)["index"]
                self._misses[index] = 0 if is_up else self._misses[index] + 1
                if self._misses[index] == MAX_MISSES:
                    warn(f"GPU {index} does not answer, so it is not measured.")

    def _end_state(self) -> str:
        """Returns `finished` or `failed`. A killed wrapper has no status, and so failed."""
        return "finished" if all(job.get("status") == 0 for job in self._spool.jobs()) else "failed"

    def _publish(self, now: float, readings: dict[str, SourceReading], state: str) -> None:
        """Writes the job's newest counters to the spool, for the node's collector."""
        own = [*samples_and_health({n: r for n, r in readings.items() if n in self._job_sources})]
        if self._links.has_own_namespace:
            for name in readings.keys() & {"interfaces", "interface_bursts"}:
                own += as_job_samples(readings[name].samples)
        samples = [[series.name, dict(series.labels), value] for series, value in own]
        facts = {"format": FORMAT, "time": now, "samples": samples, "state": state}
        with suppress(OSError):  # The recording does not depend on it.
            self._spool.publish(JOB_COUNTERS_FILE, json_line(facts))

    def _save(self, now: float, readings: dict[str, SourceReading], is_last: bool) -> bool:
        """Copies the spool and the counters to the recording, and returns whether that worked."""
        shift = [CLOCK_SHIFT.sample(round(_clock_offset() - self._first_offset))]
        try:
            if not self._has_saved or not self._folder.exists():
                self._make_folder()
            self._mount.copy_to_spool()
            for path, reason in self._spool.copy_to(self._folder, is_last).items():
                warn(f"{path} is left out of the recording, as {reason}.")
            self._has_saved = True
            if is_last or self._counters.is_due(now):
                self._counters.write(now, [*samples_and_health(readings), *shift])
            if self._counters.has_started_again:
                warn(f"{self._folder} was removed. It gets all steps again, and counters from now.")
            self._stack_file.write(self._folder, self._stacks.take_lines())
            self._sums.update(self._folder)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._has_saved and not is_last:
                return False  # It was removed just now, and the next call makes it again.
            warn(
                f"cannot write to {self._folder}: {error.strerror}. The job goes on, and its steps "
                f"are kept in {self._spool.folder}."
            )
            return False
        return True

    def _make_folder(self) -> None:
        folder = make_run_folder(self._home, self._run_id) / self._spool.start_name
        if folder != self._folder:  # Another user has a run of this id.
            self._folder, self._counters = folder, CounterWriter(folder)


def main(spool_folder: str, home: str) -> int:
    spool = RunSpool(Path(spool_folder))
    try:
        threading.Thread(target=spool.remove_old_spools, daemon=True).start()
        Recorder(spool, Path(home)).run()
    except Exception as error:
        log_error(error)
        warn(f"recording has stopped: {error}. The job goes on.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
