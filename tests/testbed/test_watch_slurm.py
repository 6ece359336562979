import subprocess

import pytest

from tests.telemetry.fleet.test_watch import SLEEPER
from tests.testbed import slurm, sshd
from tests.testbed.cluster import STORE
from tests.testbed.troubles import running


@pytest.mark.extended
def test_ranks_under_srun_are_found_on_each_node(cluster):
    if reason := slurm.why_not():
        pytest.skip(reason)
    with sshd.Logins(cluster) as logins, slurm.Slurm(logins) as scheduler:
        command = ["srun", "--nodes=2", "--ntasks-per-node=2", "--unbuffered", *SLEEPER]
        with running(
            logins.start(STORE, command, scheduler.variables, stdout=subprocess.PIPE, text=True)
        ) as srun:
            assert [srun.stdout.readline() for _ in range(4)] == ["\n"] * 4
            answer = logins.run(STORE, "telemetry", "watch", "--hosts", "host[0-1]", "--for", "2")
    assert answer.stderr.count(": 2 of 4 ranks") == 2, answer.stderr
