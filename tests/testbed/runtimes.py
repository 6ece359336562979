"""Real container runtimes with all their state in one folder, and an image made on the spot.

The image holds only the job, and borrows the host's /usr for its Python.
"""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import telemetry.marks
from tests.commands import eventually
from tests.servers import program
from tests.testbed.cluster import CGROUPS

IMAGE, IMAGE_PATH = "localhost/job", "/job"  # The job imports `marks` through its PYTHONPATH.
PYTHON = "/usr/bin/python3"
PARENT = f"tb{os.getpid()}-containers"


def train(steps, compute_seconds=0.0):
    return [PYTHON, "/train.py", str(steps), str(compute_seconds)]


def root_file_system(folder):
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "job"):
        (folder / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (folder / name).symlink_to(f"usr/{name}")
    shutil.copy(Path(__file__).with_name("train_plain.py"), folder / "train.py")
    shutil.copy(telemetry.marks.__file__, folder / "job")
    return folder


@dataclass
class Engine:
    words: list

    def run(self, *options, subcommand=("run",)):
        """A command line, up to the image. Podman's default limits need CAP_SYS_RESOURCE."""
        ulimits = ["--ulimit", "nofile=1024", "--ulimit", "nproc=1024"]
        network = [] if "--network" in options else ["--network", "none"]
        usual = ["--rm", "-v", "/usr:/usr:ro", f"--cgroup-parent=/{PARENT}", *ulimits, *network]
        return [*self.words, *subcommand, *usual, *map(str, options)]

    def ask(self, *words, **options):
        return subprocess.run([*self.words, *words], capture_output=True, **options)

    @contextmanager
    def with_image(self, folder):
        files = root_file_system(folder / "image")
        tar = subprocess.check_output(["tar", "-C", files, "-c", "."])
        self.ask("import", "-c", f"ENV PYTHONPATH={IMAGE_PATH}", "-", IMAGE, input=tar, check=True)
        try:
            yield self
        finally:
            if left := self.ask("ps", "-q", text=True).stdout.split():
                self.ask("kill", *left)
            eventually(_cgroups_are_removed)


def _cgroups_are_removed():
    parents = [*CGROUPS.glob(PARENT), *CGROUPS.glob(f"*/{PARENT}")]
    for parent in parents:
        for group, _, _ in os.walk(parent, topdown=False):
            with suppress(OSError):
                os.rmdir(group)
    return not any(parent.exists() for parent in parents)


def podman(folder):
    places = [f"--{name}={folder / name}" for name in ("root", "runroot", "tmpdir")]
    ways = ["--storage-driver", "vfs", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
    engine = Engine([program("podman"), *places, *ways, "--runtime", program("runc")])
    return engine.with_image(folder)


@contextmanager
def docker(folder, group):
    """The daemon has a network and a /run of its own, so it changes nothing of this machine's."""
    address = f"unix://{folder}/socket"
    settings = {
        "hosts": [address],
        "group": str(group),
        "storage-driver": "vfs",
        "bridge": "none",
        **{name: str(folder / name) for name in ("data-root", "exec-root", "pidfile")},
        **dict.fromkeys(("iptables", "ip-forward", "ip-masq"), False),
        "deprecated-key-path": str(folder / "key.json"),
    }
    (folder / "daemon.json").write_text(json.dumps(settings))
    private = 'mount -t tmpfs none /run && mount -t tmpfs none /opt && exec "$@"'
    daemon = [program("dockerd"), f"--config-file={folder / 'daemon.json'}"]
    command = ["unshare", "--net", "--mount", "sh", "-c", private, "sh", *daemon]
    engine = Engine([program("docker"), "-H", address])
    with open(folder / "log", "wb") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            eventually(lambda: process.poll() is not None or not engine.ask("version").returncode)
            assert process.poll() is None, (folder / "log").read_text()
            with engine.with_image(folder):
                yield engine
        finally:
            process.terminate()


def apptainer_image(folder):
    """A sandbox with the two scripts that every built image has, and no PYTHONPATH."""
    scripts = root_file_system(folder) / ".singularity.d/env"
    scripts.mkdir(parents=True)
    for name in ("90-environment.sh", "99-base.sh"):
        (scripts / name).touch()
    for name in ("passwd", "group"):
        shutil.copy(f"/etc/{name}", folder / "etc")
    return folder
