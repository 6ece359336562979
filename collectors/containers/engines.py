"""Adds the probe to `docker run` and `podman run`."""

import json
import os
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.containers.hatch import (
    BOOT_INSIDE,
    DETACHED,
    ELSEWHERE,
    PROBE_INSIDE,
    SPOOL_INSIDE,
    Hatch,
)
from collectors.containers.words import Grammar, Options, UnsureError, output_of
from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import suppress
from collectors.wrapper.job import own_environment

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
    words: Sequence[str]  # Up to the subcommand, with any `sudo`.
    has_our_environment: bool
    is_podman: bool  # It may go by the name `docker`.

    def python_path(self, options: Options, image: str) -> str:
        """What the job would have had: `-e` outranks `--env-file`, and that the image."""
        for name, value in options.pairs:
            is_named = name in ("--env-merge", "--unsetenv", "--secret") and PATH in value
            if is_named or name in ("--env-host", "--unsetenv-all"):
                raise UnsureError(f"{name} may change {PATH}")
        for setting in reversed(options.values("--env")):
            if (found := self._given(setting, unsets=not self.is_podman)) is not None:
                return found
        for file in reversed(options.values("--env-file")):
            if not os.path.isfile(file):  # Reading a pipe would empty it.
                raise UnsureError(f"{file} is no plain file, and may set {PATH}")
            text = Path(file).read_text("utf-8-sig", "surrogateescape")
            for line in reversed(text.split("\n")):
                if (found := self._given(line.lstrip(), unsets=False)) is not None:
                    return found
        return "" if options.is_on("--rootfs") else self._of_image(options, image)

    def _given(self, setting: str, unsets: bool) -> str | None:
        name, is_set, value = setting.partition("=")
        if is_set:
            return value if name == PATH else None
        is_pattern = self.is_podman and name.endswith("*") and PATH.startswith(name[:-1])
        if name != PATH and not is_pattern:
            return None
        if not self.has_our_environment:
            raise UnsureError(f"it takes {PATH} from an environment that is not ours")
        return os.environ.get(PATH, "" if unsets else None)

    def _of_image(self, options: Options, image: str) -> str:
        inspect = (*self.words, "image", "inspect", "--format", "{{json .Config.Env}}", "--", image)
        [policy] = options.values("--pull")[-1:] or ["missing"]
        found = output_of(*inspect) if policy in ("missing", "never") else None
        if found is None and policy != "never":
            # As `run` would have, a moment later. Its progress is no part of the job's output.
            flags = [f"{name}={value}" for name, value in options.pairs if name in PULL_OPTIONS]
            pull = [*self.words, "pull", *flags, "--", image]
            subprocess.run(pull, env=own_environment(), stdin=subprocess.DEVNULL, stdout=STDERR)
            found = output_of(*inspect)
        with suppress(ValueError):
            settings = (setting.partition("=") for setting in json.loads(found or "") or ())
            return str({name: value for name, _, value in settings}.get(PATH, ""))
        raise UnsureError(f"the {PATH} of {image} cannot be read")


def _local_engine(words: Sequence[str], has_our_environment: bool, hatch: Hatch) -> _Engine:
    """By its host's name, which also gives away a virtual machine, or a socket that was lent."""
    try:
        info = json.loads(output_of(*words, "info", "--format", "{{json .}}") or "")
        host = info["host"]["hostname"] if "host" in info else info["Name"]
    except (ValueError, KeyError, TypeError):
        host = ""
    if not host:
        raise UnsureError("its `info` does not answer")
    if host != socket.gethostname():
        hatch.mark(ELSEWHERE)
        raise UnsureError(f"its containers run on {host}. Put `telemetry run` there")
    return _Engine(words, has_our_environment, "host" in info)


def with_probe(command: Sequence[str], program: int, hatch: Hatch) -> list[str] | None:
    """None for any subcommand but `run`."""
    subcommand = Grammar([command[program]]).read(command, program + 1).operand
    start = subcommand + 1 + (command[subcommand] == "container")
    if list(command[start - 1 : start]) != ["run"]:
        return None
    engine = _local_engine(command[:subcommand], program == 0, hatch)
    options = Grammar([command[program], "run"]).read(command, start)
    if engine.is_podman and options.values("--restart")[-1:] not in ([], ["no"], ["never"]):
        raise UnsureError("it could not restart a container once our mounts are gone")
    paths = [BOOT_INSIDE, engine.python_path(options, command[options.operand])]
    hatch.fill()
    if options.is_on("--detach"):
        hatch.mark(DETACHED)
    label = ",z" if SELINUX.exists() else ""  # Only our own copies are relabelled.
    added = [
        f"--volume={hatch.probe}:{PROBE_INSIDE}:ro{label}",
        f"--volume={hatch.steps}:{SPOOL_INSIDE}:rw{label}",
        f"--env={SPOOL_VARIABLE}={SPOOL_INSIDE}",
        f"--env={PATH}={':'.join(filter(None, paths))}",
    ]
    return [*command[: options.end], *added, *command[options.end :]]
