"""The README's cluster walk-through, typed as it stands by a user who is not root.

The nodes' own Pythons are 3.9 and 3.10, and the job runs in another environment.
"""

import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import old_pythons, servers
from tests.commands import eventually
from tests.testbed import sshd
from tests.testbed.cluster import STORE
from tests.testbed.troubles import running

HERE = Path(__file__).parent


def walk_through():
    """Its commands, for the testbed's hosts."""
    readme = (sshd.REPOSITORY / "README.md").read_text()
    block = re.search(r"## On a cluster.*?```sh\n(.*?)```", readme, re.S)[1]
    lines = block.replace("gpu[01-16]", "host[0-1]").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def test_deploy_scrape_run_diagnose_remove(cluster):
    if reason := sshd.why_not():
        pytest.skip(reason)
    deploy, scrape, run, diagnose, remove = walk_through()
    servers.program("prometheus")
    with sshd.Logins(cluster, pythons=old_pythons.for_hosts(cluster.hosts)) as logins:
        shutil.copytree(sshd.REPOSITORY / "deploy", logins.home(STORE) / "deploy")
        subprocess.run(["chown", "-R", str(sshd.UID), logins.home(STORE)], check=True)
        deployed = logins.run(STORE, *deploy)
        assert deployed.returncode == 0, deployed.stdout + deployed.stderr

        with running(logins.start(STORE, scrape[:-1], stderr=subprocess.DEVNULL)):
            jobs = []
            for rank, host in enumerate(cluster.hosts):
                cluster.cap_link(host, 70)
                place = f"RANK={rank} WORLD_SIZE=2 MASTER_ADDR=host0 MASTER_PORT=29500"
                job = shlex.quote(f'{{"folder": "{logins.home(host)}"}}')
                train = (
                    f"env {place} GLOO_SOCKET_IFNAME=eth0 {sys.executable} {HERE}/train.py {job}"
                )
                wrapper = " ".join(run[: run.index("--") + 1])
                jobs.append(logins.start(STORE, ["ssh", "-n", host, f"{wrapper} {train}"]))
            assert [job.wait(120) for job in jobs] == [0, 0]

            def whole_verdict():
                said = logins.run(STORE, *diagnose).stdout
                return (
                    said
                    if "2 ranks, 16 steps" in said and "of 2 ranks" not in said
                    else time.sleep(2)
                )

            assert "NETWORK-BOUND" in eventually(whole_verdict, 90)

        assert logins.run(STORE, *remove).returncode == 0
        assert eventually(lambda: not any(map(logins.processes, cluster.hosts)))
        assert all(any(logins.home(host).rglob("*.steps")) for host in cluster.hosts)
