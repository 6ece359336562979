"""What a node can see of the run's other nodes, in a home that they may or may not share."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.probe.ticket import Ticket
from collectors.storage.recording import COUNTER_FILES, JOB_FILES, RUN_FILE
from collectors.storage.spool import RunSpool, read_facts

PATIENCE_SECONDS = 2.0  # For another node's recorder to begin, or to end.
TOLD_FILE = "told"


def _answer(question: Callable[[], bool], seconds: float) -> bool:
    """Whether it comes true in time. It is asked on a thread, as a shared home can hang."""
    deadline, is_true = time.monotonic() + seconds, threading.Event()

    def ask() -> None:
        with suppress(OSError):
            while not question():
                if time.monotonic() > deadline:
                    return
                time.sleep(0.05)
            is_true.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(seconds + 1)
    return is_true.is_set()


def _others(own: Path) -> Iterator[Path]:
    """The folders that were written while ours was, by the file server's clock."""
    began = (own / RUN_FILE).stat().st_mtime
    for folder in own.parent.iterdir():
        if folder != own and any(f.stat().st_mtime >= began for f in folder.glob(COUNTER_FILES)):
            yield folder


def has_company(own: Path) -> bool:
    return _answer(lambda: any(_others(own)), 0)


def wait_for_company(own: Path) -> None:
    """So that a verdict takes in the last steps of every node."""

    def all_have_ended() -> bool:
        jobs = (path for folder in _others(own) for path in folder.glob(JOB_FILES))
        return all("ended" in read_facts(path) for path in jobs)

    _answer(all_have_ended, PATIENCE_SECONDS)


def whereabouts(spool: RunSpool, home: Path, ticket: Ticket) -> str:
    """What to tell the user, once, if this node's part is not beside the first wrapper's."""
    facts = read_facts(spool.folder / RUN_FILE)
    if not facts or (spool.folder / TOLD_FILE).exists():
        return ""
    origin = spool.recording_folder(home).with_name(ticket.origin)
    if _answer(origin.exists, max(facts["started"] + PATIENCE_SECONDS - time.time(), 0)):
        return ""
    spool.publish(TOLD_FILE, b"")
    words = [
        facts["node"],
        *(["--from", str(home)] if "TELEMETRY_HOME" in os.environ or ticket.home else []),
    ]
    return (
        f"{facts['node']} keeps its part of the run in a home of its own. To fetch it, run: "
        f"telemetry fleet pull {shlex.join(words)}"
    )
