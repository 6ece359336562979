"""Turns the command that the user typed into the one that is started."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors import probe
from collectors.containers.commands import asks_an_engine, container_command
from collectors.wrapper.job import own_environment

BOOT = Path(probe.__file__).with_name("boot")


@dataclass(frozen=True)
class Start:
    command: Sequence[str]
    environment: Mapping[str, str]
    is_contained: bool = False


def probed_environment(spool: Path) -> dict[str, str]:
    paths = [str(BOOT), os.environ.get("PYTHONPATH")]
    return {
        **own_environment(),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        probe.SPOOL_VARIABLE: str(spool),
    }


def prepared(command: Sequence[str], spool: Path) -> Start:
    """Adds the probe. The relay to launchers' tasks, and a tap on the output, are added later."""
    if contained := container_command(command, spool):
        return Start(contained, own_environment(), is_contained=True)
    if asks_an_engine(command):  # Compose or `exec -e` could put our path in place of the image's.
        environment = {**own_environment(), probe.SPOOL_VARIABLE: str(spool)}
        return Start(command, environment, is_contained=True)
    return Start(command, probed_environment(spool))
