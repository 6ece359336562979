"""`run --on-stall` on a login node, with the ranks on other nodes under real Slurm and Open MPI."""

import pytest

from tests.testbed import mpi, slurm, sshd
from tests.testbed.cluster import STORE
from tests.testbed.launching import Site

pytestmark = pytest.mark.extended
# Rank 1 hangs in its data phase, and rank 0 waits for it, until the hook makes the file `go`.
HANGS = """
import os, time, marks
rank = os.environ.get("SLURM_PROCID") or os.environ["OMPI_COMM_WORLD_RANK"]
for step in range(6):
    with marks.phase("data" if rank == "1" else "communication"):
        while step == 3 and not os.path.exists("go"):
            time.sleep(0.05)
    marks.step()
os.write(1, b"trained\\n")
"""
HOOK = "'echo $(hostname) $TELEMETRY_STALL_RANK $TELEMETRY_STALL_NODE >> fired; touch go'"


def assert_names_the_rank(site, launcher, host):
    site.put("hangs.py", HANGS)
    home = site.logins.home("host0")
    line = f"cd {home}; telemetry run --on-stall {HOOK} -- {launcher} python hangs.py"
    answer = site.run(line, host, HOME=home, TELEMETRY_STALL_SECONDS="4")
    assert answer.stdout == "trained\n" * 2
    assert (home / "fired").read_text() == f"{host} 1 host1\n"


def test_wrapper_on_a_login_node_names_the_rank_that_hangs_under_srun(cluster):
    if reason := slurm.why_not():
        pytest.skip(reason)
    with sshd.Logins(cluster, shared_home=True) as logins, slurm.Slurm(logins) as started:
        assert_names_the_rank(Site(logins, **started.variables), "srun -N 2", STORE)


def test_wrapper_of_mpirun_names_the_rank_that_hangs_on_another_node(cluster):
    if reason := mpi.why_not():
        pytest.skip(reason)
    with sshd.Logins(cluster, shared_home=True) as logins:
        assert_names_the_rank(Site(logins), "mpirun --host host0,host1", "host0")
