"""Finds a process's cgroups in the file system."""

from functools import lru_cache
from pathlib import Path, PurePosixPath

from collectors.sources.kernel import attribute

CGROUPFS = Path("/sys/fs/cgroup")
DEEPEST = 5  # Kubernetes has a level each for pods, their class, the pod and its container.


def groups_of(
    pid: int, controller: str, procfs: Path = Path("/proc"), cgroupfs: Path = CGROUPFS
) -> list[Path]:
    """The process's cgroup and those above it, whose limits bind it too."""
    groups = []
    for line in attribute(procfs / str(pid) / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = cgroupfs / controllers
            if not mount.exists():  # `cpuacct,cpu` may be mounted as `cpu,cpuacct`.
                mount = cgroupfs / controller
            if path := _below(mount, name, pid):
                groups += [mount / up for up in (path, *path.parents)]
    return groups


def own_group_id(pid: int) -> int | None:
    """Returns the cgroup id on the process's sockets, or None if that is ours or the root."""
    theirs, ours = (attribute(Path(f"/proc/{each}/cgroup")) for each in (pid, "self"))
    name = theirs.rpartition("0::")[2] if "0::" in theirs else "/"
    mount = CGROUPFS / "unified" if (CGROUPFS / "unified").exists() else CGROUPFS
    if name in ("/", ours.rpartition("0::")[2]) or not (path := _below(mount, name, pid)):
        return None
    return (mount / path).stat().st_ino if (mount / path).exists() else None


@lru_cache(maxsize=4096)
def _below(mount: Path, name: str, pid: int) -> PurePosixPath | None:
    """Returns a cgroup's path below `mount`.

    From inside a cgroup namespace, another container's name starts with `..`, and is searched for.
    """
    path = PurePosixPath(name.lstrip("/"))
    if ".." not in path.parts:
        return path
    rest = PurePosixPath(*(part for part in path.parts if part != ".."))
    level = [mount]
    for _ in range(DEEPEST):
        for above in level:
            if str(pid) in attribute(above / rest / "cgroup.procs").split():
                return PurePosixPath(above.relative_to(mount), rest)
        level = [below for above in level for below in above.glob("*/")]
    return None
