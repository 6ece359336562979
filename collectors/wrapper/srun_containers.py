"""Adds the probe and the recorder to the containers that srun starts through pyxis.

A task is inside its container from its first instruction, so all that a node needs is mounted.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from collectors.containers.command_line import CannotAddProbeError
from collectors.launchers import openmpi, pyxis, slurm
from collectors.probe.faults import suppress, warn
from collectors.probe.location import CONTEXT_VARIABLE, IN_CONTAINER, PROFILE_VARIABLE
from collectors.probe.run_context import RunContext
from collectors.probe.timeouts import call_with_timeout
from collectors.stacks.py_spy import SamplingError, find_py_spy
from collectors.storage.recording import make_runs_folder

INSIDE = "/.telemetry"
LIBRARIES, PYTHON, SPOOL_ROOT = f"{INSIDE}/lib", f"{INSIDE}/python", f"{INSIDE}/tmp"
BOOT = f"{LIBRARIES}/collectors/probe/boot"
MOUNTABLE = re.compile(r"[\w@%+=~./-]+")  # Pyxis splits at `:` and `,`, and then uses a shell.
OPTIONAL = "nofail+silent"  # A node that lacks the source must still start its container.
WITHOUT_PROBE = "`--log -` reads the steps from the job's output instead."
# The image's PYTHONPATH is known only inside. With --container-env, ours would replace it.
SCRIPT = """if ! [ -d {boot} ] || ! [ -d {spool} ]
then missing="its container lacks our mounts. One that is running already takes none, so wrap \\
the srun that starts it. Otherwise install telemetry at the same path on all nodes"
elif ! [ -d {runs} ]
then missing="it lacks the recording. Set TELEMETRY_HOME to a folder that the nodes share"
else missing=
export PYTHONPATH={boot}"${{PYTHONPATH:+:$PYTHONPATH}}" {variables}
fi
[ -z "$missing" ] || [ "$SLURM_LOCALID" != 0 ] ||
echo "telemetry: no steps are recorded on $SLURMD_NODENAME, as $missing." >&2
command -v "$1" >/dev/null || ! [ -x "./$1" ] || {{ program=./$1; shift; set -- "$program" "$@"; }}
exec {restored} "$@"
"""
SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
CARRIER = "TELEMETRY_CARRIED_"


def carriers(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns variables that hold those which dash drops, such as bash's exported functions."""
    dropped = sorted(name for name in environment if not SHELL_NAME.fullmatch(name))
    return {f"{CARRIER}{n}": f"{name}={environment[name]}" for n, name in enumerate(dropped)}


def _restoring(environment: Mapping[str, str], program: str) -> str:
    """Returns the words that set those again. `env` would take a program with `=` for one."""
    names = carriers(environment) if "=" not in program else {}
    words = [*(f"-u {name}" for name in names), "--", *(f'${{{n}+"${n}"}}' for n in names)]
    return " ".join(["/usr/bin/env", *words]) if names else ""


def with_probe(
    command: Sequence[str], environment: Mapping[str, str], context: RunContext, home: Path
) -> Sequence[str]:
    """Returns an srun command with the probe in its containers, or else warns and leaves it."""
    try:
        options, program = slurm.split_container_command(command, environment)
        mounts = [_mount(*each) for each in _mounted(Path(context.spool_root), home)]
        call_with_timeout(lambda: make_runs_folder(home), home)
    except (CannotAddProbeError, OSError) as error:
        warn(f"srun runs unchanged, and no steps are recorded: {error}. {WITHOUT_PROBE}")
        return command
    script = _script(context, home, environment, program[0])
    return [
        command[0],
        *slurm.job_name_option(program[0], environment),
        *pyxis.with_mounts(options, environment, mounts),
        *("/bin/sh", "-c", script, openmpi.NAME),
        *program,
    ]


def _mounted(spool_root: Path, home: Path) -> Iterator[tuple[object, object, bool]]:
    """Yields each mount's source and target, and whether it is written to."""
    yield spool_root, SPOOL_ROOT, True
    yield home / "runs", home / "runs", True  # The spool's files name it, and are read outside.
    for spec in map(find_spec, ("collectors", "psutil", "pynvml")):
        if spec and spec.origin:
            path = Path(spec.origin).parent if spec.parent else Path(spec.origin)
            yield path, f"{LIBRARIES}/{path.name}", False
    with suppress(SamplingError):
        yield find_py_spy(), f"{LIBRARIES}/py-spy", False
    if sys.base_prefix != "/usr":  # A distribution's Python needs that distribution's libraries.
        yield sys.base_prefix, PYTHON, False


def _mount(source: object, target: object, is_written: bool) -> str:
    if not MOUNTABLE.fullmatch(str(source)):
        raise CannotAddProbeError(f"pyxis cannot mount a path such as {source}")
    return f"{source}:{target}:{OPTIONAL if is_written else f'ro+{OPTIONAL}'}"


def _script(context: RunContext, home: Path, environment: Mapping[str, str], program: str) -> str:
    inside = context._replace(
        home=str(home),
        spool_root=SPOOL_ROOT,
        python=f"{PYTHON}/bin/python{sys.version_info.major}.{sys.version_info.minor}",
        entry=f"{LIBRARIES}/collectors/wrapper/{os.path.basename(context.entry)}",
        libraries=LIBRARIES,
        location=IN_CONTAINER,
    )
    variables = {
        CONTEXT_VARIABLE: inside.encoded(),
        "TELEMETRY_SPOOL": SPOOL_ROOT,
        PROFILE_VARIABLE: environment.get(PROFILE_VARIABLE),
    }
    settings = (f"{name}={shlex.quote(value)}" for name, value in variables.items() if value)
    runs = shlex.quote(str(home / "runs"))
    return SCRIPT.format(
        boot=BOOT,
        spool=SPOOL_ROOT,
        runs=runs,
        variables=" ".join(settings),
        restored=_restoring(environment, program),
    )
