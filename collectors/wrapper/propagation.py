"""Passes a run's context from its first wrapper to every task that a launcher starts.

A Python needs only the context's variable and PYTHONPATH, which most launchers forward. Any other
task, and any under Open MPI, which forwards neither, is started through a few lines of shell.
"""

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from collectors.launchers import openmpi, slurm
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.location import CONTEXT_VARIABLE, PROFILE_VARIABLE, current_location
from collectors.probe.run_context import RunContext
from collectors.process import own_environment
from collectors.storage.recording import default_home
from collectors.storage.spool import RunSpool, spool_root
from collectors.wrapper import srun_containers
from collectors.wrapper.command import JobCommand

# -p keeps it from running the user's BASH_ENV. Unlike dash, it passes on exported functions.
SHELL = ("/bin/bash", "--norc", "-p", "-c")
# The script looks for the program where srun and mpirun do, then runs it under a wrapper. It runs
# it plainly on a node with no telemetry, and in a batch job that merely inherited the script.
SCRIPT = """export {variables}
if [[ $1 != */* && $OMPI_exec_path ]] && _found=$(PATH=$OMPI_exec_path type -P -- "$1")
then set -- "$_found" "${{@:2}}"
elif ! type -P -- "$1" >/dev/null && [[ -x ./$1 ]]
then set -- "./$1" "${{@:2}}"
fi
[[ $ENVIRONMENT = BATCH && $SLURM_JOB_ID != {job} ]] && exec "$@"
{ours} check </dev/null &>/dev/null && exec {ours} wrap "$@"
for _found in ~/.local/bin/telemetry telemetry
do [[ $("$_found" run -h 2>&1 </dev/null) = *--run-id* ]] && exec "$_found" run -- "$@"
done
exec "$@"
"""


def new_context(run_id: str, spool: RunSpool, home: Path) -> RunContext:
    """Returns the context of a run that begins with this wrapper."""
    specs = map(find_spec, ("psutil", "pynvml"))
    paths = (Path(spec.origin) for spec in specs if spec and spec.origin)
    libraries = (str(path.parents[path.name == "__init__.py"]) for path in paths)
    is_named = any(map(os.environ.get, ("TELEMETRY_HOME", "XDG_DATA_HOME")))
    return RunContext(
        run_id=run_id,
        origin=spool.origin(),
        home=str(home) if is_named else "",
        spool_root=str(spool_root()),
        python=sys.executable,
        entry=str(Path(__file__).with_name("entry.py")),
        libraries=os.pathsep.join(dict.fromkeys(libraries)),
        slurm_job=os.environ.get("SLURM_JOB_ID", ""),
        location=current_location(),
    )


def folder_for(variable: str, inherited: str | None) -> Path | None:
    """Returns the first wrapper's folder, or None if `variable` names one for this node."""
    return (
        Path(inherited) if inherited and not os.path.isabs(os.environ.get(variable, "")) else None
    )


def home_for(outer: RunContext | None) -> Path:
    return folder_for("TELEMETRY_HOME", outer and outer.home) or default_home()


def outer_context() -> RunContext | None:
    """Returns the context of an enclosing wrapper, unless that has ended, as can be under tmux."""
    context = RunContext.from_environment()
    spool = RunSpool(Path(os.environ.get(SPOOL_VARIABLE, "")))
    if (
        context
        and context.location == current_location()
        and spool.folder.name.endswith(context.origin)
    ):
        return context if os.access(spool.folder, os.W_OK) and spool.is_live() else None
    return context


def with_context(start: JobCommand, context: RunContext) -> JobCommand:
    """Returns the command and environment with which a launcher passes the context to its tasks."""
    context = context._replace(location=current_location())
    if slurm.starts_container(start.command, start.environment):
        own = own_environment()  # Our path would take the place of an image's that has none.
        inside = srun_containers.with_probe(start.command, own, context, home_for(context))
        carriers = srun_containers.carriers(own) if inside is not start.command else {}
        return JobCommand(inside, {**own, **carriers})
    environment = {**start.environment, CONTEXT_VARIABLE: context.encoded()}
    if start.is_contained or not os.access(SHELL[0], os.X_OK):  # An image may have no such shell.
        kept = {name: value for name, value in environment.items() if not openmpi.is_ours(value)}
        return JobCommand(start.command, kept)
    ours = shlex.join([context.python, "-E", context.entry])
    job = shlex.quote(context.slurm_job)
    names = [name for name in (CONTEXT_VARIABLE, PROFILE_VARIABLE) if name in environment]
    variables = " ".join(f"{name}={shlex.quote(environment[name])}" for name in names)
    script = SCRIPT.format(variables=variables, ours=ours, job=job)
    command = slurm.with_tasks_wrapped(start.command, environment, [*SHELL, script, openmpi.NAME])
    return JobCommand(
        command, {**environment, **openmpi.agent_variables(SHELL, script, environment)}
    )
