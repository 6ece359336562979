"""Lists this node's recordings, and reads the parts that the user's machine lacks."""

import base64
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from collectors.probe.faults import suppress
from collectors.storage.recording import COMMAND_FILES, default_home, file_mode, make_runs_folder
from telemetry.errors import TelemetryError
from telemetry.settings import Settings

CHUNK_BYTES = 1 << 19
NAMES_PER_LINE = 1000
Chunk = tuple[str, int, "str | None"]  # Name, offset and base64. None if it cannot be continued.


def is_recording_file(name: str) -> bool:
    """Returns whether a name has the form RUN/NODE/FILE, with no hidden or `..` part."""
    parts = name.split("/")
    return len(parts) == 3 and name.isprintable() and all(p and p[0] != "." for p in parts)


def open_without_symlinks(runs: Path, name: str, flags: int) -> BinaryIO:
    """Opens a plain file that is reached through no link."""
    path = runs / name
    if path.parent.is_symlink() or path.parent.parent.is_symlink():
        raise OSError(f"{path} lies behind a link")
    if flags & os.O_CREAT:
        make_runs_folder(runs.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, file_mode(name))
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{path} is not a plain file")
    return open(descriptor, "r+b" if flags & os.O_RDWR else "rb")


def prefix_hash(file: BinaryIO, size: int) -> str:
    """Returns the SHA-256 of the file's next `size` bytes."""
    digest = hashlib.sha256()
    while size > 0 and (data := file.read(min(size, CHUNK_BYTES))):
        digest.update(data)
        size -= len(data)
    return digest.hexdigest()


def find_home(folder: str | None) -> str:
    if folder is None:
        Settings.load({}).export_folders()
        return str(default_home())
    if not os.path.isdir(home := os.path.abspath(os.path.expanduser(folder))):
        raise TelemetryError(f"it has no folder {home}. Check --from.")
    return home


def list_files(home: str) -> Iterator[list[tuple[str, int]]]:
    runs, sizes = Path(home, "runs"), []
    with suppress(FileNotFoundError):
        os.listdir(runs)  # `glob` would take a forbidden folder for an empty one.
    for path in runs.glob("*/*/*"):
        name = path.relative_to(runs).as_posix()
        with suppress(FileNotFoundError):
            status = path.lstat()
            linked = path.parent.is_symlink() or path.parent.parent.is_symlink()
            is_private = path.match(COMMAND_FILES) and not os.access(path, os.R_OK)
            if (
                stat.S_ISREG(status.st_mode)
                and is_recording_file(name)
                and not (linked or is_private)
            ):
                sizes.append((name, status.st_size))
        if len(sizes) == NAMES_PER_LINE:
            yield sizes
            sizes = []
    yield sizes


def read_files(home: str, have: dict[str, tuple[int, str]]) -> Iterator[Chunk]:
    """Yields the bytes that follow each of the caller's copies, given by size and hash."""
    for name, (size, digest) in have.items():
        try:
            with open_without_symlinks(Path(home, "runs"), name, os.O_RDONLY) as file:
                if size and prefix_hash(file, size) != digest:
                    yield name, size, None
                else:
                    yield from _chunks(name, file)
        except FileNotFoundError:
            continue
        except OSError:
            yield name, size, None


def _chunks(name: str, file: BinaryIO) -> Iterator[Chunk]:
    end = os.fstat(file.fileno()).st_size
    while True:
        offset, data = file.tell(), file.read(CHUNK_BYTES)
        last = len(data) < CHUNK_BYTES or file.tell() >= end
        if last and name.endswith(".jsonl"):  # Its writer takes back a line that a full disk tore.
            data = data[: data.rfind(b"\n") + 1]
        yield name, offset, base64.b64encode(data).decode()
        if last:
            return
