"""Accelerate appends its environment to DeepSpeed's file, where ours would outlive the run."""

import os
from collections.abc import Mapping
from pathlib import Path

from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import suppress
from collectors.probe.place import VARIABLE
from collectors.wrapper.command import BOOT


def take_back(environment: Mapping[str, str]) -> None:
    """Leaves the file as it would be without us, given the environment that the job was given."""
    path = Path(environment.get("DS_ENV_FILE", ".deepspeed_env"))
    with suppress(OSError):
        text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
        if f"{VARIABLE}={environment.get(VARIABLE)}\n" not in text:
            return
        for name in (VARIABLE, SPOOL_VARIABLE):
            text = text.replace(f"{name}={environment.get(name)}\n", "")
        # Accelerate adds its own folder to the end of the path.
        path.write_bytes(os.fsencode(text.replace(f"PYTHONPATH={BOOT}:", "PYTHONPATH=")))
