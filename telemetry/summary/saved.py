"""What a job keeps on disk, and which of those files make up one checkpoint. It reads no file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WEIGHTS = re.compile(
    r"\.(pt|pth|pth\.tar|pt\.tar|ckpt|bin|safetensors|h5|hdf5|keras|caffemodel|solverstate|model"
    r"|npz|pkl|msgpack|distcp|nemo|pdparams|pdopt|params|index|meta|data-\d+-of-\d+)$"
    r"|^(_CHECKPOINT_METADATA|saved_model\.pb)$"
)
SHARD = re.compile(
    r"\d+-of-\d+(?=\.(?:safetensors|bin|pt)$)|(?:rank|shard|part)[-_]?\d+|^__\d+_\d+|^layer_\d+"
    r"|^consolidated\.\d+"
)
# Beside these, the other files of a folder are parts of one checkpoint.
PART = re.compile(r"^(optim\w*\.\w+|(adapter_)?config\.json|\.metadata|saved_model\.pb)$")
STEP = re.compile(r"(?:step|iter|iteration|update|ba)s?[-_=]?(\d+)")
EPOCH = re.compile(r"(?:epoch|(?<![a-z])ep?)[-_=]?(\d+)")
NUMBERED = re.compile(r"(?:checkpoint|ckpt|chkpt|snapshot|model)[-_=.]?(\d+)$|^(\d+)$")
LAST_NUMBER = re.compile(r".*(?:^|[-_=.]|checkpoint|ckpt|model)(\d+)(?![a-z\d])")
METRIC = re.compile(r"(?<=[-_=a-z])\d{1,2}\.\d+")  # As in `weights.02-0.35.h5`.


class SavedFile(NamedTuple):
    parts: tuple[str, ...]  # Its path below the folder in question.
    bytes: int
    modified: float


class Number(NamedTuple):
    unit: str  # "step" or "epoch", or empty where the name does not say.
    value: int


@dataclass(frozen=True)
class SavedCheckpoint:
    name: str
    number: Number | None
    files: tuple[SavedFile, ...]

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.files)

    @property
    def modified(self) -> float:
        return max(file.modified for file in self.files)


@dataclass(frozen=True)
class Saved:
    """What lies under the paths that a user gave."""

    checkpoints: tuple[SavedCheckpoint, ...] = ()
    training_bytes: int | None = None
    training_files: int | None = None


def number_in(name: str, is_folder: bool) -> Number | None:
    """Returns the step or epoch in a name. In a folder such as `seed-7`, a number is neither."""
    stem = name if is_folder else WEIGHTS.sub("", SHARD.sub("", name))
    stem = METRIC.sub("", stem.lower())
    patterns = (("step", STEP), ("epoch", EPOCH), ("", NUMBERED if is_folder else LAST_NUMBER))
    for unit, pattern in patterns:
        if found := pattern.search(stem):
            return Number(unit, int(found[found.lastindex or 0]))
    return None


def checkpoints_in(folder: str, files: Sequence[SavedFile]) -> list[SavedCheckpoint]:
    """Groups all the files under a folder into checkpoints."""
    entries: dict[str, list[SavedFile]] = defaultdict(list)
    for file in files:
        entries[file.parts[0]].append(file)
    weights = {
        name: inside
        for name, inside in sorted(entries.items())
        if any(WEIGHTS.search(part) for file in inside for part in file.parts)
    }
    if not weights:
        return []
    numbered, own = list(_numbered(weights)), number_in(folder, is_folder=True)
    loose = {name: inside for name, inside in weights.items() if len(inside[0].parts) == 1}
    is_in_parts = any(PART.search(name) for name in entries) and bool(loose)
    is_sharded = any(SHARD.search(name) for name in weights)
    if len(numbered) > 1 or (numbered and not own):
        return numbered
    if own or is_in_parts or is_sharded:
        return [SavedCheckpoint(folder, own, tuple(files))]
    below = (
        checkpoints_in(name, [file._replace(parts=file.parts[1:]) for file in inside])
        for name, inside in weights.items()
        if name not in loose
    )
    # Of several runs' folders, the one that was written to last.
    found = [each for each in (list(unnumbered(loose)), *below) if each]
    return max(found, key=lambda run: (any(c.number for c in run), max(c.modified for c in run)))


def _numbered(entries: dict[str, list[SavedFile]]) -> Iterator[SavedCheckpoint]:
    """Yields a checkpoint for each number, which joins a model and its optimizer's state."""
    groups: dict[Number, list[str]] = defaultdict(list)
    for name, inside in entries.items():
        is_folder = len(inside[0].parts) > 1 and not WEIGHTS.search(name)
        if number := number_in(name, is_folder):
            groups[number].append(name)
    for number, names in groups.items():
        yield _joined(number, names, entries)


def unnumbered(entries: dict[str, list[SavedFile]]) -> Iterator[SavedCheckpoint]:
    """Yields a checkpoint for each file, or for each of TensorFlow's shared prefixes."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in entries:
        groups[WEIGHTS.sub("", name)].append(name)
    for names in groups.values():
        yield _joined(None, names, entries)


def _joined(
    number: Number | None, names: Iterable[str], entries: dict[str, list[SavedFile]]
) -> SavedCheckpoint:
    names = list(names)
    files = [file for name in names for file in entries[name]]
    if len(names) > 1:
        return SavedCheckpoint(WEIGHTS.sub("", names[0]), number, tuple(files))
    inside = (file._replace(parts=file.parts[1:] or file.parts) for file in files)
    return SavedCheckpoint(names[0], number, tuple(inside))
