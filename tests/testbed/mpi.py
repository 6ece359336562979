"""Real Open MPI across the testbed's hosts, over their real sshd.

    with Cluster() as cluster, Logins(cluster, shared_home=True) as logins:
        mpi.trust_each_other(logins)
        logins.run("host0", *mpi.mpirun(cluster), "hostname")

The ranks run as the logins' user, so they need a folder that it may write, such as its home.
"""

import shutil

from tests.testbed import sshd
from tests.testbed.cluster import STORE


def why_not():
    """The reason that mpirun cannot cross the hosts here, or None."""
    return sshd.why_not() or (None if shutil.which("mpirun") else "these tests need Open MPI")


def trust_each_other(logins):
    """Lets the user log in from any host to any other. `Logins.reset` undoes it."""
    for name in (".ssh/known_hosts", ".ssh/id_ed25519"):
        content = (logins.home(STORE) / name).read_text()
        for host in logins.cluster.hosts:
            logins.write(host, name, content)


def mpirun(cluster, ranks_each=1):
    """The words before the ranks' command. Each host keeps the core that the testbed gave it."""
    hosts = ",".join(f"{host}:{ranks_each}" for host in cluster.hosts)
    return ["mpirun", "--host", hosts, "--bind-to", "none"]
