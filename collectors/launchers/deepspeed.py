"""Accelerate appends its environment to DeepSpeed's file, where ours would outlive the run."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from collectors.probe.ticket import VARIABLE


def take_back(environment: Mapping[str, str]) -> None:
    """Leaves the file as it would be without us, given the environment that the job was given."""

    def line(name: str, value: str | None) -> bytes:
        return os.fsencode(f"{name}={value}\n") if value else b""

    path = Path(environment.get("DS_ENV_FILE", ".deepspeed_env"))
    ours = {
        line(name, value): line(name, os.environ.get(name))
        for name, value in environment.items()
        if os.environ.get(name) != value
    }
    with suppress(OSError):
        lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
        if line(VARIABLE, environment[VARIABLE]) in lines:
            path.write_bytes(b"".join(ours.get(each, each) for each in lines))
