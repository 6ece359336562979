"""Runs a command so that it cannot tell that it was wrapped."""

import errno
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from collectors.probe.faults import suppress

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT)
FORWARDED = signal.valid_signals() - {
    signal.SIGKILL,
    signal.SIGCHLD,
    *IGNORED_BY_PYTHON,
    *JOB_CONTROL,
}
GROUP_SECONDS = 0.05  # A scheduler signals a job's processes one after another.
TICK_SECONDS = 0.1


class _GroupSignalDetector:
    """Tells whether a signal went to our whole process group, or to us alone.

    A terminal, `killpg` and a scheduler signal the job as well as us, and a second copy would cut
    short its clean shutdown. So an idle process in our group lets signals pile up unhandled, and
    only one that it lacks is forwarded.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def also_got(self, number: int) -> bool:
        if self._process is None:
            return False
        time.sleep(GROUP_SECONDS)
        status = ""
        with suppress(OSError):
            status = Path(f"/proc/{self._process.pid}/status").read_text()
        found = re.search(r"ShdPnd:\s*(\w+)", status)
        pending = int(found[1], 16) if found else 0
        if pending and not any(pending >> (other - 1) & 1 for other in signal.sigpending()):
            self.close()
            self._start()
        return bool(pending >> (number - 1) & 1)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _start(self) -> None:
        with suppress(OSError):
            quiet = subprocess.DEVNULL
            self._process = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
            )


class Job:
    """A running command, which keeps our descriptors, terminal, process group and signal settings.

    From here on this process has the forwarded signals blocked, and so do its helpers.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        outputs: Mapping[int, int] | None = None,
    ) -> None:
        """Starts it. `outputs` are descriptors to give it in place of our stdout or stderr."""
        actions = [(os.POSIX_SPAWN_DUP2, new, old) for old, new in (outputs or {}).items()]
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, the exit status is lost.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED | {signal.SIGCHLD})

        def spawn(arguments: Sequence[str]) -> int:
            return os.posix_spawnp(
                arguments[0],
                list(arguments),
                environment,
                file_actions=actions,
                setsigmask=mask,
                setsigdef=IGNORED_BY_PYTHON,
            )

        try:
            self.pid = spawn(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line, which a shell would have run.
            self.pid = spawn(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])

    def wait(self, tick: Callable[[], None]) -> int:
        """Forwards signals until the job ends. Returns its status, or minus its fatal signal."""
        detector = _GroupSignalDetector()
        while True:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                detector.close()
                return os.waitstatus_to_exitcode(status)
            tick()
            # Two calls, as a wait that Ctrl-Z holds past its timeout returns a made-up signal.
            signal.sigtimedwait({signal.SIGCHLD}, TICK_SECONDS)
            if received := signal.sigtimedwait(FORWARDED, 0):
                with suppress(OSError):
                    shared = detector.also_got(received.si_signo)
                    if not shared or os.getpgid(self.pid) != os.getpgrp():
                        os.kill(self.pid, received.si_signo)


def exit_like(status: int) -> int:
    """Returns the job's status, or dies by its signal, so that our parent sees the same end."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
        return 128 - status
    return status
