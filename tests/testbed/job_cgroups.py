"""Processes in real cgroups that are named as the kubelet and Slurm name theirs."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.testbed.troubles import running


def hierarchy():
    """Returns where cgroup v2 is mounted."""
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    return next((Path(each[1]) for each in mounts if each[2] == "cgroup2"), None)


def pod_group(uid):
    return f"kubepods-burstable-pod{uid.replace('-', '_')}.slice/cri-containerd-1.scope"


@contextmanager
def in_group(name, command, **options):
    top = hierarchy() / f"telemetry-test-{os.getpid()}"
    (top / name).mkdir(parents=True)
    joining = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', top / name]
    try:
        with running(subprocess.Popen([*joining, *command], **options)) as process:
            yield process
    finally:
        for group in (top / name, *(top / name).parents):
            if group.is_relative_to(top):
                with suppress(OSError):  # Another job may still be in it.
                    group.rmdir()
