"""Runs a job with the probe in it and a recorder beside it. Whatever fails here, the job runs."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectors import probe
from collectors.job import Job
from collectors.probe.faults import warn
from collectors.spool import RunSpool, spool_root

FINISH_SECONDS = 5.0  # The longest that a hung disk may delay our exit.
MOST_RESTARTS_A_MINUTE = 60


@dataclass(frozen=True)
class Outcome:
    status: int
    recorded: bool  # True for the one wrapper on this node that saw the recording to its end.


def start_python(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Runs one of our modules on our own import path, whatever the job's folder holds."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options)


def probed_environment(spool: Path) -> dict[str, str]:
    paths = [str(Path(probe.__file__).with_name("boot")), os.environ.get("PYTHONPATH")]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        probe.SPOOL_VARIABLE: str(spool),
    }


class _Recording:
    """This wrapper's part in a recording. It starts a recorder whenever the node has none."""

    def __init__(self, run_id: str, command: Sequence[str], home: Path) -> None:
        self.spool, self._presence = RunSpool.join(spool_root(), run_id)
        self.spool.note_job(wrapper=os.getpid(), command=command, home=str(home))
        self._home = home
        self._recorder: subprocess.Popen[bytes] | None = None
        self._starts: list[float] = []

    def keep_recorder(self) -> None:
        if self._recorder and (self._recorder.poll() is None or self._recorder.returncode > 0):
            return  # It is at work, or it has said why it cannot be.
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
        self.spool.note_job(ended=time.time(), status=status)
        ends = {job["wrapper"]: job.get("ended") for job in self.spool.jobs()}
        if None in ends.values():
            return False  # Other wrappers are still at work here.
        self.keep_recorder()
        if self._recorder:
            self._recorder.send_signal(signal.SIGUSR1)
        deadline = time.monotonic() + FINISH_SECONDS
        while (office := self.spool.elect_recorder()) is None:
            if time.monotonic() > deadline:
                warn(f"{self._home} does not answer, so the recording may lack its end.")
                if self._recorder:
                    self._recorder.kill()
                return False
            time.sleep(0.01)
        os.close(office)
        os.close(self._presence)
        return self.spool.is_copied() and ends[os.getpid()] == max(filter(None, ends.values()))


def record(run_id: str, command: Sequence[str], home: Path) -> Outcome:
    """Raises OSError only if the command itself cannot be started."""
    try:
        recording = _Recording(run_id, command, home)
    except OSError as error:
        warn(f"the job runs unrecorded: {error}. Set TELEMETRY_SPOOL to a local folder.")
        return Outcome(Job(command, os.environ).wait(lambda: None), recorded=False)
    try:
        job = Job(command, probed_environment(recording.spool.folder))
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
