"""Runs a job with the probe in it and a recorder beside it. Whatever fails here, the job runs."""

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from collectors.containers.spool_mount import DETACHED, SpoolMount
from collectors.launchers import deepspeed, naming, peers
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import log, log_error, suppress, warn
from collectors.probe.run_context import RunContext
from collectors.probe.timeouts import HUNG_SECONDS, call_with_timeout
from collectors.process import own_environment, start_python
from collectors.recorder import RECORDER_MODULE
from collectors.recorder.orphans import find_leftovers
from collectors.storage.spool import LAST_SAMPLE_SECONDS, RunSpool, spool_root
from collectors.wrapper import propagation
from collectors.wrapper.command import BOOT, JobCommand, with_probe_added
from collectors.wrapper.job import TICK_SECONDS, Job
from collectors.wrapper.output_capture import OutputCapture
from collectors.wrapper.probe_check import MissingProbeSearch

FINISH_SECONDS = 5.0  # The longest that a hung disk may delay our exit.
RANK_EXIT_SECONDS = 0.5  # A launcher that kills its ranks may not wait for them.
MAX_RESTARTS_PER_MINUTE = 60
LONGEST_COMMAND = 1 << 15  # In characters. A shell pattern can expand to megabytes.
CANNOT_EXECUTE, NOT_FOUND = 126, 127  # As a shell has them.


@dataclass(frozen=True)
class WrapperResult:
    status: int
    # Only for the one wrapper on this node that saw the recording to its end, and is outermost.
    spool: RunSpool | None = None


def _root(outer: RunContext | None) -> Path:
    return propagation.folder_for("TELEMETRY_SPOOL", outer and outer.spool_root) or spool_root()


class RecordingSession:
    """This wrapper's part in a recording. It starts a recorder whenever the node has none.

    With the context of an `outer` wrapper, it is an inner wrapper in that one's run. Its job file
    then has the key `guest`.
    """

    def __init__(
        self,
        run_id: str,
        command: Sequence[str],
        home: Path,
        outer: RunContext | None = None,
        report: Callable[[str], None] = warn,
    ) -> None:
        self.spool, self._live_lock = RunSpool.join(_root(outer), run_id, outer and outer.origin)
        lengths = accumulate(len(argument) + 1 for argument in command)
        arguments = command[: sum(length <= LONGEST_COMMAND for length in lengths)]
        facts: dict[str, Any] = {"guest": True} if outer else {}
        if tasks := naming.tasks_of(os.environ):
            facts |= {"task": tasks.own, "tasks": tasks.count}
        self.spool.write_job_facts(wrapper=os.getpid(), home=str(home), **facts)
        self.spool.write_command(arguments)
        # A launcher takes a task for alive while its stderr is open, and a recorder may outlive it.
        self._is_quiet = bool(outer or tasks)
        self._is_first_task = not tasks or tasks.own == 0
        self._run_id = run_id
        self._home, self._outer, self._report = home, outer, report
        self._recorder: subprocess.Popen[bytes] | None = None
        self._starts: list[float] = []

    def withdraw(self) -> None:
        os.close(self._live_lock)
        self.spool.withdraw_job()

    def keep_until(self, ended: threading.Event, pid: int, needs_probe: bool, **facts: Any) -> None:
        """Keeps a recorder going, and until the first step looks for a Python without the probe."""
        with suppress(OSError):
            self.spool.write_job_facts(pid=pid, **facts)
        search = MissingProbeSearch(pid) if needs_probe and self._is_first_task else None
        while True:
            if search and search.is_due() and self._scan_is_over(search):
                search = None
            self.keep_recorder()
            if ended.wait(TICK_SECONDS):
                return

    def _scan_is_over(self, search: MissingProbeSearch) -> bool:
        """Scans once, and returns whether the search is over, by a step or by a warning."""
        with suppress(OSError):
            if self.spool.count_step_bytes():
                return True
            if not (warning := search.scan()):
                return False
            self._report(warning)
        return True

    def abandon(self, error: Exception) -> None:
        """Gives up on finishing the recording after an error, and says so."""
        log_error(error)
        if self._recorder and isinstance(error, FileNotFoundError) and not self._is_quiet:
            with suppress(subprocess.TimeoutExpired):
                if self._recorder.wait(LAST_SAMPLE_SECONDS) > 0:
                    return  # It has said that the spool is gone.
        self._report(f"the recording may lack its end: {error}.")
        if self._recorder and isinstance(error, TimeoutError):
            self._recorder.kill()  # Whoever reads our messages would wait for it.

    def keep_recorder(self) -> None:
        """Starts a recorder if the node has none, as at first or after one was killed."""
        if self._recorder and (self._recorder.poll() is None or self._recorder.returncode >= 0):
            return  # It is running, or done, or it has said why it cannot be.
        self._starts = [start for start in self._starts if time.monotonic() - start < 60]
        try:
            if len(self._starts) < MAX_RESTARTS_PER_MINUTE:
                self._start_recorder()
        except OSError as error:
            self._report(f"cannot start the recorder: {error}. The job goes on.")

    def _start_recorder(self) -> None:
        if (recorder_lock := self.spool.elect_recorder()) is None:
            return
        self._starts.append(time.monotonic())
        try:
            self._recorder = start_python(
                RECORDER_MODULE,
                str(self.spool.folder),
                str(self._home),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if self._is_quiet else None,
                pass_fds=(recorder_lock, self._live_lock),
                start_new_session=True,
            )
            log(f"started recorder {self._recorder.pid} for {self.spool.folder}")
            self.spool.write_job_facts(recorder=self._recorder.pid)
        finally:
            os.close(recorder_lock)

    def finish(self, status: int) -> bool:
        """Ends this wrapper's part. Returns whether it was the last, with all steps copied."""
        if not self._outer:
            self._wait_for_inner_wrappers()
        self._wait_for_dying_ranks()
        if others := self.spool.write_end(status):
            # If only inner wrappers are still active here, the verdict is ours all the same.
            return not self._outer and all("guest" in job for job in others)
        deadline = time.monotonic() + FINISH_SECONDS
        # Twice, as the first recorder may be killed with the job, or have been ending as we joined.
        for _ in range(2):
            self.keep_recorder()
            if not self._recorder_ends_by(deadline):
                self._report(f"{self._home} does not answer, so the recording may lack its end.")
                if self._recorder:
                    self._recorder.kill()
                return False
            if self.spool.is_copied():
                break
        os.close(self._live_lock)
        if not self.spool.is_copied():
            self._explain_uncopied()
            return False
        if not (self._outer or self.spool.count_step_bytes()) and find_leftovers(self.spool):
            self._report("the command has left processes running. Their steps will be recorded.")
        if self._outer and (hint := peers.unshared_home_hint(self.spool, self._home, self._outer)):
            self._report(hint)
        return True

    def _explain_uncopied(self) -> None:
        if active_jobs := self.spool.active_jobs():
            was_announced = SpoolMount(self.spool.folder).is_marked(DETACHED)  # As it started.
            if not was_announced and any("stands_in" in job for job in active_jobs):
                self._report(
                    "the command has ended, but its ranks go on, and so does the recording. "
                    + how_to_diagnose(self._run_id).replace("for", "For", 1)
                )
        elif self._is_quiet:
            self._report(f"cannot write to {self._home}. The steps are in {self.spool.folder}.")

    def _wait_for_dying_ranks(self) -> None:
        deadline = time.monotonic() + RANK_EXIT_SECONDS
        while time.monotonic() < deadline and len(self.spool.active_jobs()) == 1:
            if not self.spool.live_step_files():
                return
            time.sleep(0.02)

    def _wait_for_inner_wrappers(self) -> None:
        """Waits briefly for inner wrappers, as a launcher that aborts a job does not."""
        deadline = time.monotonic() + peers.PEER_TIMEOUT_SECONDS
        while (
            any("guest" in job for job in self.spool.active_jobs()) and time.monotonic() < deadline
        ):
            time.sleep(0.02)

    def _wake_recorder(self) -> None:
        """Signals the recorder, whoever started it, unless its pid has been reused."""
        for pid in (job["recorder"] for job in self.spool.jobs() if "recorder" in job):
            with suppress(OSError):
                line = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes())
                if f"{RECORDER_MODULE}\0{self.spool.folder}\0" in line:
                    os.kill(pid, signal.SIGUSR1)

    def _recorder_ends_by(self, deadline: float) -> bool:
        self._wake_recorder()
        while time.monotonic() < deadline:
            ours_ended = self._recorder is None or self._recorder.poll() is not None
            if ours_ended and (recorder_lock := self.spool.elect_recorder()) is not None:
                os.close(recorder_lock)
                return True
            if self.spool.active_jobs():
                return True  # A late wrapper has joined, and will see the recording to its end.
            time.sleep(0.01)
        return False


def how_to_diagnose(run_id: str) -> str:
    arguments = ["--", run_id] if run_id.startswith("-") else [run_id]
    return f"for the verdict, run: telemetry diagnose {shlex.join(arguments)}"


def report_start_failure(command: Sequence[str], error: OSError) -> int:
    """Says why the command did not start, and gives the status that a shell would."""
    hint = " Put `env` before NAME=VALUE." if "=" in command[0] else ""
    warn(f"cannot run {command[0]!r}: {error.strerror}.{hint}")
    return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE


def record(
    run_id: str,
    command: Sequence[str],
    home: Path,
    outer: RunContext | None = None,
    capture: OutputCapture | None = None,
    watch: Callable[[RunSpool, threading.Event], None] | None = None,
    **facts: Any,
) -> WrapperResult:
    """Runs and records a command. `facts` go in the job's file.

    `watch` runs beside it on a thread that is never waited for, until its event is set.
    Raises OSError only if the command itself cannot be started.
    """
    too_late = threading.Event()

    def join() -> RecordingSession:
        joined = RecordingSession(run_id, command, home, outer)
        if too_late.is_set():
            joined.withdraw()
        return joined

    try:
        recording: RecordingSession = call_with_timeout(
            join, _root(outer), HUNG_SECONDS + LAST_SAMPLE_SECONDS
        )
    except OSError as error:
        too_late.set()
        how = "unrecorded, and without --on-stall" if watch else "unrecorded"
        warn(f"the job runs {how}: {error}. Set TELEMETRY_SPOOL to a local folder.")
        return WrapperResult(Job(command, own_environment()).wait(lambda: None))
    try:
        context = outer or propagation.new_context(run_id, recording.spool, home)
        start = propagation.with_context(with_probe_added(command, recording.spool.folder), context)
        environment, outputs = (
            capture.open(start.environment) if capture else (start.environment, {})
        )
    except Exception as error:
        log_error(error)
        warn(f"the job runs unchanged, and no steps are recorded: {error!r}.")
        environment, outputs, capture = own_environment(), {}, None
        start = JobCommand(command, environment)
    log(f"starting the job with PYTHONPATH={environment.get('PYTHONPATH', '')}")
    try:
        job = Job(start.command, environment, outputs)
    except OSError:
        with suppress(OSError):
            recording.withdraw()
        raise
    # On a thread of its own, so that signals still reach the job if the spool hangs.
    ended, folder = threading.Event(), recording.spool.folder
    needs_probe = not capture and not start.is_contained and SPOOL_VARIABLE in environment
    keep = partial(recording.keep_until, ended, job.pid, needs_probe, **facts)
    keeper = threading.Thread(target=keep, daemon=True)
    with suppress(RuntimeError):  # The user may start no more.
        keeper.start()
        if watch:
            threading.Thread(target=watch, args=(recording.spool, ended), daemon=True).start()
    if capture:
        capture.start(job.pid, folder)
    status = job.wait(capture.supervise if capture else lambda: None)
    ended.set()
    try:
        if capture:
            capture.close()
        deepspeed.clean_env_file(start.environment, BOOT)
        call_with_timeout(keeper.join, folder)
        call_with_timeout(partial(os.listdir, folder), folder)
        seconds = peers.PEER_TIMEOUT_SECONDS + FINISH_SECONDS + HUNG_SECONDS
        is_whole = call_with_timeout(partial(recording.finish, status), folder, seconds)
        return WrapperResult(status, recording.spool if is_whole and not outer else None)
    except Exception as error:
        recording.abandon(error)
        return WrapperResult(status)
