"""Runs a job with the probe in it and a recorder beside it. Whatever fails here, the job runs."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from collectors.job import Job, own_environment
from collectors.preparation import prepared
from collectors.probe.faults import warn
from collectors.spool import RunSpool, spool_root

FINISH_SECONDS = 5.0  # The longest that a hung disk may delay our exit.
MOST_RESTARTS_A_MINUTE = 60
LONGEST_COMMAND = 1 << 15  # In characters. A shell pattern can expand to megabytes.


@dataclass(frozen=True)
class Outcome:
    status: int
    recorded: bool  # True for the one wrapper on this node that saw the recording to its end.


def start_python(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Runs one of our modules on our own import path, whatever the job's folder holds."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options)


class _Recording:
    """This wrapper's part in a recording. It starts a recorder whenever the node has none."""

    def __init__(self, run_id: str, command: Sequence[str], home: Path) -> None:
        self.spool, self._presence = RunSpool.join(spool_root(), run_id)
        lengths = accumulate(len(word) + 1 for word in command)
        words = command[: sum(length <= LONGEST_COMMAND for length in lengths)]
        self.spool.note_job(wrapper=os.getpid(), command=words, home=str(home))
        self._home = home
        self._recorder: subprocess.Popen[bytes] | None = None
        self._starts: list[float] = []

    def keep_recorder(self) -> None:
        if self._recorder and (self._recorder.poll() is None or self._recorder.returncode >= 0):
            return  # It is at work, or done, or it has said why it cannot be.
        self._starts = [start for start in self._starts if time.monotonic() - start < 60]
        try:
            if len(self._starts) < MOST_RESTARTS_A_MINUTE:
                self._start_recorder()
        except OSError as error:
            warn(f"cannot start the recorder: {error}. The job goes on.")

    def _start_recorder(self) -> None:
        if (office := self.spool.elect_recorder()) is None:
            return
        self._starts.append(time.monotonic())
        try:
            self._recorder = start_python(
                "collectors.recorder",
                str(self.spool.folder),
                str(self._home),
                stdout=subprocess.DEVNULL,
                pass_fds=(office, self._presence),
                start_new_session=True,
            )
        finally:
            os.close(office)

    def finish(self, status: int) -> bool:
        if not self.spool.note_end(status):
            return False  # Other wrappers are still at work here.
        deadline = time.monotonic() + FINISH_SECONDS
        # Twice, as the first recorder may be killed with the job, or have been ending as we joined.
        for _ in range(2):
            self.keep_recorder()
            if not self._recorder_ends_by(deadline):
                warn(f"{self._home} does not answer, so the recording may lack its end.")
                if self._recorder:
                    self._recorder.kill()
                return False
            if self.spool.is_copied():
                break
        os.close(self._presence)
        return self.spool.is_copied()

    def _recorder_ends_by(self, deadline: float) -> bool:
        if self._recorder:
            self._recorder.send_signal(signal.SIGUSR1)
        while time.monotonic() < deadline:
            ours_ended = self._recorder is None or self._recorder.poll() is not None
            if ours_ended and (office := self.spool.elect_recorder()) is not None:
                os.close(office)
                return True
            if self.spool.has_work():
                return True  # A late wrapper has joined, and will see the recording to its end.
            time.sleep(0.01)
        return False


def record(run_id: str, command: Sequence[str], home: Path) -> Outcome:
    """Raises OSError only if the command itself cannot be started."""
    try:
        recording = _Recording(run_id, command, home)
    except OSError as error:
        warn(f"the job runs unrecorded: {error}. Set TELEMETRY_SPOOL to a local folder.")
        return Outcome(Job(command, own_environment()).wait(lambda: None), recorded=False)
    start = prepared(command, recording.spool.folder)
    try:
        job = Job(start.command, start.environment)
    except OSError:
        with suppress(OSError):
            recording.spool.withdraw_job()
        raise
    with suppress(OSError):
        recording.spool.note_job(pid=job.pid)
    status = job.wait(recording.keep_recorder)
    try:
        return Outcome(status, recording.finish(status))
    except Exception as error:
        warn(f"the recording may lack its end: {error}.")
        return Outcome(status, recorded=False)
