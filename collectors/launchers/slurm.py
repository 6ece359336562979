"""Wraps srun's tasks where its forwarding of the environment is not enough.

A task prolog could be set by a variable, but it fails the task on a node that lacks the file.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence

from collectors.probe.faults import suppress

# Of srun(1). A line with any other option, such as a plug-in's, is left as it is.
SHORT_VALUED, SHORT_OPTIONAL = "ABCDFGJLMNSTWbcdeimnopqrtwx", "IKk"
VALUED = """accel-bind account acctg-freq bb bbf begin chdir cluster-constraint clusters comment
constraint core-spec cores-per-socket cpu-bind cpu-freq cpus-per-gpu cpus-per-task deadline
delay-boot dependency distribution epilog error exclude export extra-node-info gid gpu-bind gpu-freq
gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group hint input job-name jobid
licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi msg-timeout
network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node
ntasks-per-socket open-mode output partition power prefer priority profile prolog qos relative
reservation signal slurmd-debug sockets-per-node switches task-epilog task-prolog thread-spec
threads threads-per-core time time-min tmp tres-bind tres-per-task uid wait wckey"""
BARE = """contiguous disable-status exact exclusive hold immediate kill-on-bad-exit label nice
no-allocate no-kill overcommit overlap oversubscribe preserve-env propagate quiet quit-on-interrupt
reboot resv-ports spread-job unbuffered use-min-nodes verbose x11"""
# With these the program is not one of the node's own, and a shell there may be neither.
FOREIGN_PROGRAM_VARIABLES = re.compile(
    r"SLURM_BCAST|SLURM_CONTAINER|PYXIS_CONTAINER_IMAGE|.*_container_image"
)


def with_tasks_wrapped(
    command: Sequence[str], environment: Mapping[str, str], wrapper: Sequence[str]
) -> Sequence[str]:
    """Inserts `wrapper` before srun's program, where that is both needed and certain to work."""
    start = _program_index(command) if os.path.basename(command[0]) == "srun" else None
    if (
        start is None
        or ":" in command
        or any(map(FOREIGN_PROGRAM_VARIABLES.fullmatch, environment))
    ):
        return command
    options, program = command[1:start], command[start]
    exports = re.findall(r"--export[=\0]([^\0]*)", "\0".join(options))
    exported = exports[-1] if exports else environment.get("SLURM_EXPORT_ENV", "ALL")
    if exported.upper() == "ALL" and _is_python(program):
        return command
    # A new job is named after its program. In an allocation the flag would rename the job's tasks.
    is_named = "SLURM_JOB_ID" in environment or "SLURM_JOB_NAME" in environment
    name = [] if is_named else [f"--job-name={os.path.basename(program)}"]
    return [command[0], *name, *options, *wrapper, *command[start:]]


def _program_index(command: Sequence[str]) -> int | None:
    """Returns the index of srun's program, or None if an option is unknown."""
    index = 1
    while index < len(command) and (argument := command[index]).startswith("-"):
        if argument == "--":
            index += 1
            break
        name, has_value, _ = argument[2:].replace("_", "-").partition("=")
        if not argument.startswith("--"):
            rest = argument[1:].lstrip("EHOQXZlsuv")
            if rest and rest[0] not in SHORT_VALUED + SHORT_OPTIONAL:
                return None
            index += len(rest) == 1 and rest in SHORT_VALUED
        elif name in VALUED.split():
            index += not has_value
        elif name not in BARE.split():
            return None
        index += 1
    return index if index < len(command) else None


def _is_python(program: str) -> bool:
    if os.path.basename(program).startswith("python"):
        return True
    with suppress(OSError), open(shutil.which(program) or "", "rb") as file:
        return re.match(rb"#!.*python", file.readline(256)) is not None
    return False
