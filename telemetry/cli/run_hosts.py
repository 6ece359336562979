"""Finds which hosts a launcher was given, so that `diagnose` can name any that it lacks."""

from pathlib import Path

from collectors.launchers.commands import LaunchCommand
from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.text.hosts import read_hostfile

LONGEST_LIST = 1 << 15  # In characters.
# For each launcher, the options that list hosts, and those that name a file of them.
OPTIONS = {
    "mpirun": (
        ("-H", "-host", "--host", "-hosts", "--hosts"),
        ("-hostfile", "--hostfile", "-machinefile", "--machinefile", "-f"),
    ),
    "horovodrun": (("-H", "--hosts"), ("-hostfile", "--hostfile")),
    "deepspeed": ((), ("-H", "--hostfile")),
    "accelerate": ((), ("--deepspeed-hostfile", "--mpirun-hostfile")),
    "srun": (("-w", "--nodelist"), ("-F", "--nodefile")),
}


def _hosts(command: LaunchCommand) -> str:
    lists, files = OPTIONS.get(command.launcher or "", ((), ()))
    if listed := command.option(*lists):
        return listed
    if name := command.option(*files):
        with suppress(OSError, TelemetryError):
            if Path(name).is_file():  # Reading a pipe would take the list from the launcher.
                return ",".join(read_hostfile(Path(name)))
        return ""
    part = "JOB" if command.launcher in ("srun", "mpirun") else "STEP"
    return command.variables.get(f"SLURM_{part}_NODELIST", "")


def launch_facts(command: LaunchCommand) -> dict[str, str]:
    hosts = _hosts(command)
    facts = {"launcher": command.launcher, "hosts": len(hosts) <= LONGEST_LIST and hosts}
    return {name: value for name, value in facts.items() if isinstance(value, str) and value}
