"""Lists of hosts, as people and schedulers write them."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from telemetry.errors import TelemetryError

# Several times the largest cluster, and small enough that a mistyped range fails at once.
MOST_HOSTS = 65_536

_WORD = re.compile(r"(?:\[[^\]]*\]?|[^\s,\[])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_NAME = re.compile(r"(?:\w[\w.$\\-]*@)*[\w:][\w.:%+-]*")
# Open MPI and DeepSpeed write `slots=8`, LAM `cpu=8`, and a SLURM_HOSTFILE or PBS none.
_ATTRIBUTE = re.compile(r"\s[\w-]+\s*=\s*\S+")
# MPICH and Intel MPI write `gpu1:8`. An IPv6 address has more colons than that.
_SLOTS = re.compile(r"(?<!\S)([^\s:]+)\s*:\s*[0-9]+(?!\S)")


def expand_hosts(text: str) -> list[str]:
    """Expands a list such as `gpu[01-02,05],login1` into names, in order and without repeats."""
    return _distinct(name for word in _WORD.findall(text) for name in _expand_word(word))


def read_hostfile(path: Path) -> list[str]:
    """Returns the hosts of an Open MPI, DeepSpeed or MPICH hostfile, or of a plain list."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise TelemetryError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise TelemetryError(f"cannot read the hostfile {path}: {error.strerror}.") from None
    return _distinct(_listed(path, lines))


def _listed(path: Path, lines: list[str]) -> Iterator[str]:
    for number, line in enumerate(lines, start=1):
        entry = _SLOTS.sub(r"\1", _ATTRIBUTE.sub("", line.partition("#")[0])).strip()
        try:
            # In `gpu1 8` or `10.0.0.1 gpu1`, the second word is not another host.
            if re.search(r"[^\s,]\s+[^\s,]", _BRACKETS.sub("0", entry)):
                raise TelemetryError(
                    f"{entry!r} is not one host. Write `gpu1`, `gpu1 slots=8` or `gpu1:8`, "
                    "and start comments with #."
                )
            yield from expand_hosts(entry)
        except TelemetryError as error:
            raise TelemetryError(f"{path}, line {number}: {error}") from None


def _distinct(names: Iterable[str]) -> list[str]:
    seen: dict[str, None] = {}
    for name in names:
        seen[name] = None
        if len(seen) > MOST_HOSTS:
            raise TelemetryError(f"the list has more than {MOST_HOSTS:,} hosts. Check its ranges.")
    return list(seen)


def _expand_word(word: str) -> Iterator[str]:
    pieces = _BRACKETS.split(word)
    texts, brackets = pieces[0::2], [_ranges(piece, word) for piece in pieces[1::2]]
    if not _NAME.fullmatch("0".join(texts)):
        raise TelemetryError(
            f"{word!r} is not a host name, or a range of them such as gpu[01-16,20]."
        )
    if math.prod(sum(len(span) for span, _ in ranges) for ranges in brackets) > MOST_HOSTS:
        raise TelemetryError(f"{word!r} is more than {MOST_HOSTS:,} hosts. Check its ranges.")
    numbers = [[f"{n:0{width}}" for span, width in ranges for n in span] for ranges in brackets]
    for chosen in itertools.product(*numbers):
        yield "".join(text + number for text, number in zip(texts, (*chosen, ""), strict=True))


def _ranges(text: str, word: str) -> list[tuple[range, int]]:
    """Returns each range in a bracket, with the width that its first number is padded to."""
    ranges = []
    for part in text.split(","):
        found = _RANGE.fullmatch(part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not found or not span:
            raise TelemetryError(
                f"{part!r} in {word!r} is not a number or a rising range such as 01-16."
            )
        ranges.append((span, len(found[1])))
    return ranges
