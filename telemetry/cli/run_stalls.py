"""`telemetry run --on-stall`: checks its settings, before the job starts."""

import argparse
import os
import threading
from collections.abc import Callable
from pathlib import Path

from collectors.storage.spool import RunSpool

SECONDS_VARIABLE = "TELEMETRY_STALL_SECONDS"
DEFAULT_SECONDS = 420  # As the alert has it. PyTorch aborts a hung job at 600.
FEWEST_SECONDS, MOST_SECONDS = 4, 7 * 86400  # A rank reports a pause after 2 s.


def stall_watcher(
    options: argparse.Namespace, run_id: str, home: Path
) -> Callable[[RunSpool, threading.Event], None]:
    if not options.on_stall.strip():
        options.usage_error("--on-stall needs a shell command")
    text = os.environ.get(SECONDS_VARIABLE) or str(DEFAULT_SECONDS)
    if not (text.isdecimal() and len(text) < 10 and FEWEST_SECONDS <= int(text) <= MOST_SECONDS):
        options.usage_error(
            f"{SECONDS_VARIABLE} must be a whole number from {FEWEST_SECONDS} to "
            f"{MOST_SECONDS:,}, and not {text!r}"
        )
    # Only now, as it loads psutil and the sources, which would delay every job's start.
    from collectors.wrapper.stall_hook import StallHook

    return StallHook(options.on_stall, int(text), run_id, home).watch
