"""A file of the probe's, in a process whose job may close and reuse any descriptor."""

from __future__ import annotations

import fcntl
import os

from .faults import suppress

# Ours lie just under the usual limit. The job's files then get the numbers that they get alone,
# and none can take one of ours between a check and a write.
USUAL_LIMIT, RESERVED = 1024, 32


def _identify(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _floor() -> int:
    return max(min(os.sysconf("SC_OPEN_MAX"), USUAL_LIMIT) - RESERVED, 3)


def move_descriptor_up(descriptor: int) -> None:
    """Gives a high number to a descriptor that only has to stay open, if one is free."""
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _floor())
        os.close(descriptor)


class OwnedFile:
    """Checks before each use that its descriptor still refers to the file that it opened."""

    def __init__(self, path: str, mode: int, owner: int = -1) -> None:
        self.path, self.mode, self.owner = path, mode, owner
        self._descriptor = -1
        self._identity: tuple[int, int] | None = None
        self._unwritten = memoryview(b"")

    @property
    def is_open(self) -> bool:
        return self._is_ours(self._descriptor)

    @property
    def unwritten_bytes(self) -> int:
        return len(self._unwritten)

    def open(self) -> None:
        """Creates the file, or opens it again if the job has closed it."""
        if self.is_open:
            return
        is_new = self._identity is None
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | (os.O_CREAT | os.O_EXCL) * is_new
        low = os.open(self.path, flags, self.mode)
        self._identity = _identify(os.lstat(self.path))
        self._descriptor = low
        with suppress(OSError):  # With no high number free, the low one serves.
            self._descriptor = fcntl.fcntl(self._checked(), fcntl.F_DUPFD_CLOEXEC, _floor())
            if self._is_ours(low):
                os.close(low)
        if is_new:
            os.fchmod(self._checked(), self.mode)  # Whatever the umask.
            with suppress(OSError):
                os.fchown(self._checked(), self.owner, -1)

    def lock(self) -> None:
        fcntl.lockf(self._checked(), fcntl.LOCK_EX | fcntl.LOCK_NB)

    def append(self, data: bytes) -> None:
        """Queues bytes for `flush`."""
        if data:
            self._unwritten = memoryview(bytes(self._unwritten) + data)

    def flush(self) -> None:
        """Writes the queued bytes. After an OSError, the next call goes on where this stopped."""
        while self._unwritten:
            self._unwritten = self._unwritten[os.write(self._checked(), self._unwritten) :]

    def replace(self, data: bytes) -> None:
        os.ftruncate(self._checked(), 0)
        self._unwritten = memoryview(data)
        self.flush()

    def close(self) -> None:
        if self.is_open:
            with suppress(OSError):
                os.close(self._descriptor)
        self._descriptor = -1

    def _is_ours(self, descriptor: int) -> bool:
        try:
            return descriptor >= 0 and _identify(os.fstat(descriptor)) == self._identity
        except OSError:
            return False

    def _checked(self) -> int:
        """The descriptor, or -1, on which any call fails with EBADF."""
        return self._descriptor if self.is_open else -1
