"""Reads a process's state and command line, and starts our own helper processes."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from collectors.probe.faults import suppress

# As `-P -m`, which keeps the current folder off the import path, for Pythons that have no `-P`.
RUN_MODULE = (
    "import sys; del sys.path[0]; import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def is_running(pid: int) -> bool:
    """Whether the process exists and is no zombie, which a container with no init never reaps."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except OSError:
        return False


def read_proc_list(pid: int, name: str) -> list[str]:
    """Returns the entries of a process's `cmdline` or `environ`."""
    return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")[:-1]


def own_environment() -> dict[str, str]:
    """Returns the environment as it was given to us, without the LC_CTYPE that Python may set."""
    environment = dict(os.environ)
    with suppress(OSError):
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (os.fsdecode(entry).partition("=") for entry in given):
            if name == "LC_CTYPE":
                environment[name] = value
    return environment


def open_unnamed_file(label: str) -> int:
    """Returns the descriptor of a new file. It is in memory if possible, as /tmp may be noexec."""
    if hasattr(os, "memfd_create"):  # Conda's Pythons may lack it.
        return os.memfd_create(label)
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def start_python(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Runs one of our modules on our own import path, whatever the job's folder holds."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    flags = ("-P", "-m") if sys.version_info >= (3, 11) else ("-c", RUN_MODULE)
    command = [sys.executable, *flags, module, *arguments]
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options)
