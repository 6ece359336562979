"""Joins a node to a run that was wrapped elsewhere. It prints no verdict: the first wrapper does.

A launcher's task comes here in one of two ways. The shell script of `propagation` has it wrapped. A
Python that is already running starts a sidecar, which keeps a recorder going until it ends.
"""

import os
import signal
import sys

from collectors.probe.faults import suppress
from collectors.probe.location import IN_CONTAINER
from collectors.probe.run_context import RunContext
from collectors.probe.spool_lookup import LEAVING_FILE, LEFT_FILE
from collectors.process import is_running, read_proc_list
from collectors.wrapper.job import FORWARDED, exit_like
from collectors.wrapper.propagation import home_for
from collectors.wrapper.session import RecordingSession, record, report_start_failure

POLL_SECONDS = 0.1


def _wrap(context: RunContext, command: list[str]) -> int:
    try:
        return exit_like(record(context.run_id, command, home_for(context), context).status)
    except OSError as error:
        return report_start_failure(command, error)


def _run_sidecar(context: RunContext, pid: int) -> int:
    """Records for a running process until it exits. Prints the sidecar's pid and the spool."""
    if os.fork():
        return 0  # So the job has no child that it did not start.
    signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
    command = read_proc_list(pid, "cmdline")
    messages: list[str] = []
    recording = RecordingSession(
        context.run_id, command, home_for(context), context, messages.append
    )
    spool = recording.spool
    spool.write_job_facts(pid=pid)
    os.write(1, os.fsencode(f"{os.getpid()} {spool.folder}"))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    leaving = spool.folder / LEAVING_FILE.format(os.getpid())
    while is_running(pid) and not leaving.exists():
        recording.keep_recorder()
        signal.sigtimedwait(FORWARDED, POLL_SECONDS)
    # Only a parent learns the status. The launcher's own, at the first wrapper, is used instead.
    recording.finish(0)
    spool.publish(
        LEFT_FILE.format(os.getpid()), " ".join(dict.fromkeys(messages)).encode(errors="replace")
    )
    return 0


def main(action: str, *arguments: str) -> int:
    """Runs `check`, `wrap COMMAND...` or `attend PID`, and returns the exit status.

    `check` succeeds only if `wrap` could start, so that a broken install never costs a task.
    """
    context = RunContext.from_environment()
    if context is None or action == "check":
        return int(context is None)
    sys.path += [folder for folder in context.libraries.split(os.pathsep) if folder not in sys.path]
    if action == "wrap":
        return _wrap(context, list(arguments))
    if context.location == IN_CONTAINER:  # py-spy is mounted among the libraries.
        os.environ["PATH"] = os.pathsep.join([context.libraries, *os.get_exec_path()])
    with suppress(OSError):
        return _run_sidecar(context, int(arguments[0]))
    return 1
