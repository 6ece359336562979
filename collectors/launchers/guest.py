"""Joins a node to a run that was wrapped elsewhere. It prints no verdict: the first wrapper does.

A launcher's task comes here in one of two ways. The shell line of `relay` has it wrapped. A Python
that is already running calls for an attendant, which stays beside it until it ends.
"""

import os
import signal
import sys
from pathlib import Path

from collectors.launchers.relay import home_for
from collectors.probe.arrival import LEAVING_FILE, LEFT_FILE
from collectors.probe.faults import suppress
from collectors.probe.ticket import Ticket
from collectors.wrapper.job import FORWARDED, end_like, is_running
from collectors.wrapper.session import Recording, record, refusal

LOOK_SECONDS = 0.1


def _wrap(ticket: Ticket, command: list[str]) -> int:
    try:
        return end_like(record(ticket.run_id, command, home_for(ticket), ticket).status)
    except OSError as error:
        return refusal(command, error)


def _attend(ticket: Ticket, pid: int) -> int:
    if os.fork():
        return 0  # So the job has no child that it did not start.
    signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
    command = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    news: list[str] = []
    recording = Recording(ticket.run_id, command, home_for(ticket), ticket, news.append)
    spool = recording.spool
    spool.note_job(pid=pid)
    os.write(1, os.fsencode(f"{os.getpid()} {spool.folder}"))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    leaving = spool.folder / LEAVING_FILE.format(os.getpid())
    while is_running(pid) and not leaving.exists():
        recording.keep_recorder()
        signal.sigtimedwait(FORWARDED, LOOK_SECONDS)
    # Only a parent learns the status. The launcher's own, at the first wrapper, stands for it.
    recording.finish(0)
    spool.publish(
        LEFT_FILE.format(os.getpid()), " ".join(dict.fromkeys(news)).encode(errors="replace")
    )
    return 0


def main(action: str, *words: str) -> int:
    """`check` succeeds only if the rest would start, so that a task is never lost to us."""
    ticket = Ticket.received()
    if ticket is None or action == "check":
        return int(ticket is None)
    sys.path += [folder for folder in ticket.libraries.split(os.pathsep) if folder not in sys.path]
    if action == "wrap":
        return _wrap(ticket, list(words))
    with suppress(OSError):
        return _attend(ticket, int(words[0]))
    return 1
