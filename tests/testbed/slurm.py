"""Real Slurm: a controller on `store` and a slurmd on each host, with all state in one folder.

    with Logins(cluster, shared_home=True) as logins, Slurm(logins) as slurm:
        logins.run(STORE, "srun", "--nodes=2", "hostname", environment=slurm.variables)

Where the machine has the freezer of cgroup v1, Slurm tracks a step's processes with it, and so
kills even daemons when the step ends, as on most clusters.
"""

import shutil
import subprocess
from contextlib import suppress

from tests.commands import eventually
from tests.testbed import sshd
from tests.testbed.cluster import CGROUPS, STORE

CONFIG = """
ClusterName=lab
SlurmctldHost=store
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldLogFile={folder}/store.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/{tracking}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
GresTypes=gpu
NodeName={hosts} CPUs=4 {gres}
PartitionName=all Nodes=ALL Default=YES
{more}
"""
STAND_IN_DEVICES = ("/dev/full", "/dev/zero")


def why_not():
    """The reason that Slurm cannot run here, or None."""
    missing = [tool for tool in ("slurmctld", "slurmd", "srun") if not shutil.which(tool)]
    return sshd.why_not() or (f"these tests need {', '.join(missing)}" if missing else None)


class Slurm:
    def __init__(self, logins, gpus=0, more_config=""):
        """Each host is said to have `gpus`, with device files that any machine has."""
        self._logins, self._gpus, self._more_config = logins, gpus, more_config
        self._folder = logins.folder / "slurm"
        self._freezer = CGROUPS / "freezer" / logins.cluster.prefix
        self._daemons = []
        self.variables = {"SLURM_CONF": self._folder / "slurm.conf"}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for host in self._logins.cluster.addresses:
            self._logins.cluster.kill_all(host)
        for daemon in self._daemons:
            daemon.wait()
        for group in [*sorted(self._freezer.glob("**/"), reverse=True)]:
            with suppress(OSError):
                group.rmdir()

    def _start(self):
        hosts, has_freezer = self._logins.cluster.hosts, self._freezer.parent.is_dir()
        (self._folder / "state").mkdir(parents=True)
        tracking = "cgroup" if has_freezer else "linuxproc"
        config = CONFIG.format(
            folder=self._folder,
            hosts=",".join(hosts),
            tracking=tracking,
            gres=f"Gres=gpu:{self._gpus}" * bool(self._gpus),
            more=self._more_config,
        )
        devices = (f"Name=gpu File={path}\n" for path in STAND_IN_DEVICES[: self._gpus])
        (self._folder / "gres.conf").write_text("".join(devices))
        self.variables["SLURM_CONF"].write_text(config)
        (self._folder / "cgroup.conf").write_text(
            "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/run/cgroup\n"
        )
        self._daemon(STORE, "exec slurmctld -D")
        eventually(lambda: "Running as primary" in self._logs())
        for host in hosts:
            mounts = ""
            if has_freezer:
                (self._freezer / host).mkdir(parents=True)
                mounts = (
                    "mkdir -p /run/all /run/cgroup/freezer && "
                    "mount -t cgroup -o freezer none /run/all && "
                    f"mount --bind /run/all/{self._freezer.name}/{host} /run/cgroup/freezer && "
                )
            self._daemon(host, f"{mounts}exec slurmd -D")
        eventually(lambda: self._idle_nodes() == hosts)

    def _daemon(self, host, line):
        command = ["env", f"SLURM_CONF={self.variables['SLURM_CONF']}", "sh", "-c", line]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._daemons.append(self._logins.start_as_root(host, command, **quiet))

    def _logs(self):
        logs = "".join(path.read_text() for path in self._folder.glob("*.log"))
        assert all(daemon.poll() is None for daemon in self._daemons), logs
        return logs

    def _idle_nodes(self):
        self._logs()
        words = ["sinfo", "--noheader", "--Node", "--responding", "--states=idle", "--format=%N"]
        return self._logins.run(STORE, *words, environment=self.variables).stdout.split()
