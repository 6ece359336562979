"""Turns the command that the user typed into the one that is started."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors import probe
from collectors.containers.commands import calls_container_engine, container_command
from collectors.process import own_environment

BOOT = Path(probe.__file__).with_name("boot")


@dataclass(frozen=True)
class JobCommand:
    """A command and the environment in which to start it."""

    command: Sequence[str]
    environment: Mapping[str, str]
    is_contained: bool = False


def probed_environment(spool: Path) -> dict[str, str]:
    """Returns our environment, with what makes a Python load the probe and write to `spool`."""
    paths = [str(BOOT), os.environ.get("PYTHONPATH")]
    return {
        **own_environment(),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        probe.SPOOL_VARIABLE: str(spool),
    }


def with_probe_added(command: Sequence[str], spool: Path) -> JobCommand:
    """Adds the probe to a command. The run's context and output capture are added later."""
    if contained := container_command(command, spool):
        return JobCommand(contained, own_environment(), is_contained=True)
    # Compose or `exec -e` could put our path in place of the image's.
    if calls_container_engine(command):
        environment = {**own_environment(), probe.SPOOL_VARIABLE: str(spool)}
        return JobCommand(command, environment, is_contained=True)
    return JobCommand(command, probed_environment(spool))
