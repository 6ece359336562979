"""Waits beside what a finished command has left running, and starts a recorder if it takes a step.

`python train.py &` returns long before the first step. The recorder itself cannot wait for that,
as a leftover may as well be a server that never trains, and the run would then never end.
"""

import subprocess
import sys
import time
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.process import is_running, start_python
from collectors.recorder import RECORDER_MODULE
from collectors.recorder.orphans import find_leftovers
from collectors.storage.spool import RunSpool
from collectors.storage.tmp_cleaners import CleaningGuard

POLL_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 3600  # For a first step. Later ones are saved when the spool is removed.


def wait_for_steps(spool: RunSpool, copied_bytes: int) -> bool:
    """Returns True once the spool has new steps, and False once none can come."""
    guard, deadline = CleaningGuard(spool.folder), time.monotonic() + LONGEST_WAIT_SECONDS
    leftovers: list[int] = []
    while time.monotonic() < deadline and spool.folder.exists():
        guard.renew()
        if not any(map(is_running, leftovers)):
            leftovers = find_leftovers(spool)
        if spool.count_step_bytes() != copied_bytes:
            return True
        if not leftovers:
            break
        time.sleep(POLL_SECONDS)
    return False


def main(folder: str, home: str, copied_bytes: str) -> None:
    spool = RunSpool(Path(folder))
    with suppress(OSError):
        # A recorder that is there already will start another of us as it ends.
        if (
            wait_for_steps(spool, int(copied_bytes))
            and (recorder_lock := _elect(spool)) is not None
        ):
            held = (recorder_lock, spool.keep_live())
            start_python(RECORDER_MODULE, folder, home, stdout=subprocess.DEVNULL, pass_fds=held)


def _elect(spool: RunSpool) -> int | None:
    """Takes the recorder's lock. It retries, as the recorder that started us may still hold it."""
    for _ in range(20):
        if (recorder_lock := spool.elect_recorder()) is not None:
            return recorder_lock
        time.sleep(POLL_SECONDS)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
