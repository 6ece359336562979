"""Finds out which command a process ran, and how it ended."""

from __future__ import annotations

import atexit
import os
import sys
from _thread import get_native_id

from .faults import log_error
from .transparency import drop_own_frame, make_transparent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_status = 0  # That of the main thread's newest call of `sys.exit`.


def command_hash() -> str:
    """Returns a hash of the process's arguments and, as children share those, of its name."""
    import hashlib

    processes = sys.modules.get("multiprocessing.process")
    name = processes.current_process().name if processes else "MainProcess"
    return hashlib.sha256(ascii([getattr(sys, "argv", None), name]).encode()).hexdigest()[:16]


def _status_of(exit_: SystemExit) -> int:
    return exit_.code & 0xFF if isinstance(exit_.code, int) else int(exit_.code is not None)


def _uncaught_error() -> BaseException | None:
    return getattr(sys, "last_value", None)


def watch_exit(spool: Callable[[], str]) -> None:
    """Wraps `sys.exit` to learn the status, which exit handlers lack, and reports a failure.

    It runs as Python starts, so that the job never holds two different `sys.exit`.
    """
    original = sys.exit

    def watched(*arguments: Any, **keywords: Any) -> None:
        global _status
        try:
            original(*arguments, **keywords)
        except BaseException as error:
            if isinstance(error, SystemExit) and get_native_id() == os.getpid():
                _status = _status_of(error)
            drop_own_frame(error)
            raise

    sys.exit = make_transparent(watched, original, sys)
    os.register_at_fork(after_in_child=_forget_status)
    atexit.register(_report_failure, spool)


def _forget_status() -> None:
    global _status
    _status = 0


def _report_failure(spool: Callable[[], str]) -> None:
    uncaught = None if hasattr(sys, "ps1") else _uncaught_error()  # A prompt outlives its errors.
    if (uncaught is not None or _status) and spool():
        try:
            from .failures import write_failure

            write_failure(spool(), uncaught, _status)
        except Exception as error:
            log_error(error)


class ExitWatch:
    """Tells whether the process has failed since this was made, so that its next is a retry."""

    def __init__(self) -> None:
        _forget_status()
        # Not the error itself: its traceback may hold a model that ran out of memory.
        self._old_error = id(_uncaught_error())

    def has_failed(self) -> bool:
        error = sys.exc_info()[1]  # A child of multiprocessing ends inside a `finally`.
        if error is not None:
            return not isinstance(error, SystemExit) or _status_of(error) != 0
        uncaught = _uncaught_error()
        return (uncaught is not None and id(uncaught) != self._old_error) or _status != 0
