"""Wraps srun's tasks where its forwarding of the environment is not enough.

A task prolog could be set by a variable, but it fails the task on a node that lacks the file.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence

from collectors.containers.command_line import CannotAddProbeError
from collectors.launchers import pyxis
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
FOREIGN_PROGRAM_VARIABLES = ("SLURM_BCAST", "SLURM_CONTAINER", "SRUN_CONTAINER")
FOREIGN_PROGRAM_OPTIONS = ("bcast", "container", "multi-prog")


def _is_srun(command: Sequence[str]) -> bool:
    return bool(command) and os.path.basename(command[0]) == "srun"


def starts_container(command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Tells whether the command is an srun whose tasks run in containers, of pyxis or Slurm's."""
    if not _is_srun(command):
        return False
    options = command[1 : _program_index(command, in_container=True)]
    is_oci = "--container" in (option.partition("=")[0] for option in options) or any(
        name in environment for name in FOREIGN_PROGRAM_VARIABLES if "CONTAINER" in name
    )
    return is_oci or pyxis.starts_container(options, environment)


def split_container_command(
    command: Sequence[str], environment: Mapping[str, str]
) -> tuple[Sequence[str], Sequence[str]]:
    """Returns srun's options and its program, or raises if nothing may go between them."""
    start = _program_index(command, in_container=True)
    if not pyxis.starts_container(command[1:start], environment):
        raise CannotAddProbeError("only the containers of pyxis can be given the probe")
    if ":" in command:
        raise CannotAddProbeError("it starts a heterogeneous job")
    if start is None or any(name in environment for name in FOREIGN_PROGRAM_VARIABLES):
        raise CannotAddProbeError(
            "its program cannot be told from its options. Write each as --name=value, and leave "
            "out --multi-prog and --bcast"
        )
    return command[1:start], command[start:]


def with_tasks_wrapped(
    command: Sequence[str], environment: Mapping[str, str], wrapper: Sequence[str]
) -> Sequence[str]:
    """Inserts `wrapper` before srun's program, where that is both needed and certain to work."""
    start = _program_index(command) if _is_srun(command) else None
    if (
        start is None
        or ":" in command
        or any(name in environment for name in FOREIGN_PROGRAM_VARIABLES)
        or starts_container(command, environment)
    ):
        return command
    options, program = command[1:start], command[start]
    exports = re.findall(r"--export[=\0]([^\0]*)", "\0".join(options))
    inherited = environment.get("SRUN_EXPORT_ENV") or environment.get("SLURM_EXPORT_ENV", "ALL")
    if (exports[-1] if exports else inherited).upper() == "ALL" and _is_python(program):
        return command
    name = job_name_option(program, environment)
    return [command[0], *name, *options, *wrapper, *command[start:]]


def job_name_option(program: str, environment: Mapping[str, str]) -> list[str]:
    """Keeps a new job named after its program. In an allocation, it would rename the tasks."""
    is_named = "SLURM_JOB_ID" in environment or "SLURM_JOB_NAME" in environment
    return [] if is_named else [f"--job-name={os.path.basename(program)}"]


def _program_index(command: Sequence[str], in_container: bool = False) -> int | None:
    """Returns the index of srun's program, or None if an option is unknown.

    With `in_container`, it also knows pyxis's options, and passes over any that has its value.
    """
    valued = [*VALUED.split(), *(pyxis.VALUED if in_container else ())]
    bare = [*BARE.split(), *((*pyxis.BARE, "pty") if in_container else ())]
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
        elif name in valued:
            index += not has_value
        elif name not in bare and not (in_container and has_value and _is_harmless(name)):
            return None
        index += 1
    return index if index < len(command) else None


def _is_harmless(name: str) -> bool:
    """Tells whether an unknown option is none of those that matter, which may be abbreviated."""
    return not any(known.startswith(name) for known in (*FOREIGN_PROGRAM_OPTIONS, *pyxis.VALUED))


def _is_python(program: str) -> bool:
    if os.path.basename(program).startswith("python"):
        return True
    with suppress(OSError), open(shutil.which(program) or "", "rb") as file:
        return re.match(rb"#!.*python", file.readline(256)) is not None
    return False
