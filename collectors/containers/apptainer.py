"""Adds the probe to Apptainer's and Singularity's `exec`, `run`, `shell` and `test`."""

import os
from collections.abc import Sequence

from collectors.containers.hatch import BOOT_INSIDE, PROBE_INSIDE, SPOOL_INSIDE, Hatch
from collectors.containers.words import Grammar, UnsureError
from collectors.probe import SPOOL_VARIABLE

NAMES = ("apptainer", "singularity")
SUBCOMMANDS = ("exec", "run", "shell", "test")
# The scripts there are read in order, so this one comes after the image's settings and the user's.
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


def with_probe(command: Sequence[str], program: int, hatch: Hatch) -> list[str] | None:
    """None for a subcommand that runs no job."""
    subcommand = Grammar([command[program]]).read(command, program + 1).operand
    if command[subcommand] not in SUBCOMMANDS:
        return None
    options = Grammar([command[program], command[subcommand]]).read(command, subcommand + 1)
    if command[options.operand].startswith("instance://"):
        return None
    if options.is_on("--writable"):
        raise UnsureError("with --writable it cannot make a place for a mount")
    hatch.fill()
    script = hatch.folder / f"environment-{os.getpid()}.sh"
    script.write_text(SCRIPT)
    script.chmod(0o644)
    added = [
        f"--bind={hatch.probe}:{PROBE_INSIDE}:ro",
        f"--bind={hatch.steps}:{SPOOL_INSIDE}",
        f"--bind={script}:{SCRIPT_INSIDE}:ro",
    ]
    return [*command[: options.end], *added, *command[options.end :]]
