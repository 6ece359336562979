"""Decides what becomes of a command that starts a container."""

import shlex
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path, PurePath

from collectors.containers import apptainer, engines
from collectors.containers.hatch import DETACHED, Hatch
from collectors.containers.words import UnsureError, program_index
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import warn
from collectors.storage.recording import RUN_FILE
from collectors.storage.spool import read_facts

RUNTIMES = {
    **dict.fromkeys(engines.NAMES, engines.with_probe),
    **dict.fromkeys(apptainer.NAMES, apptainer.with_probe),
}
BY_HAND = "docs/containers.md says how to add the probe by hand."
COMPOSERS = ("docker-compose", "podman-compose")
WRAPPING_LAUNCHERS = ("mpirun", "srun")  # Each task gets a wrapper, which adds the probe.


def asks_an_engine(command: Sequence[str]) -> bool:
    program = command[program_index(command) :][:1]
    return any(PurePath(word).name in (*engines.NAMES, *COMPOSERS) for word in program)


def container_command(command: Sequence[str], spool: Path) -> Sequence[str] | None:
    """What to start, in the user's own environment. None if it is to be treated as any command."""
    index, hatch = program_index(command), Hatch(spool)
    names = [PurePath(word).name for word in command[index:]]
    is_buried = any(name in engines.NAMES and after == "run" for name, after in pairwise(names))
    name = names[0] if names else ""
    if not (name in RUNTIMES or is_buried) or not shutil.which(command[0]):
        return None
    try:
        if name not in apptainer.NAMES:  # Whose containers are its own children.
            hatch.open()
        if any(SPOOL_VARIABLE in word for word in command):
            return None  # The user has added the probe.
        if name in WRAPPING_LAUNCHERS:
            return None
        if name not in RUNTIMES:
            warn(f"the probe is not added to a container that {command[0]} starts. {BY_HAND}")
            return None
        if set(str(spool)) & set(':,"'):
            raise UnsureError(f"it cannot mount a path such as {spool}. Set TELEMETRY_SPOOL")
        changed = RUNTIMES[name](command, index, hatch)
    except (UnsureError, OSError) as error:
        warn(f"{name} runs unchanged, and no steps are recorded: {error}.")
        return command
    if changed is None:
        warn(f"the probe is added only where {name} itself starts a new container. {BY_HAND}")
    elif hatch.is_marked(DETACHED):
        run_id = shlex.quote(read_facts(spool / RUN_FILE).get("run_id", "latest"))
        warn(f"recording until the container ends. For the verdict: telemetry diagnose {run_id}")
    return changed
