"""Makes the spool of a Slurm job that has no wrapper, as a rank ends its first step.

The task prolog turns this on. The node's collector serves the run, and measures it from outside.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from .faults import suppress
from .folder_locks import is_guarded, lock_folder
from .identity import LAUNCHERS
from .location import USUAL_PORTS, slurm_job, slurm_step
from .owned_file import move_descriptor_up
from .records import FORMAT
from .run_folders import (
    KEEP_SECONDS,
    RUN_FILE,
    file_name,
    make_readable_folder,
    publish,
    user_folder,
)

RENDEZVOUS_VARIABLES = ("MASTER_PORT", "HOROVOD_GLOO_RENDEZVOUS_PORT", "PMIX_NAMESPACE")
LONGEST_RENDEZVOUS = 64


def run_id_for(rank: Mapping[str, Any], variables: Mapping[str, str]) -> str:
    """Returns an id on which the ranks of one training agree, given a steps file's header.

    It names the Slurm step, unless another launcher may have spread the ranks over several steps,
    as mpirun does.
    """
    ids, size = rank["job"], rank["world_size"]
    has_other_launcher = any(name in variables for name, _ in LAUNCHERS[:-1])
    is_on_one_node = str(size) in ("1", variables.get("LOCAL_WORLD_SIZE"))
    is_one_step = "SLURM_STEP_ID" in ids or is_on_one_node or not has_other_launcher
    name = (is_one_step and slurm_step(variables)) or slurm_job(variables)
    place = next(filter(None, map(ids.get, RENDEZVOUS_VARIABLES)), "")[:LONGEST_RENDEZVOUS]
    return name if place in USUAL_PORTS else f"{name}-{place}"


def open_job_spool(root: str, run_id: str, is_alone: bool, started: float) -> str:
    """Returns the folder in which the rank's peers on this node write, or else a new one.

    A process with no peers gets `-2`, `-3`... after its id while others of that id are at work.
    """
    user, node = user_folder(Path(root)), os.uname().nodename
    with _exclusive(user):
        for number in count(1):
            name = run_id if number == 1 else f"{run_id}-{number}"
            prefix = f"{file_name(name)}@{file_name(node)}@"
            in_use = [folder for folder in user.glob(f"{prefix}*") if is_guarded(folder)]
            if not (in_use and is_alone):
                break
        folder = in_use[0] if in_use else user / f"{prefix}{time.time_ns()}"
        if not in_use:
            make_readable_folder(folder)
            # With `pod`, the collector knows that no recorder measures the run.
            facts = {"run_id": name, "node": node, "started": started, "pod": True}
            publish(folder / RUN_FILE, json.dumps({"format": FORMAT, **facts}).encode() + b"\n")
        move_descriptor_up(lock_folder(folder, fcntl.LOCK_SH))  # Held until the process ends.
    if not in_use:
        _remove_old_spools(user)
    return str(folder)


@contextmanager
def _exclusive(user: Path) -> Iterator[None]:
    """Holds the lock under which wrappers, too, choose their folders."""
    descriptor = os.open(user / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child that was forked meanwhile has a copy.
        os.close(descriptor)


def _remove_old_spools(user: Path) -> None:
    """Removes this user's ended spools, but not a wrapper's, which may hold uncopied steps."""
    for folder in user.glob("*@*@*"):
        with suppress(OSError, ValueError, AttributeError):
            newest = max(path.lstat().st_mtime for path in [folder, *folder.iterdir()])
            is_old = time.time() - newest > KEEP_SECONDS and not is_guarded(folder)
            if is_old and json.loads((folder / RUN_FILE).read_bytes()).get("pod"):
                shutil.rmtree(folder)
