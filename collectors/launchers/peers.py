"""Looks for the run's other nodes in the home folder, which they may or may not share."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.probe.run_context import RunContext
from collectors.storage.recording import COUNTER_FILES, JOB_FILES, RUN_FILE
from collectors.storage.spool import RunSpool, read_facts

PEER_TIMEOUT_SECONDS = 2.0  # For another node's recorder to begin, or to end.
HINT_GIVEN_FILE = "told"


def _comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    """Polls `condition`, and returns whether it came true in time.

    It polls on a thread, as a shared home can hang.
    """
    deadline, is_true = time.monotonic() + seconds, threading.Event()

    def poll() -> None:
        with suppress(OSError):
            while not condition():
                if time.monotonic() > deadline:
                    return
                time.sleep(0.05)
            is_true.set()

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    thread.join(seconds + 1)
    return is_true.is_set()


def _other_nodes(own: Path) -> Iterator[Path]:
    """Yields other nodes' folders that were written while ours was, by the file server's clock."""
    began = (own / RUN_FILE).stat().st_mtime
    for folder in own.parent.iterdir():
        if folder != own and any(f.stat().st_mtime >= began for f in folder.glob(COUNTER_FILES)):
            yield folder


def has_other_nodes(own: Path) -> bool:
    return _comes_true(lambda: any(_other_nodes(own)), 0)


def wait_for_other_nodes(own: Path) -> None:
    """Waits briefly for the other nodes to end, so that the verdict has their last steps."""

    def all_have_ended() -> bool:
        jobs = (path for folder in _other_nodes(own) for path in folder.glob(JOB_FILES))
        return all("ended" in read_facts(path) for path in jobs)

    _comes_true(all_have_ended, PEER_TIMEOUT_SECONDS)


def unshared_home_hint(spool: RunSpool, home: Path, context: RunContext) -> str:
    """Returns how to fetch this node's part, once, if it is not in the first wrapper's home."""
    facts = read_facts(spool.folder / RUN_FILE)
    if not facts or (spool.folder / HINT_GIVEN_FILE).exists():
        return ""
    origin = spool.recording_folder(home).with_name(context.origin)
    if _comes_true(origin.exists, max(facts["started"] + PEER_TIMEOUT_SECONDS - time.time(), 0)):
        return ""
    spool.publish(HINT_GIVEN_FILE, b"")
    arguments = [
        facts["node"],
        *(["--from", str(home)] if "TELEMETRY_HOME" in os.environ or context.home else []),
    ]
    return (
        f"{facts['node']} keeps its part of the run in a home of its own. To fetch it, run: "
        f"telemetry fleet pull {shlex.join(arguments)}"
    )
