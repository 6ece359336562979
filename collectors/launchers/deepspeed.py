"""Removes our variables from `.deepspeed_env`, to which Accelerate appends its environment."""

import os
from collections.abc import Mapping
from pathlib import Path

from collectors.probe import SPOOL_VARIABLE
from collectors.probe.faults import suppress
from collectors.probe.location import CONTEXT_VARIABLE, PROFILE_VARIABLE


def clean_env_file(environment: Mapping[str, str], boot: Path) -> None:
    """Restores the file, given the job's environment and the folder that we put on its path."""
    path = Path(environment.get("DS_ENV_FILE", ".deepspeed_env"))
    with suppress(OSError):
        text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
        if f"{CONTEXT_VARIABLE}={environment.get(CONTEXT_VARIABLE)}\n" not in text:
            return
        for name in (CONTEXT_VARIABLE, PROFILE_VARIABLE, SPOOL_VARIABLE):
            text = text.replace(f"{name}={environment.get(name)}\n", "")
        # Accelerate adds its own folder to the end of the path.
        path.write_bytes(os.fsencode(text.replace(f"PYTHONPATH={boot}:", "PYTHONPATH=")))
