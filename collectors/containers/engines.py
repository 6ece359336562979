"""Adds the probe to `docker run` and `podman run`."""

import json
import os
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.containers.command_line import (
    CannotAddProbeError,
    OptionParser,
    ParsedOptions,
    output_of,
)
from collectors.containers.spool_mount import (
    BOOT_INSIDE,
    DETACHED,
    PROBE_INSIDE,
    REMOTE_ENGINE,
    SPOOL_INSIDE,
    SpoolMount,
)
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import suppress
from collectors.probe.location import PROFILE_VARIABLE
from collectors.process import own_environment

NAMES = ("docker", "podman", "nvidia-docker")
PATH = "PYTHONPATH"
PULL_OPTIONS = (
    "--platform",
    "--arch",
    "--os",
    "--variant",
    "--authfile",
    "--tls-verify",
    "--quiet",
)
SELINUX = Path("/sys/fs/selinux/enforce")
STDERR = 2


@dataclass(frozen=True)
class _Engine:
    prefix: Sequence[str]  # Up to the subcommand, with any `sudo`.
    has_our_environment: bool
    is_podman: bool  # It may go by the name `docker`.

    def python_path(self, options: ParsedOptions, image: str) -> str:
        """Returns the PYTHONPATH that the job would have had without us.

        `-e` overrides `--env-file`, which overrides the image.
        """
        for name, value in options.pairs:
            is_named = name in ("--env-merge", "--unsetenv", "--secret") and PATH in value
            if is_named or name in ("--env-host", "--unsetenv-all"):
                raise CannotAddProbeError(f"{name} may change {PATH}")
        for setting in reversed(options.values("--env")):
            if (found := self._path_set_by(setting, unsets=not self.is_podman)) is not None:
                return found
        for file in reversed(options.values("--env-file")):
            if not os.path.isfile(file):  # Reading a pipe would empty it.
                raise CannotAddProbeError(f"{file} is no plain file, and may set {PATH}")
            text = Path(file).read_text("utf-8-sig", "surrogateescape")
            for line in reversed(text.split("\n")):
                if (found := self._path_set_by(line.lstrip(), unsets=False)) is not None:
                    return found
        return "" if options.is_on("--rootfs") else self._path_of_image(options, image)

    def _path_set_by(self, setting: str, unsets: bool) -> str | None:
        """Returns the PYTHONPATH that one `NAME[=VALUE]` sets, or None if it sets none."""
        name, is_set, value = setting.partition("=")
        if is_set:
            return value if name == PATH else None
        is_pattern = self.is_podman and name.endswith("*") and PATH.startswith(name[:-1])
        if name != PATH and not is_pattern:
            return None
        if not self.has_our_environment:
            raise CannotAddProbeError(f"it takes {PATH} from an environment that is not ours")
        return os.environ.get(PATH, "" if unsets else None)

    def _path_of_image(self, options: ParsedOptions, image: str) -> str:
        inspect = (
            *self.prefix,
            "image",
            "inspect",
            "--format",
            "{{json .Config.Env}}",
            "--",
            image,
        )
        [policy] = options.values("--pull")[-1:] or ["missing"]
        found = output_of(*inspect) if policy in ("missing", "never") else None
        if found is None and policy != "never":
            # `run` would pull it a moment later. Keep the progress out of the job's output.
            flags = [f"{name}={value}" for name, value in options.pairs if name in PULL_OPTIONS]
            pull = [*self.prefix, "pull", *flags, "--", image]
            subprocess.run(pull, env=own_environment(), stdin=subprocess.DEVNULL, stdout=STDERR)
            found = output_of(*inspect)
        with suppress(ValueError):
            settings = (setting.partition("=") for setting in json.loads(found or "") or ())
            return str({name: value for name, _, value in settings}.get(PATH, ""))
        raise CannotAddProbeError(f"the {PATH} of {image} cannot be read")


def _local_engine(prefix: Sequence[str], has_our_environment: bool, mount: SpoolMount) -> _Engine:
    """Describes the engine, and raises CannotAddProbeError unless it runs on this host.

    It compares host names, which also detects a virtual machine or a forwarded socket.
    """
    try:
        info = json.loads(output_of(*prefix, "info", "--format", "{{json .}}") or "")
        host = info["host"]["hostname"] if "host" in info else info["Name"]
    except (ValueError, KeyError, TypeError):
        host = ""
    if not host:
        raise CannotAddProbeError("its `info` does not answer")
    if host != socket.gethostname():
        mount.mark(REMOTE_ENGINE)
        raise CannotAddProbeError(f"its containers run on {host}. Put `telemetry run` there")
    return _Engine(prefix, has_our_environment, "host" in info)


def with_probe(command: Sequence[str], program: int, mount: SpoolMount) -> list[str] | None:
    """Returns the command with the probe added, or None for any subcommand but `run`."""
    subcommand = OptionParser([command[program]]).parse(command, program + 1).operand
    start = subcommand + 1 + (command[subcommand] == "container")
    if list(command[start - 1 : start]) != ["run"]:
        return None
    engine = _local_engine(command[:subcommand], program == 0, mount)
    options = OptionParser([command[program], "run"]).parse(command, start)
    if engine.is_podman and options.values("--restart")[-1:] not in ([], ["no"], ["never"]):
        raise CannotAddProbeError("it could not restart a container once our mounts are gone")
    paths = [BOOT_INSIDE, engine.python_path(options, command[options.operand])]
    mount.populate()
    if options.is_on("--detach"):
        mount.mark(DETACHED)
    label = ",z" if SELINUX.exists() else ""  # Only our own copies are relabelled.
    added = [
        f"--volume={mount.probe}:{PROBE_INSIDE}:ro{label}",
        f"--volume={mount.steps}:{SPOOL_INSIDE}:rw{label}",
        f"--env={SPOOL_VARIABLE}={SPOOL_INSIDE}",
        f"--env={PATH}={':'.join(filter(None, paths))}",
    ]
    if steps := os.environ.get(PROFILE_VARIABLE):
        added.append(f"--env={PROFILE_VARIABLE}={steps}")
    return [*command[: options.end], *added, *command[options.end :]]
