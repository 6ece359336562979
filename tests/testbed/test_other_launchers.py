"""The real launchers of PyTorch, Accelerate, DeepSpeed, Horovod, MPICH and Open MPI 5."""

import os
import sys

import pytest

from tests.commands import TELEMETRY
from tests.testbed import mpi, sshd
from tests.testbed.launching import Site, assert_is_whole, ended, recipe, verdicts

pytestmark = pytest.mark.extended

# Its launcher asks the compiled library only what it was built with.
HOROVODRUN = f"""#!{sys.executable}
from horovod.runner import launch
launch.gloo_built = launch.mpi_built = lambda verbose=False: True
if __name__ == "__main__":
    launch.run_commandline()
"""
DEEPSPEED_CONFIG = """compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config: {deepspeed_multinode_launcher: pdsh, deepspeed_hostfile: hosts, zero_stage: 0}
num_machines: 2
num_processes: 2
main_process_ip: host0
main_process_port: 29500
"""


@pytest.fixture(scope="module")
def logins(cluster):
    if reason := mpi.why_not():
        pytest.skip(reason)
    with sshd.Logins(cluster, shared_home=True) as logins:
        yield logins


@pytest.fixture
def site(logins):
    site = Site(logins)
    site.put("hosts", "host0 slots=1\nhost1 slots=1\n")
    return site


def on_each_node(site, line):
    for job in [site.start(line, f"host{number}", NODE=number) for number in range(2)]:
        ended(job)


def once(site, line, ranks_each=1, **variables):
    assert verdicts(site.run(line, **variables)) == [f"2 nodes, {2 * ranks_each} ranks"]
    assert_is_whole(site.only_run(), ranks_each)


def test_torchruns_agree_on_an_id_and_their_restart_is_an_attempt(site):
    site.put("fail-once", "")
    on_each_node(site, recipe("torchrun"))
    assert_is_whole(run := site.only_run(attempts=2), 1)
    assert run.run_id == "train-host0-29400"


def test_accelerate_on_each_node(site):
    on_each_node(site, recipe("Accelerate"))
    assert_is_whole(site.only_run(), 1)


def test_accelerate_through_deepspeed_leaves_nothing_of_ours_in_its_file(site):
    site.put("config.yaml", DEEPSPEED_CONFIG)
    once(site, "telemetry run -- accelerate launch --config_file config.yaml train.py")
    left = (site.logins.home("host0") / ".deepspeed_env").read_text()
    assert "ACCELERATE_USE_DEEPSPEED" in left
    assert not any(ours in left for ours in ("TICKET", "RUN_SPOOL", "probe/boot"))


@pytest.mark.parametrize("launcher", ["pdsh", "openmpi"])
def test_deepspeed(site, launcher):
    once(site, recipe("DeepSpeed").replace("train.py", f"--launcher {launcher} train.py"))


@pytest.mark.parametrize("controller", ["--gloo", "--mpi"])
def test_horovodrun(site, controller):
    site.put("bin/horovodrun", HOROVODRUN)
    line = recipe("Horovod").replace("horovodrun", f"horovodrun {controller}")
    once(site, line, PATH=f"bin:{TELEMETRY.parent}:/usr/bin")


@pytest.mark.parametrize(
    ("variable", "heading", "ranks_each"), [("MPICH", "MPICH", 1), ("OPEN_MPI_5", "Open MPI", 2)]
)
def test_other_mpi(site, variable, heading, ranks_each):
    if not (prefix := os.environ.get(variable)):
        pytest.skip(f"set {variable} to the folder where it is installed")
    line = recipe(heading).replace("-- ", f"-- {prefix}/bin/")
    once(site, line, ranks_each, PRTE_MCA_hwloc_default_binding_policy="none")
    site.logins.reset()
    site = Site(site.logins)
    site.put_telemetry_on_path()
    each = line.removeprefix("telemetry run -- ").replace("python", "telemetry run -- python")
    once(site, each, ranks_each, PRTE_MCA_hwloc_default_binding_policy="none")
