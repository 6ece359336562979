"""Hosts on one machine: a network namespace each, joined by a switch that can cap their links."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
STORE = "store"


def why_not():
    """The reason that the testbed cannot run here, or None."""
    if os.geteuid() != 0:
        return "the testbed needs root, for network namespaces and cgroups"
    if missing := [tool for tool in ("ip", "tc", "unshare", "taskset") if not shutil.which(tool)]:
        return f"the testbed needs {', '.join(missing)}"
    if len(os.sched_getaffinity(0)) < 2:
        return "the testbed needs two cores"
    return None


def sh(line):
    subprocess.run(line.split(), check=True)


def _shaper(megabits):
    return f"tbf rate {megabits:.1f}mbit burst 96kb latency 30ms" if megabits else "pfifo"


def disk_of(path):
    """`major:minor` of the whole disk that holds a path."""
    device = os.stat(path).st_dev
    folder = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    return (
        ((folder.parent if (folder / "partition").exists() else folder) / "dev").read_text().strip()
    )


class Cluster:
    """Caps sit on the switch and in cgroups that the hosts cannot see, as in a cloud."""

    def __init__(self, size=2, pinned=True):
        self.prefix = f"tb{os.getpid()}"
        self._pinned = pinned
        self.readable_cgroup = None  # One more to join, with the cgroup files left in sight.
        self.hosts = [f"host{number}" for number in range(size)]
        self.addresses = {h: f"10.77.0.{n}" for n, h in enumerate([*self.hosts, STORE], 1)}
        self.switch = f"{self.prefix}-switch"
        self._v1 = (CGROUPS / "blkio").exists()

    def __enter__(self):
        try:
            sh(f"ip netns add {self.switch}")
            sh(f"ip -n {self.switch} link add bridge0 up type bridge")
            for host in self.addresses:
                self._add(host)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _add(self, host):
        space = self.namespace(host)
        sh(f"ip netns add {space}")
        sh(f"ip -n {self.switch} link add {host} type veth peer name eth0 netns {space}")
        sh(f"ip -n {self.switch} link set {host} master bridge0 up")
        sh(f"ip -n {space} addr add {self.addresses[host]}/24 dev eth0")
        sh(f"ip -n {space} link set eth0 up")
        sh(f"ip -n {space} link set lo up")
        etc = Path("/etc/netns", space)
        etc.mkdir(parents=True)
        names = "".join(f"{address} {name}\n" for name, address in self.addresses.items())
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (etc / "nsswitch.conf").write_text(
            "passwd: files\ngroup: files\nshadow: files\nhosts: files\n"
        )
        self.cgroup(host).mkdir()

    def __exit__(self, *_):
        for host in self.addresses:
            self.kill_all(host)
            with suppress(OSError):
                self.cgroup(host).rmdir()
            shutil.rmtree(Path("/etc/netns", self.namespace(host)), ignore_errors=True)
        for space in (self.switch, *map(self.namespace, self.addresses)):
            subprocess.run(["ip", "netns", "del", space], capture_output=True)

    def namespace(self, host):
        return f"{self.prefix}-{host}"

    def cgroup(self, host):
        return CGROUPS / ("blkio" if self._v1 else "") / self.namespace(host)

    def kill_all(self, host):
        with suppress(OSError):
            while pids := (self.cgroup(host) / "cgroup.procs").read_text().split():
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                time.sleep(0.05)

    def use_cubic(self):
        """BBR, where it is the default, all but stops for 200 ms every 10 s, and spoils a rerun."""
        for host in self.hosts:
            sh(f"ip -n {self.namespace(host)} route change 10.77.0.0/24 dev eth0 congctl cubic")

    def cap_link(self, host, megabits):
        """Caps what the host receives. None lifts the cap."""
        qdisc = f"tc -n {self.switch} qdisc replace dev {host} root"
        sh(f"{qdisc} {_shaper(megabits)}")

    def cap_sending(self, host, megabits):
        qdisc = f"tc -n {self.namespace(host)} qdisc replace dev eth0 root"
        sh(f"{qdisc} {_shaper(megabits)}")

    def cap_disk(self, host, folder, bytes_per_second):
        group, disk = self.cgroup(host), disk_of(folder)
        if self._v1:
            for way in ("read", "write"):
                limit = f"{disk} {int(bytes_per_second or 0)}"
                (group / f"blkio.throttle.{way}_bps_device").write_text(limit)
        else:
            limit = int(bytes_per_second or 0) or "max"
            (group / "io.max").write_text(f"{disk} rbps={limit} wbps={limit}")

    def start(self, host, command, **options):
        """The cgroup is joined first, because `ip netns exec` mounts a /sys without it."""
        cores = sorted(os.sched_getaffinity(0))
        core = cores[list(self.addresses).index(host) % len(cores)]
        core = core if self._pinned else f"{cores[0]},{cores[1]}"
        join = f'echo $$ > {self.cgroup(host)}/cgroup.procs && exec "$@"'
        name = f'echo {host} > /proc/sys/kernel/hostname && exec "$@"'
        enter = ["ip", "netns", "exec", self.namespace(host), "unshare", "--uts"]
        if self.readable_cgroup:
            join = f"echo $$ > {self.readable_cgroup}/cgroup.procs && {join}"
            enter = ["nsenter", f"--net=/run/netns/{self.namespace(host)}", "unshare", "--uts"]
        inside = ["sh", "-c", name, "sh", "taskset", "-c", str(core), *map(str, command)]
        return subprocess.Popen(["sh", "-c", join, "sh", *enter, *inside], **options)
