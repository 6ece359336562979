"""Gives up on a folder that hangs, as a dead NFS mount does."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` and `threading` are slow to import.
import _thread
import errno
import os
import time
from typing import Any, Callable

HUNG_SECONDS = 5.0


def patiently(action: Callable[[], Any], folder: object, seconds: float = HUNG_SECONDS) -> Any:
    """What `action` returns or raises, or TimeoutError. A hung action keeps its thread."""
    results: list[Any] = []
    errors: list[Exception] = []
    tasks: list[str] = []
    done = _thread.allocate_lock()

    def act() -> None:
        tasks.append(f"/proc/self/task/{_thread.get_native_id()}")
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))  # They are for the caller.
            results.append(action())
        except Exception as error:
            errors.append(error)
        done.release()

    done.acquire()
    try:
        _thread.start_new_thread(act, ())
    except RuntimeError as error:
        raise OSError(errno.EAGAIN, str(error)) from None
    if not done.acquire(timeout=seconds):
        raise TimeoutError(f"{folder} does not answer")
    # Until it is gone, the job could not `unshare`, and would be warned about `fork`.
    deadline = time.monotonic() + 1
    while os.path.exists(tasks[0]) and time.monotonic() < deadline:
        time.sleep(1e-4)
    if errors:
        raise errors[0]
    return results[0]
