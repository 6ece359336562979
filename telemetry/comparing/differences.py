"""What two runs were given that differs: set-up, arguments, libraries, commit and variables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from telemetry.comparing.sides import ComparedRun
from telemetry.text.units import figure

# These tell a launcher where to meet, and differ between any two runs.
RENDEZVOUS = re.compile(r"--(rdzv|master|main.process.(ip|port)|node.rank|machine.rank)")
FLAG = re.compile(r"--?[a-zA-Z]")
SETTING = re.compile(r"[+~]*[\w.-]+=")  # As for `env` or Hydra.
COMMAND, SWITCHED_ON = "command", "given"
SHORT_COMMIT = 12


@dataclass(frozen=True)
class SettingChange:
    kind: str  # "setup", "argument", "commit", "library" or "variable".
    name: str
    a: str | None  # None if it was not set.
    b: str | None


def changed_settings(a: ComparedRun, b: ComparedRun) -> Iterator[SettingChange]:
    """Yields what differs. It leaves out whatever one of the runs did not record."""
    yield from _changes("setup", *_in_both(_setup(a), _setup(b)))
    old, new = a.environment, b.environment
    if old.command and new.command:
        yield from _changes("argument", _arguments(old.command), _arguments(new.command))
    if old.commit and new.commit and old.commit != new.commit:
        yield SettingChange(
            "commit", "commit", old.commit[:SHORT_COMMIT], new.commit[:SHORT_COMMIT]
        )
    if old.versions and new.versions:
        yield from _changes("library", old.versions, new.versions)
        yield from _changes("variable", old.variables, new.variables)


def _setup(run: ComparedRun) -> dict[str, str]:
    work = {f"{unit} in a step": figure(amount, 6) for unit, amount in run.work_per_step.items()}
    return work | run.facts


def _in_both(a: Mapping[str, str], b: Mapping[str, str]) -> list[dict[str, str]]:
    return [{name: each[name] for name in a if name in b} for each in (a, b)]


def _changes(kind: str, a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[SettingChange]:
    for name in {**a, **b}:
        if a.get(name) != b.get(name):
            yield SettingChange(kind, name, a.get(name), b.get(name))


def _arguments(words: Sequence[str]) -> dict[str, str]:
    """Groups a command's words by flag, so that order and `--a=1` for `--a 1` do not count."""
    values: dict[str, list[str]] = defaultdict(list)
    flag = COMMAND
    for word in words:
        name, has_value, value = word.partition("=")
        if FLAG.match(word) or SETTING.match(word):
            values[name] += [value] if has_value else []
            flag = COMMAND if has_value else name
        elif word.endswith((".py", ".sh")):  # A script, after its launcher's flags.
            values[flag := COMMAND].append(word)
        else:
            values[flag].append(word)
    return {n: " ".join(own) or SWITCHED_ON for n, own in values.items() if not RENDEZVOUS.match(n)}
