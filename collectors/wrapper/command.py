"""Turns the command that the user typed into the one that is started."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors import probe
from collectors.containers.commands import calls_container_engine, container_command
from collectors.probe.faults import warn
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


def _submits_ray_job(command: Sequence[str]) -> bool:
    return os.path.basename(command[0]) == "ray" and list(command[1:3]) == ["job", "submit"]


def with_probe_added(command: Sequence[str], spool: Path) -> JobCommand:
    """Adds the probe to a command. The run's context and output capture are added later."""
    if _submits_ray_job(command):
        warn(
            "this only submits the job, so no steps are recorded. Wrap its entry point instead: "
            "ray job submit -- telemetry run -- python train.py"
        )
    if contained := container_command(command, spool):
        return JobCommand(contained, own_environment(), is_contained=True)
    # Compose or `exec -e` could put our path in place of the image's.
    if calls_container_engine(command):
        environment = {**own_environment(), probe.SPOOL_VARIABLE: str(spool)}
        return JobCommand(command, environment, is_contained=True)
    return JobCommand(command, probed_environment(spool))
