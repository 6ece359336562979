"""Safe access to a user's spool: it follows no link, and opens nothing of another user's."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

from collectors.probe.faults import suppress
from collectors.sources.writers import file_locks

ROOT = 0
FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@dataclass
class Quota:
    """How much more of a resource, such as entries or bytes, one user may cost the collector."""

    left: int
    refused: int = 0

    def take(self, wanted: int) -> int:
        given = min(wanted, self.left)
        self.left -= given
        self.refused += wanted - given
        return given


@dataclass(frozen=True)
class OwnedFolder:
    """A user's folder, held by descriptor so that it cannot be swapped for a link once checked."""

    _descriptor: int
    _uid: int
    _is_open_to_all: bool

    def entries(self, pattern: str, quota: Quota) -> dict[str, os.stat_result]:
        found = {}
        with os.scandir(self._descriptor) as entries:
            for entry in entries:
                if not quota.take(1):
                    break
                if fnmatchcase(entry.name, pattern):
                    with suppress(OSError):
                        found[entry.name] = entry.stat(follow_symlinks=False)
        return found

    def status(self, name: str) -> os.stat_result | None:
        try:
            return os.lstat(name, dir_fd=self._descriptor)
        except OSError:
            return None

    @contextmanager
    def folder(self, name: str) -> Iterator["OwnedFolder"]:
        with owned_folder(name, self._uid, self._descriptor) as folder:
            yield folder

    def file(self, name: str) -> BinaryIO:
        """Opens a plain file of the folder's owner, or raises PermissionError.

        Root's files count too, as a job in a container writes as root. So do anyone's in a folder
        that is open to all, as a pod may run as any user.
        """
        descriptor = os.open(name, FLAGS, dir_fd=self._descriptor)
        status = os.fstat(descriptor)
        is_allowed = self._is_open_to_all or status.st_uid in (self._uid, ROOT)
        if not stat.S_ISREG(status.st_mode) or not is_allowed:
            os.close(descriptor)
            raise PermissionError(f"{name} is not a plain file of its folder's owner")
        return os.fdopen(descriptor, "rb")


@contextmanager
def owned_folder(path: Path | str, uid: int, parent: int | None = None) -> Iterator[OwnedFolder]:
    descriptor = os.open(path, FLAGS | os.O_DIRECTORY, dir_fd=parent)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != uid:
            raise PermissionError(f"{path} is another user's")
        yield OwnedFolder(descriptor, uid, bool(status.st_mode & stat.S_IWOTH))
    finally:
        os.close(descriptor)


def locked_files() -> set[tuple[int, int]]:
    """Returns the device and inode of each locked file.

    They come from the kernel's table, as a lock file itself is private to its owner.
    """
    return {(lock.device, lock.inode) for lock in file_locks()}
