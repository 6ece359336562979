"""Runs a job with the probe in it and a recorder beside it. Whatever fails here, the job runs."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from collectors.launchers import deepspeed, naming, peers, relay
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import log, log_error, suppress, warn
from collectors.probe.patience import HUNG_SECONDS, patiently
from collectors.probe.ticket import Ticket
from collectors.storage.spool import LAST_SAMPLE_SECONDS, RunSpool, spool_root
from collectors.wrapper.command import Start, prepared
from collectors.wrapper.job import TICK_SECONDS, Job, own_environment
from collectors.wrapper.orphans import find_leftovers
from collectors.wrapper.probe_check import UnprobedSearch

if TYPE_CHECKING:
    from collectors.wrapper.output_capture import Tap

RECORDER = "collectors.recorder.daemon"
FINISH_SECONDS = 5.0  # The longest that a hung disk may delay our exit.
RANK_EXIT_SECONDS = 0.5  # A launcher that kills its ranks may not wait for them.
MOST_RESTARTS_A_MINUTE = 60
LONGEST_COMMAND = 1 << 15  # In characters. A shell pattern can expand to megabytes.
CANNOT_EXECUTE, NOT_FOUND = 126, 127  # As a shell has them.


@dataclass(frozen=True)
class Outcome:
    status: int
    # Only for the one wrapper on this node that saw the recording to its end, and is no guest.
    spool: RunSpool | None = None


def start_python(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Runs one of our modules on our own import path, whatever the job's folder holds."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options)


def _root(outer: Ticket | None) -> Path:
    return relay.folder_for("TELEMETRY_SPOOL", outer and outer.spool_root) or spool_root()


class Recording:
    """This wrapper's part in a recording. It starts a recorder whenever the node has none.

    With a ticket from an `outer` wrapper, it is a guest in that one's run.
    """

    def __init__(
        self,
        run_id: str,
        command: Sequence[str],
        home: Path,
        outer: Ticket | None = None,
        say: Callable[[str], None] = warn,
    ) -> None:
        self.spool, self._presence = RunSpool.join(_root(outer), run_id, outer and outer.origin)
        lengths = accumulate(len(word) + 1 for word in command)
        words = command[: sum(length <= LONGEST_COMMAND for length in lengths)]
        facts: dict[str, Any] = {"guest": True} if outer else {}
        if tasks := naming.tasks_of(os.environ):
            facts |= {"task": tasks.own, "tasks": tasks.count}
        self.spool.note_job(wrapper=os.getpid(), home=str(home), **facts)
        self.spool.note_command(words)
        # A launcher takes a task for alive while its stderr is open, and a recorder may outlive it.
        self._is_quiet = bool(outer or tasks)
        self._is_first_task = not tasks or tasks.own == 0
        self._run_id = run_id
        self._home, self._outer, self._say = home, outer, say
        self._recorder: subprocess.Popen[bytes] | None = None
        self._starts: list[float] = []

    def withdraw(self) -> None:
        os.close(self._presence)
        self.spool.withdraw_job()

    def keep_until(self, ended: threading.Event, pid: int, needs_probe: bool, **facts: Any) -> None:
        """Keeps a recorder going, and until the first step looks for a Python without the probe."""
        with suppress(OSError):
            self.spool.note_job(pid=pid, **facts)
        search = UnprobedSearch(pid) if needs_probe and self._is_first_task else None
        while True:
            if search and search.is_due() and self._has_concluded(search):
                search = None
            self.keep_recorder()
            if ended.wait(TICK_SECONDS):
                return

    def _has_concluded(self, search: UnprobedSearch) -> bool:
        with suppress(OSError):
            if self.spool.count_step_bytes():
                return True
            if not (warning := search.look()):
                return False
            self._say(warning)
        return True

    def abandon(self, error: Exception) -> None:
        log_error(error)
        if self._recorder and isinstance(error, FileNotFoundError) and not self._is_quiet:
            with suppress(subprocess.TimeoutExpired):
                if self._recorder.wait(LAST_SAMPLE_SECONDS) > 0:
                    return  # It has said that the spool is gone.
        self._say(f"the recording may lack its end: {error}.")
        if self._recorder and isinstance(error, TimeoutError):
            self._recorder.kill()  # Whoever reads our messages would wait for it.

    def keep_recorder(self) -> None:
        if self._recorder and (self._recorder.poll() is None or self._recorder.returncode >= 0):
            return  # It is at work, or done, or it has said why it cannot be.
        self._starts = [start for start in self._starts if time.monotonic() - start < 60]
        try:
            if len(self._starts) < MOST_RESTARTS_A_MINUTE:
                self._start_recorder()
        except OSError as error:
            self._say(f"cannot start the recorder: {error}. The job goes on.")

    def _start_recorder(self) -> None:
        if (office := self.spool.elect_recorder()) is None:
            return
        self._starts.append(time.monotonic())
        try:
            self._recorder = start_python(
                RECORDER,
                str(self.spool.folder),
                str(self._home),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if self._is_quiet else None,
                pass_fds=(office, self._presence),
                start_new_session=True,
            )
            log(f"started recorder {self._recorder.pid} for {self.spool.folder}")
            self.spool.note_job(recorder=self._recorder.pid)
        finally:
            os.close(office)

    def finish(self, status: int) -> bool:
        """Whether this was the node's last wrapper, and all is in the recording."""
        if not self._outer:
            self._wait_for_guests()
        self._wait_for_dying_ranks()
        if others := self.spool.note_end(status):
            # If only guests are still at work here, the verdict is ours all the same.
            return not self._outer and all("guest" in job for job in others)
        deadline = time.monotonic() + FINISH_SECONDS
        # Twice, as the first recorder may be killed with the job, or have been ending as we joined.
        for _ in range(2):
            self.keep_recorder()
            if not self._recorder_ends_by(deadline):
                self._say(f"{self._home} does not answer, so the recording may lack its end.")
                if self._recorder:
                    self._recorder.kill()
                return False
            if self.spool.is_copied():
                break
        os.close(self._presence)
        if not self.spool.is_copied():
            self._explain_uncopied()
            return False
        if not (self._outer or self.spool.count_step_bytes()) and find_leftovers(self.spool):
            self._say("the command has left processes running. Their steps will be recorded.")
        if self._outer and (news := peers.whereabouts(self.spool, self._home, self._outer)):
            self._say(news)
        return True

    def _explain_uncopied(self) -> None:
        if at_work := self.spool.at_work():
            if any("stands_in" in job for job in at_work):
                self._say(
                    "the command has ended, but its ranks go on, and so does the recording. "
                    + how_to_diagnose(self._run_id).replace("for", "For", 1)
                )
        elif self._is_quiet:
            self._say(f"cannot write to {self._home}. The steps are in {self.spool.folder}.")

    def _wait_for_dying_ranks(self) -> None:
        deadline = time.monotonic() + RANK_EXIT_SECONDS
        while time.monotonic() < deadline and len(self.spool.at_work()) == 1:
            if not self.spool.live_step_files():
                return
            time.sleep(0.02)

    def _wait_for_guests(self) -> None:
        """A launcher that aborts a job does not wait for them."""
        deadline = time.monotonic() + peers.PATIENCE_SECONDS
        while any("guest" in job for job in self.spool.at_work()) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _wake_recorder(self) -> None:
        """Whoever started it. Its command line is checked, as the id may be another's by now."""
        for pid in (job["recorder"] for job in self.spool.jobs() if "recorder" in job):
            with suppress(OSError):
                line = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes())
                if f"{RECORDER}\0{self.spool.folder}\0" in line:
                    os.kill(pid, signal.SIGUSR1)

    def _recorder_ends_by(self, deadline: float) -> bool:
        self._wake_recorder()
        while time.monotonic() < deadline:
            ours_ended = self._recorder is None or self._recorder.poll() is not None
            if ours_ended and (office := self.spool.elect_recorder()) is not None:
                os.close(office)
                return True
            if self.spool.at_work():
                return True  # A late wrapper has joined, and will see the recording to its end.
            time.sleep(0.01)
        return False


def how_to_diagnose(run_id: str) -> str:
    words = ["--", run_id] if run_id.startswith("-") else [run_id]
    return f"for the verdict, run: telemetry diagnose {shlex.join(words)}"


def refusal(command: Sequence[str], error: OSError) -> int:
    """Says why the command did not start, and gives the status that a shell would."""
    hint = " Put `env` before NAME=VALUE." if "=" in command[0] else ""
    warn(f"cannot run {command[0]!r}: {error.strerror}.{hint}")
    return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE


def record(
    run_id: str,
    command: Sequence[str],
    home: Path,
    outer: Ticket | None = None,
    tap: "Tap | None" = None,
    **facts: Any,
) -> Outcome:
    """Raises OSError only if the command itself cannot be started. `facts` go in the job's file."""
    too_late = threading.Event()

    def join() -> Recording:
        joined = Recording(run_id, command, home, outer)
        if too_late.is_set():
            joined.withdraw()
        return joined

    try:
        recording: Recording = patiently(join, _root(outer), HUNG_SECONDS + LAST_SAMPLE_SECONDS)
    except OSError as error:
        too_late.set()
        warn(f"the job runs unrecorded: {error}. Set TELEMETRY_SPOOL to a local folder.")
        return Outcome(Job(command, own_environment()).wait(lambda: None))
    try:
        ticket = outer or relay.issue(run_id, recording.spool, home)
        start = relay.relayed(prepared(command, recording.spool.folder), ticket)
        environment, outputs = tap.open(start.environment) if tap else (start.environment, {})
    except Exception as error:
        log_error(error)
        warn(f"the job runs unchanged, and no steps are recorded: {error!r}.")
        environment, outputs, tap = own_environment(), {}, None
        start = Start(command, environment)
    log(f"starting the job with PYTHONPATH={environment.get('PYTHONPATH', '')}")
    try:
        job = Job(start.command, environment, outputs)
    except OSError:
        with suppress(OSError):
            recording.withdraw()
        raise
    # On a thread of its own, so that signals still reach the job if the spool hangs.
    ended, folder = threading.Event(), recording.spool.folder
    needs_probe = not tap and not start.is_contained and SPOOL_VARIABLE in environment
    keep = partial(recording.keep_until, ended, job.pid, needs_probe, **facts)
    keeper = threading.Thread(target=keep, daemon=True)
    with suppress(RuntimeError):  # The user may start no more.
        keeper.start()
    if tap:
        tap.start(job.pid, folder)
    status = job.wait(tap.keep if tap else lambda: None)
    ended.set()
    try:
        if tap:
            tap.close()
        deepspeed.take_back(start.environment)
        patiently(keeper.join, folder)
        patiently(partial(os.listdir, folder), folder)
        seconds = peers.PATIENCE_SECONDS + FINISH_SECONDS + HUNG_SECONDS
        is_whole = patiently(partial(recording.finish, status), folder, seconds)
        return Outcome(status, recording.spool if is_whole and not outer else None)
    except Exception as error:
        recording.abandon(error)
        return Outcome(status)
