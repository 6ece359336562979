"""Leaves a file that says how a process failed, even if it never took a step."""

from __future__ import annotations

import json
import os
import re
import signal
import time
from typing import Any

from .identity import identify
from .records import FAILURE_SUFFIX, FORMAT
from .timeouts import call_with_timeout

WRITE_SECONDS = 2.0  # The longest that a hung disk may delay the exit.
# What a rank raises when another has died.
PEER_ERROR = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|Broken pipe")


def _describe_children(error: Any) -> list[dict[str, Any]]:
    """Lists the ranks that failed first, if this is a launcher's error. Only it sees a signal."""
    kind = type(error).__name__
    if kind == "ChildFailedError":  # torchrun's.
        first = min(each.timestamp for each in error.failures.values())
        return [
            {"rank": rank, "pid": each.pid, "status": each.exitcode}
            for rank, each in error.failures.items()
            if each.timestamp == first
        ]
    if kind in ("ProcessExitedException", "ProcessRaisedException"):  # `multiprocessing.spawn`'s.
        pid = getattr(error, "error_pid", None) or error.pid
        return [{"index": error.error_index, "pid": pid, "status": getattr(error, "exit_code", 1)}]
    return []


def _infer_status(error: BaseException) -> int:
    """Returns 1, or minus the signal that the error stands for, as torchrun's `sigval` does."""
    number = signal.SIGINT if isinstance(error, KeyboardInterrupt) else getattr(error, "sigval", 0)
    return -number if number and isinstance(number, int) else 1


def write_failure(spool: str, error: BaseException | None, status: int) -> None:
    """Writes the error's class and never its message, which may hold a secret."""
    identity = identify()
    facts: dict[str, Any] = {
        "format": FORMAT,
        "time": time.time(),
        "pid": os.getpid(),
        "status": status,
    }
    facts["rank"] = identity["rank"] if identity["has_rank"] else None
    if error is not None:
        facts["status"] = _infer_status(error)
        facts["error"] = type(error).__name__
        facts["blames_peer"] = bool(PEER_ERROR.search(str(error)))
        facts["children"] = _describe_children(error)
    path = os.path.join(spool, f"rank-{os.urandom(6).hex()}{FAILURE_SUFFIX}")

    def write() -> None:
        # First, as an exit ends a wait for this, but not one for the lock of a hung folder.
        os.statvfs(spool)
        with open(path, "xb") as file:
            os.fchmod(file.fileno(), 0o644)  # A container may have a user of its own.
            file.write(json.dumps(facts).encode() + b"\n")

    call_with_timeout(write, spool, WRITE_SECONDS)
