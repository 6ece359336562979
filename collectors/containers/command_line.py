"""Parses a container runtime's command line, using the options that its own `--help` lists.

Options differ between releases, and a wrong guess would take the job's arguments for options.
"""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from collectors.process import own_environment

# As `  -e, --env list   Set…`. A value in brackets is optional, and counts only after `=`.
_HELP_LINE = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)( \S+)?(?: {2}|$)", re.MULTILINE)
UNLISTED = ("--net", "--net-alias", "--dns-opt", "--gpus")  # Each takes a value.
# Prefix commands, and how many values each flag takes. None changes the folder or reads the tty.
PREFIXES = {
    "env": {"-u": 1, "--": 0},
    "sudo": {"-E": 0, "-H": 0, "-n": 0, "--preserve-env": 0, "-u": 1, "-g": 1, "--": 0},
}


class CannotAddProbeError(Exception):
    """The probe cannot be added with no risk to the job."""


def program_index(command: Sequence[str]) -> int:
    """Returns the index at which the command proper begins, after any `sudo` and `env`."""
    index, flags = 0, None
    while index < len(command):
        argument = command[index]
        if PurePath(argument).name in PREFIXES:
            flags = PREFIXES[PurePath(argument).name]
        elif flags is None:
            break
        elif (name := argument.partition("=")[0]) in flags:
            index += flags[name]
        elif not re.match(r"\w+=", argument):
            break
        index += 1
    return index


def output_of(*command: str) -> str | None:
    """Returns a command's output, or None if it fails.

    There is no time limit, as a daemon that hangs would hang the job too.
    """
    answer = subprocess.run(
        command, env=own_environment(), stdin=subprocess.DEVNULL, capture_output=True
    )
    return None if answer.returncode else answer.stdout.decode(errors="surrogateescape")


@dataclass(frozen=True)
class ParsedOptions:
    """The options that a command was given."""

    pairs: list[tuple[str, str]]  # Long names. A switch's value is "true".
    end: int  # The index at which more options can be inserted.
    operand: int  # The index of the first argument that is not an option.

    def values(self, name: str) -> list[str]:
        return [value for each, value in self.pairs if each == name]

    def is_on(self, name: str) -> bool:
        return any(value.lower() in ("1", "t", "true") for value in self.values(name)[-1:])


@dataclass(frozen=True)
class OptionParser:
    """Parses the options of one program or subcommand."""

    command: Sequence[str]  # The program and subcommand to run with `--help`.

    @cached_property
    def _flags(self) -> dict[str, tuple[str, bool]]:
        """Maps each spelling of a flag to its long name and whether a value follows."""
        flags = {name: (name, True) for name in UNLISTED}
        for short, long, value in _HELP_LINE.findall(output_of(*self.command, "--help") or ""):
            flags[long] = flags[short or long] = (long, bool(value) and "[=" not in value)
        return flags

    def parse(self, arguments: Sequence[str], start: int) -> ParsedOptions:
        pairs, rest = [], list(arguments[start:])
        while rest and rest[0].startswith("-") and rest[0] != "--":
            argument = rest.pop(0)
            flag = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
            if flag not in self._flags:
                raise CannotAddProbeError(f"its help does not list {flag}")
            (name, has_value), joined = self._flags[flag], argument[len(flag) :]
            if joined.startswith("=") or (has_value and joined):
                pairs.append((name, joined.removeprefix("=")))
            elif has_value:
                pairs.append((name, rest.pop(0) if rest else ""))
            else:
                pairs.append((name, "true"))
                rest[:0] = [f"-{joined}"] if joined else []  # More switches, as in `-it`.
        end = len(arguments) - len(rest)
        operand = end + (rest[:1] == ["--"])
        if operand == len(arguments):
            raise CannotAddProbeError("it names nothing to run")
        return ParsedOptions(pairs, end, operand)
