"""Threads that the job does not notice."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` and `threading` are slow to import.
import errno
import os
from _thread import allocate_lock, get_native_id, start_new_thread
from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

VANISH_SECONDS = 1.0  # For the kernel to remove a thread whose function has returned.


class HiddenThread:
    """Runs `action` on a thread that `threading` does not list and that takes no signal.

    `action` must not call `threading.current_thread` or `logging`, which would list the thread.
    Raises OSError if no thread can be started.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._task = ""
        self._running = allocate_lock()
        self._running.acquire()
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        try:
            # A thread inherits the mask. One that set its own could take a signal before that.
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
            start_new_thread(self._run, ())
        except RuntimeError as error:
            raise OSError(errno.EAGAIN, str(error)) from None
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    @property
    def is_running(self) -> bool:
        return self._running.locked()

    def join(self, seconds: float) -> bool:
        """Waits for the thread to end, and says whether it has."""
        if not self._running.acquire(timeout=seconds):
            return False
        self._running.release()
        # Until it is gone, the job could not `unshare`, and would be warned about `fork`.
        deadline = monotonic() + VANISH_SECONDS
        while os.path.exists(self._task) and monotonic() < deadline:
            sleep(1e-4)
        return True

    def _run(self) -> None:
        self._task = f"/proc/self/task/{get_native_id()}"
        try:
            self._action()
        finally:
            self._running.release()


def count_threads() -> int:
    """Counts this process's threads as the kernel does, without opening a file. 0 if unknown."""
    try:
        return os.stat("/proc/self/task").st_nlink - 2
    except OSError:
        return 0
