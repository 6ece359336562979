"""Measures the paths that a user gives. Only names, sizes and times are read."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from telemetry.errors import TelemetryError
from telemetry.summary.saved import (
    WEIGHTS,
    Saved,
    SavedCheckpoint,
    SavedFile,
    checkpoints_in,
    number_in,
)

MOST_CHECKPOINT_FILES = 200_000
MOST_TRAINING_FILES = 2_000_000  # ImageNet has 1.3 million.


def look_at(checkpoints: Sequence[str], training_set: Sequence[str]) -> Saved:
    sizes = [file.bytes for file in _files(_paths(training_set), MOST_TRAINING_FILES)]
    return Saved(
        tuple(_checkpoints(_paths(checkpoints))) if checkpoints else (),
        sum(sizes) if training_set else None,
        len(sizes) if training_set else None,
    )


def _paths(texts: Sequence[str]) -> list[Path]:
    """Resolves the user's paths. One may be the prefix of a TensorFlow checkpoint's files."""
    paths = []
    for text in texts:
        path = Path(os.path.abspath(os.path.expanduser(text)))
        if text and os.path.exists(f"{path}.index") and not os.path.lexists(path):
            paths += [each for each in path.parent.iterdir() if each.stem == path.name]
        elif text and os.path.exists(path):
            paths.append(path)
        else:
            raise TelemetryError(f"there is no file or folder {text!r} that can be read.")
    return paths


def _checkpoints(paths: list[Path]) -> list[SavedCheckpoint]:
    files = list(_files(paths, MOST_CHECKPOINT_FILES))
    if len(paths) == 1 and paths[0].is_dir():
        inside = [file._replace(parts=file.parts[1:]) for file in files]
        found = checkpoints_in(paths[0].name, inside)
    elif any(WEIGHTS.search(part) for file in files for part in file.parts):
        found = checkpoints_in("", files)
    else:  # Files that were named one by one are checkpoints, whatever they are called.
        found = [
            SavedCheckpoint(file.parts[0], number_in(file.parts[0], is_folder=False), (file,))
            for file in files
            if len(file.parts) == 1
        ]
    if not found:
        raise TelemetryError(
            f"no checkpoint was recognized in {paths[0]}. Name its files after --checkpoints."
        )
    return found


def _files(paths: Sequence[Path], most: int) -> Iterator[SavedFile]:
    """Yields each file under the paths once. It follows links, as caches are made of them."""
    seen: set[int] = set()
    links: list[tuple[str, tuple[str, ...]]] = []  # Last, so that a file goes by its own name.
    queue: list[tuple[str, tuple[str, ...]]] = [(str(path), (path.name,)) for path in paths]
    while queue or links:
        path, parts = (queue or links).pop()
        try:
            facts = os.stat(path)
            if (identity := facts.st_dev << 128 | facts.st_ino) in seen:
                continue
            seen.add(identity)
            if stat.S_ISREG(facts.st_mode):
                yield SavedFile(parts, facts.st_size, facts.st_mtime)
            elif stat.S_ISDIR(facts.st_mode):
                with os.scandir(path) as entries:
                    for entry in entries:
                        waiting = links if entry.is_symlink() else queue
                        waiting.append((entry.path, (*parts, entry.name)))
                        if len(seen) + len(queue) + len(links) > most:
                            raise TelemetryError(
                                f"{paths[0]} holds over {most:,} files. Give a folder with fewer."
                            )
        except PermissionError:
            raise TelemetryError(f"{path} cannot be read, so its size is not known.") from None
        except OSError:
            if os.path.exists(path):  # Otherwise a dead link, or a checkpoint just rotated out.
                raise
