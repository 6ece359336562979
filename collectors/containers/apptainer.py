"""Adds the probe to Apptainer's and Singularity's `exec`, `run`, `shell` and `test`."""

import os
from collections.abc import Sequence

from collectors.containers.command_line import CannotAddProbeError, OptionParser
from collectors.containers.spool_mount import BOOT_INSIDE, PROBE_INSIDE, SPOOL_INSIDE, SpoolMount
from collectors.probe import SPOOL_VARIABLE

NAMES = ("apptainer", "singularity")
SUBCOMMANDS = ("exec", "run", "shell", "test")
# That folder's scripts run in order, so this one comes after the image's settings and the user's.
SCRIPT_INSIDE = "/.singularity.d/env/zz-telemetry.sh"
# The host's variables are hidden from those scripts, and `restore_env` then brings back the ones
# that are still unset. Where there is no such function, the job keeps its path and gets no probe.
SCRIPT = f"""\
if telemetry_path=$(restore_env 2>/dev/null; command -v restore_env >/dev/null &&
    printf %s "${{PYTHONPATH:+:$PYTHONPATH}}")
then
    export PYTHONPATH="{BOOT_INSIDE}$telemetry_path" {SPOOL_VARIABLE}={SPOOL_INSIDE}
fi
"""


def with_probe(command: Sequence[str], program: int, mount: SpoolMount) -> list[str] | None:
    """Returns the command with the probe added, or None for a subcommand that runs no job."""
    subcommand = OptionParser([command[program]]).parse(command, program + 1).operand
    if command[subcommand] not in SUBCOMMANDS:
        return None
    options = OptionParser([command[program], command[subcommand]]).parse(command, subcommand + 1)
    if command[options.operand].startswith("instance://"):
        return None
    if options.is_on("--writable"):
        raise CannotAddProbeError("with --writable it cannot make a place for a mount")
    mount.populate()
    script = mount.folder / f"environment-{os.getpid()}.sh"
    script.write_text(SCRIPT)
    script.chmod(0o644)
    added = [
        f"--bind={mount.probe}:{PROBE_INSIDE}:ro",
        f"--bind={mount.steps}:{SPOOL_INSIDE}",
        f"--bind={script}:{SCRIPT_INSIDE}:ro",
    ]
    return [*command[: options.end], *added, *command[options.end :]]
