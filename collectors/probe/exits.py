"""Which job a process ran and how it ended, so that a retry is told from the next experiment."""

from __future__ import annotations

import functools
import hashlib
import sys
from typing import Any, NoReturn


def command_digest() -> str:
    """A parent's children share its arguments, so their names count too."""
    processes = sys.modules.get("multiprocessing.process")
    name = processes.current_process().name if processes else "MainProcess"
    return hashlib.sha256(ascii([getattr(sys, "argv", None), name]).encode()).hexdigest()[:16]


class ExitWatch:
    """Exit handlers are not told the status, so `sys.exit` is asked to tell."""

    def __init__(self) -> None:
        self._status: Any = None
        # Not the error itself: its traceback may hold a model that ran out of memory.
        self._old_error = id(getattr(sys, "last_value", None))
        original = sys.exit

        @functools.wraps(original)
        def watched(status: Any = None, /) -> NoReturn:
            self._status = status
            original(status)

        sys.exit = watched

    def has_failed(self) -> bool:
        error = sys.exc_info()[1]  # A child of multiprocessing ends inside a `finally`.
        if error is not None:
            return not isinstance(error, SystemExit) or error.code not in (None, 0)
        uncaught = getattr(sys, "last_value", None)
        is_new = uncaught is not None and id(uncaught) != self._old_error
        return is_new or self._status not in (None, 0)
