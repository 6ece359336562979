"""Finds a Python in the job that the probe could not get into, so that the user is told early."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from collectors.launchers import slurm
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import suppress
from collectors.probe.location import CONTEXT_VARIABLE
from collectors.process import read_proc_list
from collectors.wrapper import srun_containers

OLDEST_PYTHON = (3, 9)
PYTHON_NAME = re.compile(r"(?:platform-)?(?:python|pypy)(?:(\d)(?:\.(\d+))?[a-z]?)?")
OWN_ENTRY = "collectors/wrapper/entry.py"
SCAN_SECONDS = 0.5  # A Python that two scans do not both see is taken for a helper.
EAGER_SECONDS, LATER_SCAN_SECONDS = 30.0, 10.0


def _find_isolating_flag(arguments: Sequence[str]) -> str | None:
    """Returns -I, -E or -S if that is among the interpreter's own options."""
    command = iter(arguments)
    for argument in command:
        if argument == "--check-hash-based-pycs":
            next(command, None)
            continue
        if not (option := re.match(r"-(?=\w)([^cmWX]*)([cmWX]?)(.*)", argument, re.DOTALL)):
            break
        if flag := re.search("[IES]", option[1]):
            return f"-{flag[0]}"
        if option[2] in ("c", "m"):
            break
        if option[2] and not option[3]:
            next(command, None)
    return None


def _environment(pid: int) -> dict[str, str]:
    settings = (each.partition("=") for each in read_proc_list(pid, "environ"))
    return {variable: value for variable, _, value in settings}


def explain_missing_probe(pid: int) -> str | None:
    """Says why this process has no probe and what to do. None if it has one, or is no Python."""
    command = read_proc_list(pid, "cmdline")
    if not command or not PYTHON_NAME.fullmatch(os.path.basename(command[0])):
        return None
    if any(argument.endswith(OWN_ENTRY) for argument in command[:4]):
        return None
    name = PYTHON_NAME.fullmatch(os.path.basename(os.readlink(f"/proc/{pid}/exe")))
    if name and name[1] and (int(name[1]), int(name[2] or 99)) < OLDEST_PYTHON:
        return f"it is {name[0]}. Use Python 3.9 or later"
    if flag := _find_isolating_flag(command[1:]):
        return f"it runs with {flag}. Leave that out"
    variables = _environment(pid)
    if "probe/boot" not in variables.get("PYTHONPATH", ""):
        return "its PYTHONPATH was dropped or replaced. Add to that variable instead"
    if not (variables.get(SPOOL_VARIABLE) or variables.get(CONTEXT_VARIABLE)):
        return f"{SPOOL_VARIABLE} was dropped from its environment. Pass that on"
    return None


def _is_srun_with_bare_container(pid: int) -> bool:
    command = read_proc_list(pid, "cmdline")
    is_container = slurm.starts_container(command, _environment(pid))
    return is_container and not any(srun_containers.BOOT in word for word in command)


def _warning_for(pid: int) -> str | None:
    if reason := explain_missing_probe(pid):
        return (
            f"the steps of Python process {pid} will not be recorded, as {reason}, "
            "or read its steps from its output with `--log -`."
        )
    if _is_srun_with_bare_container(pid):
        return (
            "the steps in srun's containers will not be recorded, as the probe is added only where "
            "srun is the command itself. Put `telemetry run --` right before srun."
        )
    return None


def _list_tree(root: int) -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            parent = Path(f"/proc/{name}/stat").read_bytes().rpartition(b") ")[2].split()[1]
            children.setdefault(int(parent), []).append(int(name))
    waiting = [root]
    while waiting:
        yield (pid := waiting.pop())
        waiting += children.pop(pid, [])


class MissingProbeSearch:
    """Looks through the processes of a job that has taken no step yet."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._suspects = {root}
        self._started = self._next_scan = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_scan

    def scan(self) -> str | None:
        """Returns a warning, if there is such a Python."""
        is_early = time.monotonic() - self._started < EAGER_SECONDS
        self._next_scan = time.monotonic() + (SCAN_SECONDS if is_early else LATER_SCAN_SECONDS)
        earlier, self._suspects = self._suspects, set()
        for pid in _list_tree(self._root):
            with suppress(OSError):  # It has ended, or is another user's.
                if warning := _warning_for(pid):
                    if pid in earlier:
                        return warning
                    self._suspects.add(pid)
        return None
