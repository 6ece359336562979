"""A real sshd on each testbed host, and a user who is not root to log in as.

    with Cluster() as cluster, Logins(cluster) as logins:
        logins.fleet("deploy", "host[0-1]")           # On `store`, as that user.
        logins.ssh("host0", "telemetry run -- true")  # The deployed command, through a login.

The user and the mounts exist only inside the hosts. Nothing of the machine's own changes.
"""

import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import venv
from contextlib import suppress
from pathlib import Path

from tests.commands import TELEMETRY, eventually
from tests.testbed import cluster as testbed
from tests.testbed.cluster import STORE

SSHD = "/usr/sbin/sshd"
USER, UID = "ana", 61234
OTHER_USER, SERVICE_USER = "ben", "telemetry"  # These two have no login, and no home.
UIDS = {USER: UID, OTHER_USER: 61235, SERVICE_USER: 61236}
REPOSITORY = Path(__file__).resolve().parents[2]
COMMAND_SECONDS = 120


def why_not():
    """The reason that these logins cannot be had here, or None."""
    tools = (SSHD, "ssh", "ssh-keygen", "ssh-agent", "setpriv", "mount")
    missing = [tool for tool in tools if not shutil.which(tool)]
    return testbed.why_not() or (f"logins need {', '.join(missing)}" if missing else None)


def new_key(path, kind="ed25519", passphrase=""):
    """Makes a key pair, and gives the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def _mounts(other_pythons):
    """Shell lines that give a host its own /run, and let any user read the tests' Pythons.

    A closed folder above it, such as root's home, is covered by one that holds only what we need.
    """
    lines, covers = ["mount -t tmpfs -o mode=755 tmpfs /run", "mkdir /run/sshd"], {}
    lines.append("mkdir -m 1777 /run/lock")  # The one folder that no other host or login can see.
    prefixes = (sys.base_prefix, sys.prefix, *(python.parents[1] for python in other_pythons))
    for needed in sorted({*(Path(prefix).resolve() for prefix in prefixes), REPOSITORY}):
        closed = [above for above in needed.parents if not above.stat().st_mode & stat.S_IXOTH]
        if closed:
            cover = covers.setdefault(closed[-1], Path(f"/run/cover{len(covers)}"))
            place = str(cover / needed.relative_to(closed[-1]))
            lines.append(shlex.join(["mkdir", "-p", place]))
            lines.append(shlex.join(["mount", "--bind", "-o", "ro", str(needed), place]))
    lines += [shlex.join(["mount", "--rbind", str(new), str(old)]) for old, new in covers.items()]
    return ["umask 022", *lines]


class Logins:
    """The hosts have a bare `python3`, and `store`, the operator's machine, has the product.

    `pythons` gives some hosts another Python than the tests' own, as {host: path}.
    """

    def __init__(self, cluster, shared_home=False, pythons=None):
        self.cluster = cluster
        self._pythons = pythons or {}
        self._shared_home = shared_home
        self._servers = []

    def __enter__(self):
        # Not under pytest's own folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="logins-"))
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for host in self.cluster.addresses:
            self.cluster.kill_all(host)
        for server in self._servers:
            server.wait()
        shutil.rmtree(self.folder)

    def home(self, host):
        shared = self._shared_home and host != STORE
        return self.folder / "homes" / ("shared" if shared else host)

    def host_key(self, host, kind="ed25519"):
        return self.folder / f"{host}-{kind}"

    def _set_up(self):
        self.folder.chmod(0o755)
        self.bin = self.folder / "bin"  # First on the hosts' PATH, for stand-ins.
        self.spool = self.folder / "spool"
        self.authorized_keys = self.folder / "authorized_keys"
        self.bin.mkdir()
        self.spool.mkdir()
        self.spool.chmod(0o1777)
        venv.create(self.folder / "python", symlinks=True)
        for host, python in self._pythons.items():
            bare = [python, "-m", "venv", "--without-pip", self.folder / f"python-{host}"]
            subprocess.run(bare, check=True)
        self._identity = self.folder / "identity"
        self._public_key = new_key(self._identity)
        for host in self.cluster.addresses:
            etc = Path("/etc/netns", self.cluster.namespace(host))
            groups = "".join(f"{name}:x:{uid}:\n" for name, uid in UIDS.items())
            (etc / "group").write_text(f"root:x:0:\n{groups}")
            (etc / "passwd").write_text(
                "root:*:0:0::/root:/bin/sh\nsshd:*:61233:61233::/run/sshd:/bin/false\n"
                f"{USER}:*:{UID}:{UID}::{self.home(host)}:/bin/bash\n"
                + "".join(f"{n}:*:{u}:{u}::/:/bin/sh\n" for n, u in UIDS.items() if n != USER)
            )
        for host in self.cluster.hosts:
            for kind in ("ed25519", "ecdsa"):
                new_key(self.host_key(host, kind), kind)
        self.reset()
        for host in self.cluster.hosts:
            self.serve(host)

    def reset(self):
        """Ends the user's processes, and gives back empty homes and a working ~/.ssh."""
        eventually(lambda: not self._kill_processes())  # One may start another before it dies.
        shutil.rmtree(self.folder / "homes", ignore_errors=True)
        for stand_in in self.bin.iterdir():
            stand_in.unlink()
        for host in self.cluster.addresses:
            self.home(host).mkdir(parents=True, exist_ok=True)
            os.chown(self.home(host), UID, UID)
        self.authorized_keys.write_text(self._public_key)
        known = (f"{h} {Path(f'{self.host_key(h)}.pub').read_text()}" for h in self.cluster.hosts)
        self.write(STORE, ".ssh/known_hosts", "".join(known))
        self.write(STORE, ".ssh/id_ed25519", self._identity.read_text())

    def _kill_processes(self):
        """Kills the user's processes on all hosts, and returns the pids that it found."""
        pids = [pid for host in self.cluster.addresses for pid in self.processes(host)]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return pids

    def serve(self, host, port=22, *lines, environment=()):
        """Starts an sshd. `lines` of sshd_config overrule the usual ones.

        `environment` has further variables of its own, each as NAME=VALUE.
        """
        python = self.folder / (f"python-{host}" if host in self._pythons else "python")
        folders = [self.home(host) / ".local/bin", self.bin, python / "bin"]
        path = ":".join([*map(str, folders), "/usr/bin", "/bin"])
        config, log = (self.folder / f"sshd-{host}-{port}.{end}" for end in ("conf", "log"))
        usual = [
            f"ListenAddress {self.cluster.addresses[host]}:{port}",
            *(f"HostKey {self.host_key(host, kind)}" for kind in ("ed25519", "ecdsa")),
            f"AuthorizedKeysFile {self.authorized_keys}",
            f"SetEnv PATH={path} TELEMETRY_SPOOL={self.spool}",
            "StrictModes no",
            "MaxStartups 100",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PidFile none",
        ]
        config.write_text("\n".join([*lines, *usual, ""]))
        log.write_text("")
        command = ["env", *environment, SSHD, "-D", "-f", config, "-E", log]
        server = self.start_as_root(host, command, stdin=subprocess.DEVNULL)
        self._servers.append(server)
        eventually(lambda: "Server listening" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()

    def write(self, host, name, content, mode=0o600):
        """Puts a file of the user's in their home."""
        path = self.home(host) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        for made in (path, *path.parents):
            if made.is_relative_to(self.home(host)):
                os.chown(made, UID, UID)
        return path

    def processes(self, host):
        """The user's live processes on a host, as {pid: command line}."""
        pids = subprocess.check_output(["ip", "netns", "pids", self.cluster.namespace(host)])
        found = {}
        for pid in map(int, pids.split()):
            try:
                if f"\nUid:\t{UID}\t" in Path(f"/proc/{pid}/status").read_text():
                    found[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
            except OSError:
                continue
        return found

    def start(self, host, command, environment=None, user=USER, **options):
        """Starts a command as the user, in their home, with the tests' own Python on its PATH."""
        variables = {
            "HOME": self.home(host),
            "PATH": f"{TELEMETRY.parent}:/usr/bin:/bin",
            "TELEMETRY_SPOOL": self.spool,
            **(environment or {}),
        }
        uid = UIDS[user]
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "env", "-i"]
        words = [*become, *(f"{name}={value}" for name, value in variables.items()), *command]
        return self.start_as_root(host, words, cwd=self.home(host), **options)

    def run(self, host, *command, environment=None, user=USER):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.start(host, command, environment, user, text=True, **pipes)
        output, errors = process.communicate(timeout=COMMAND_SECONDS)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def fleet(self, *words, environment=None):
        return self.run(STORE, "telemetry", "fleet", *words, environment=environment)

    def ssh(self, host, line):
        return self.run(STORE, "ssh", "-o", "BatchMode=yes", host, line)

    def start_as_root(self, host, command, **options):
        """`ip netns exec` gives each command a mount namespace of its own."""
        script = " && ".join([*_mounts(self._pythons.values()), 'exec "$@"'])
        return self.cluster.start(host, ["sh", "-c", script, "sh", *command], **options)
