"""Reads a container runtime's command line, by what the runtime's own help says of its options.

They differ from one release to the next, and a wrong guess would take the job's words for options.
"""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from collectors.wrapper.job import own_environment

# As `  -e, --env list   Set…`. A value in brackets is optional, and counts only after `=`.
_HELP_LINE = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)( \S+)?(?: {2}|$)", re.MULTILINE)
UNLISTED = ("--net", "--net-alias", "--dns-opt", "--gpus")  # Each takes a value.
# What may come first without changing the folder or reading the terminal, and its count of values.
PREFIXES = {
    "env": {"-u": 1, "--": 0},
    "sudo": {"-E": 0, "-H": 0, "-n": 0, "--preserve-env": 0, "-u": 1, "-g": 1, "--": 0},
}


class UnsureError(Exception):
    """The probe cannot be added with no risk to the job."""


def program_index(command: Sequence[str]) -> int:
    """Where the command proper begins, after `sudo` and `env`."""
    index, flags = 0, None
    while index < len(command):
        word = command[index]
        if PurePath(word).name in PREFIXES:
            flags = PREFIXES[PurePath(word).name]
        elif flags is None:
            break
        elif (name := word.partition("=")[0]) in flags:
            index += flags[name]
        elif not re.match(r"\w+=", word):
            break
        index += 1
    return index


def output_of(*command: str) -> str | None:
    """None if it fails. A daemon that hangs would hang the job too, so there is no time limit."""
    answer = subprocess.run(
        command, env=own_environment(), stdin=subprocess.DEVNULL, capture_output=True
    )
    return None if answer.returncode else answer.stdout.decode(errors="surrogateescape")


@dataclass(frozen=True)
class Options:
    """Those that a command was given."""

    pairs: list[tuple[str, str]]  # Long names. A switch's value is "true".
    end: int  # Where more can go.
    operand: int  # Where the first word that is no option stands.

    def values(self, name: str) -> list[str]:
        return [value for each, value in self.pairs if each == name]

    def is_on(self, name: str) -> bool:
        return any(value.lower() in ("1", "t", "true") for value in self.values(name)[-1:])


@dataclass(frozen=True)
class Grammar:
    command: Sequence[str]  # That which `--help` is asked of.

    @cached_property
    def _flags(self) -> dict[str, tuple[str, bool]]:
        """For each spelling, the long name and whether a value follows."""
        flags = {name: (name, True) for name in UNLISTED}
        for short, long, value in _HELP_LINE.findall(output_of(*self.command, "--help") or ""):
            flags[long] = flags[short or long] = (long, bool(value) and "[=" not in value)
        return flags

    def read(self, words: Sequence[str], start: int) -> Options:
        pairs, rest = [], list(words[start:])
        while rest and rest[0].startswith("-") and rest[0] != "--":
            word = rest.pop(0)
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            if flag not in self._flags:
                raise UnsureError(f"its help does not list {flag}")
            (name, has_value), joined = self._flags[flag], word[len(flag) :]
            if joined.startswith("=") or (has_value and joined):
                pairs.append((name, joined.removeprefix("=")))
            elif has_value:
                pairs.append((name, rest.pop(0) if rest else ""))
            else:
                pairs.append((name, "true"))
                rest[:0] = [f"-{joined}"] if joined else []  # More switches, as in `-it`.
        end = len(words) - len(rest)
        operand = end + (rest[:1] == ["--"])
        if operand == len(words):
            raise UnsureError("it names nothing to run")
        return Options(pairs, end, operand)
