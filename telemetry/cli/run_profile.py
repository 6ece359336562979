"""`telemetry run --profile`: which steps to trace, and how the probe is told."""

import os
import re

from collectors.probe.faults import warn
from collectors.probe.location import PROFILE_VARIABLE
from collectors.storage.recording import TRACE_FILES
from collectors.storage.spool import RunSpool

FIRST_AFTER_WARM_UP = 21
EARLIEST = 3  # The profiler starts as a step ends, and its own first step is left out.
FEWEST, MOST = 2, 100


def profiled_steps(text: str) -> range:
    """Parses a number of steps, or the first and last of them. Raises ValueError with the fix."""
    if not (found := re.fullmatch(r"\s*(?:(\d{1,9})\s*[-–:]\s*)?(\d{1,9})\s*", text)):
        raise ValueError(f"{text!r} is not a number of steps such as 5, or a range such as 200-204")
    first = int(found[1]) if found[1] else FIRST_AFTER_WARM_UP
    steps = range(first, int(found[2]) + (1 if found[1] else first))
    if not FEWEST <= len(steps) <= MOST:
        raise ValueError(f"give {FEWEST} to {MOST} steps, as each adds megabytes to a trace")
    if first < EARLIEST:
        raise ValueError(f"the first step that can be traced is {EARLIEST}")
    return steps


def request_profile(steps: range) -> None:
    os.environ[PROFILE_VARIABLE] = f"{steps[0]}-{steps[-1]}"


def warn_if_no_trace(spool: RunSpool, steps: range) -> None:
    """Warns if this node has rank 0, or no rank at all, and no trace came of it."""
    is_expected = any(spool.folder.glob("rank0-*")) or not spool.count_step_bytes()
    if is_expected and not any(spool.folder.glob(TRACE_FILES)):
        warn(
            f"no trace was taken on this node. Unless a reason is given above, the job did not "
            f"finish step {steps[-1]:,} in PyTorch. For earlier steps give a range, such as 3-7."
        )
