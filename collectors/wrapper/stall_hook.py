"""Runs the command of `run --on-stall`, once for each stall. The job never waits for any of it."""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from collectors.probe.faults import log_error, suppress, warn
from collectors.probe.timeouts import call_with_timeout
from collectors.process import own_environment
from collectors.recorder.culprit import find_culprit
from collectors.recorder.stall_reports import RankState
from collectors.storage.recording import file_name
from collectors.storage.spool import RunSpool
from collectors.wrapper.job import IGNORED_BY_PYTHON
from collectors.wrapper.stall_watch import StallWatch

POLLS_PER_STALL = 40
SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.5, 10.0


@dataclass(frozen=True)
class StallHook:
    command: str
    seconds: float
    run_id: str
    home: Path

    def watch(self, spool: RunSpool, ended: threading.Event) -> None:
        """Watches the job until `ended` is set. It is meant for a daemon thread."""
        try:
            self._watch(spool, ended)
        except Exception as error:
            log_error(error)
            warn(f"--on-stall no longer watches the job: {error}. The job goes on.")

    def _watch(self, spool: RunSpool, ended: threading.Event) -> None:
        poll = min(max(self.seconds / POLLS_PER_STALL, SHORTEST_POLL_SECONDS), LONGEST_POLL_SECONDS)
        watch, began = StallWatch(spool, self.home, self.seconds, poll), time.monotonic()
        handled, running = set[str](), dict[int, Path]()
        while not ended.wait(poll):
            running = {pid: log for pid, log in running.items() if not _has_ended(pid, log)}
            stalled: Sequence[RankState] = ()
            with suppress(FileNotFoundError):  # A file has been replaced, or the spool removed.
                stalled = watch.poll()
            if not watch.has_seen_steps and time.monotonic() - began > self.seconds:
                warn(
                    "--on-stall has seen no step so far, and watches only from the first. It needs "
                    f"the probe in the job, and ranks on other nodes must share {self.home}."
                )
            # A stall goes by its ranks' last steps, so ranks that come into view or leave it, as
            # when the job is being stopped, do not make a new one.
            names = [_stall_name(state) for state in sorted(stalled)]
            if names and handled.isdisjoint(names) and not ended.is_set():
                running |= self._fire(spool, names[0], stalled, watch.quiet_seconds)
                handled.clear()
            handled.update(names)

    def _fire(
        self, spool: RunSpool, name: str, ranks: Sequence[RankState], seconds: float
    ) -> dict[int, Path]:
        """Starts the command, unless another wrapper has. Returns its log by its process id."""
        try:
            log, descriptor = self._claim(spool, f"{name}.log")
        except FileExistsError:
            return {}
        culprit, step = _culprit(ranks), max(state.step for state in ranks)
        facts = {"RANK": "", "NODE": "", "PID": "", "PHASE": "", "STEP": step}
        who = "Every rank waits for the others or for its GPU."
        if culprit:
            facts |= {"RANK": culprit.rank, "NODE": culprit.node, "PID": culprit.pid}
            facts |= {"PHASE": culprit.phase or ""}
            who = f"Look at rank {culprit.rank} on {culprit.node}."
        variables = {f"TELEMETRY_STALL_{key}": str(value) for key, value in facts.items()}
        try:
            pid = _spawn(self.command, {"TELEMETRY_RUN_ID": self.run_id, **variables}, descriptor)
        except OSError as error:
            warn(f"the job has stalled, and --on-stall cannot start: {error}.")
            return {}
        finally:
            os.close(descriptor)
        warn(
            f"no progress for {seconds:,.0f} s, since step {step:,}. {who} The command of "
            f"--on-stall has started, and writes to {log}."
        )
        return {pid: log}

    def _claim(self, spool: RunSpool, name: str) -> tuple[Path, int]:
        """Creates a stall's log, which only one wrapper can: in the home, or else the spool."""

        def create(in_home: bool) -> tuple[Path, int]:
            path = (spool.recording_folder(self.home).parent if in_home else spool.folder) / name
            return path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

        try:
            claimed: tuple[Path, int] = call_with_timeout(partial(create, True), self.home)
        except FileExistsError:
            raise
        except OSError:
            claimed = create(False)
        return claimed


def _stall_name(state: RankState) -> str:
    return file_name(f"stall-{state.step}-{state.steps_file.partition('.')[0]}")


def _culprit(ranks: Sequence[RankState]) -> RankState | None:
    """Returns a rank that does not respond, or else the one that the others seem to wait for."""
    if silent := [state for state in ranks if state.phase is None]:
        return min(silent)
    return find_culprit({s: (s.phase or "", -(s.paused_since or 0.0)) for s in sorted(ranks)})


def _spawn(command: str, variables: dict[str, str], log: int) -> int:
    """Starts a shell in a session of its own, with none of the job's descriptors or signals."""
    inherited = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            inherited += [descriptor] * (descriptor > 2 and os.get_inheritable(descriptor))
    actions = [
        (os.POSIX_SPAWN_DUP2, log, 1),
        (os.POSIX_SPAWN_DUP2, log, 2),
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        *((os.POSIX_SPAWN_CLOSE, descriptor) for descriptor in inherited),
    ]
    return os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command],
        own_environment() | variables,
        file_actions=actions,
        setsid=True,
        setsigmask=(),
        setsigdef=IGNORED_BY_PYTHON,
    )


def _has_ended(pid: int, log: Path) -> bool:
    ended, status = os.waitpid(pid, os.WNOHANG)
    if ended and status:
        code = os.waitstatus_to_exitcode(status)
        warn(f"the command of --on-stall ended with status {code}. See {log}.")
    return bool(ended)
