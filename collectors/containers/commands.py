"""Recognizes a command that starts a container, and adds the probe to it where that is safe."""

import shlex
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path, PurePath

from collectors.containers import apptainer, engines
from collectors.containers.command_line import CannotAddProbeError, program_index
from collectors.containers.spool_mount import DETACHED, SpoolMount
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import warn
from collectors.storage.recording import RUN_FILE
from collectors.storage.spool import read_facts

RUNTIMES = {
    **dict.fromkeys(engines.NAMES, engines.with_probe),
    **dict.fromkeys(apptainer.NAMES, apptainer.with_probe),
}
MANUAL_HINT = "docs/containers.md says how to add the probe by hand."
COMPOSERS = ("docker-compose", "podman-compose")
WRAPPING_LAUNCHERS = ("mpirun", "srun")  # Each task gets a wrapper, which adds the probe.


def calls_container_engine(command: Sequence[str]) -> bool:
    """Tells whether the program is Docker, Podman or Compose, whose jobs are not our children."""
    program = command[program_index(command) :][:1]
    return any(PurePath(word).name in (*engines.NAMES, *COMPOSERS) for word in program)


def container_command(command: Sequence[str], spool: Path) -> Sequence[str] | None:
    """Returns the command to start in the user's own environment, with the probe if possible.

    Returns None if the command is to be treated like any other.
    """
    index, mount = program_index(command), SpoolMount(spool)
    names = [PurePath(word).name for word in command[index:]]
    is_nested_run = any(name in engines.NAMES and after == "run" for name, after in pairwise(names))
    name = names[0] if names else ""
    if not (name in RUNTIMES or is_nested_run) or not shutil.which(command[0]):
        return None
    try:
        if name not in apptainer.NAMES:  # Apptainer's containers are its own children.
            mount.open()
        if any(SPOOL_VARIABLE in word for word in command):
            return None  # The user has added the probe.
        if name in WRAPPING_LAUNCHERS:
            return None
        if name not in RUNTIMES:
            warn(f"the probe is not added to a container that {command[0]} starts. {MANUAL_HINT}")
            return None
        if set(str(spool)) & set(':,"'):
            raise CannotAddProbeError(
                f"it cannot mount a path such as {spool}. Set TELEMETRY_SPOOL"
            )
        changed = RUNTIMES[name](command, index, mount)
    except (CannotAddProbeError, OSError) as error:
        warn(f"{name} runs unchanged, and no steps are recorded: {error}.")
        return command
    if changed is None:
        warn(f"the probe is added only where {name} itself starts a new container. {MANUAL_HINT}")
    elif mount.is_marked(DETACHED):
        run_id = shlex.quote(read_facts(spool / RUN_FILE).get("run_id", "latest"))
        warn(f"recording until the container ends. For the verdict: telemetry diagnose {run_id}")
    return changed
