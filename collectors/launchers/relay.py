"""Carries a run from its first wrapper to every task that a launcher starts.

A Python needs only the ticket and PYTHONPATH, which most launchers forward. Any other task, and any
under Open MPI, which forwards neither, is started through a few lines of shell.
"""

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from collectors.launchers import openmpi, slurm
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.place import VARIABLE, place
from collectors.probe.ticket import Ticket
from collectors.storage.recording import default_home
from collectors.storage.spool import RunSpool, spool_root
from collectors.wrapper.command import Start

# -p keeps it from running the user's BASH_ENV. Unlike dash, it passes on exported functions.
SHELL = ("/bin/bash", "--norc", "-p", "-c")
# It looks for the program where both launchers do. That is all where a node has no telemetry,
# and in a batch job that inherited these lines by being submitted under a wrapper.
SCRIPT = """export {variable}={ticket}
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


def issue(run_id: str, spool: RunSpool, home: Path) -> Ticket:
    specs = map(find_spec, ("psutil", "pynvml"))
    paths = (Path(spec.origin) for spec in specs if spec and spec.origin)
    libraries = (str(path.parents[path.name == "__init__.py"]) for path in paths)
    is_named = any(map(os.environ.get, ("TELEMETRY_HOME", "XDG_DATA_HOME")))
    return Ticket(
        run_id=run_id,
        origin=spool.origin(),
        home=str(home) if is_named else "",
        spool_root=str(spool_root()),
        python=sys.executable,
        entry=str(Path(__file__).with_name("entry.py")),
        libraries=os.pathsep.join(dict.fromkeys(libraries)),
        slurm_job=os.environ.get("SLURM_JOB_ID", ""),
        place=place(),
    )


def folder_for(variable: str, ticketed: str | None) -> Path | None:
    """The first wrapper's folder, unless the user has named one for this node."""
    return Path(ticketed) if ticketed and not os.path.isabs(os.environ.get(variable, "")) else None


def home_for(outer: Ticket | None) -> Path:
    return folder_for("TELEMETRY_HOME", outer and outer.home) or default_home()


def outer_ticket() -> Ticket | None:
    """That of a wrapper further out, unless it has ended and left us behind, as in tmux."""
    ticket = Ticket.received()
    spool = RunSpool(Path(os.environ.get(SPOOL_VARIABLE, "")))
    if ticket and ticket.place == place() and spool.folder.name.endswith(ticket.origin):
        return ticket if os.access(spool.folder, os.W_OK) and spool.is_live() else None
    return ticket


def relayed(start: Start, ticket: Ticket) -> Start:
    ticket = ticket._replace(place=place())
    environment = {**start.environment, VARIABLE: ticket.encoded()}
    if start.is_contained or not os.access(SHELL[0], os.X_OK):  # An image may have no such shell.
        kept = {name: value for name, value in environment.items() if not openmpi.is_ours(value)}
        return Start(start.command, kept)
    ours = shlex.join([ticket.python, "-E", "-P", ticket.entry])
    job = shlex.quote(ticket.slurm_job)
    script = SCRIPT.format(variable=VARIABLE, ticket=ticket.encoded(), ours=ours, job=job)
    command = slurm.with_tasks_wrapped(start.command, environment, [*SHELL, script, openmpi.NAME])
    return Start(command, {**environment, **openmpi.agent_variables(SHELL, script, environment)})
