"""Real Open MPI, over real sshd, with one wrapper or many."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from collectors import metrics
from tests.commands import eventually
from tests.testbed import mpi, sshd
from tests.testbed.cluster import STORE
from tests.testbed.launching import (
    Site,
    assert_has_counters,
    assert_is_whole,
    ended,
    recipe,
    verdicts,
)

HERE = Path(__file__).parent
MPIRUN = "mpirun --host host0,host1"


def logins_of(cluster, shared_home):
    if reason := mpi.why_not():
        pytest.skip(reason)
    return sshd.Logins(cluster, shared_home)


@pytest.fixture
def site(logins):
    return Site(logins)


class TestSharedHome:
    @pytest.fixture(scope="class")
    @classmethod
    def logins(cls, cluster):
        with logins_of(cluster, shared_home=True) as logins:
            yield logins

    def test_one_wrapper_records_every_rank_and_leaves_nothing_running(self, site):
        answer = site.run(recipe("Open MPI"))
        assert (answer.stdout, verdicts(answer)) == ("trained\n" * 4, ["2 nodes, 4 ranks"])
        assert "telemetry: " not in answer.stderr
        assert_is_whole(site.only_run(), 2)
        eventually(lambda: not any(map(site.logins.processes, site.logins.cluster.hosts)))

    @pytest.mark.extended
    def test_capped_link_is_found_through_a_script_that_has_variables_of_its_own(self, site):
        job = shlex.quote(json.dumps({"folder": ".", "batch": 64, "width": 256}))
        site.put("rank.sh", f"RANK=$OMPI_COMM_WORLD_RANK {sys.executable} -m train_numpy {job}\n")
        given = f"-x MASTER_ADDR=host0 -x MASTER_PORT=29500 -x PYTHONPATH={HERE}"
        site.put("job.sh", f"{MPIRUN} {given} sh rank.sh\n")
        cluster = site.logins.cluster
        try:
            for host in cluster.hosts:
                cluster.cap_link(host, 50)
            answer = site.run("telemetry run -- sh job.sh")
        finally:
            for host in cluster.hosts:
                cluster.cap_link(host, None)
        assert verdicts(answer) == ["2 nodes, 2 ranks"]
        assert "NETWORK-BOUND" in answer.stderr

    def test_c_program_in_the_working_folder_gets_both_nodes_counters(self, site):
        program = site.logins.home("host0") / "all_reduce"
        subprocess.run(["mpicc", "-o", program, HERE / "all_reduce.c"], check=True)
        cluster = site.logins.cluster
        try:
            cluster.cap_link("host1", 100)  # So that it lasts for several samples.
            answer = site.run(f"telemetry run -- {MPIRUN} --mca btl tcp,self all_reduce")
        finally:
            cluster.cap_link("host1", None)
        assert (answer.stdout, verdicts(answer)) == ("trained\n" * 2, ["2 nodes"])
        assert_has_counters(run := site.only_run())
        for node in run.nodes:
            used = node.counters.traces[metrics.JOB_CPU_SECONDS.series()].values
            assert used[-1] > used[0]

    def test_two_jobs_at_once_with_each_rank_wrapped_are_two_runs(self, site):
        site.put_telemetry_on_path()
        jobs = [site.start(recipe("Each rank")) for _ in range(2)]
        assert [verdicts(ended(job)) for job in jobs] == [["2 nodes, 4 ranks"]] * 2
        first, second = site.store().run_ids()
        for run_id in (first, second):
            assert_is_whole(site.store().load(run_id), 2)

    @pytest.mark.extended
    def test_wrapping_both_the_launcher_and_its_ranks_gives_one_run(self, site):
        site.put_telemetry_on_path()
        answer = site.run(f"telemetry run -- {MPIRUN} telemetry run --run-id x -- python train.py")
        assert verdicts(answer) == ["2 nodes, 2 ranks"]
        assert_is_whole(run := site.only_run(), 1)
        assert run.run_id == "x"

    @pytest.mark.extended
    def test_failed_rank_still_aborts_the_job_with_its_status(self, site):
        site.put("rank.sh", '[ "$OMPI_COMM_WORLD_RANK" = 2 ] && exit 7; exec sleep 600\n')
        line = "telemetry run -- mpirun --host host0:2,host1:2 sh rank.sh"
        assert verdicts(site.run(line, status=7)) == ["2 nodes"]


class TestSeparateHomes:
    @pytest.fixture(scope="class")
    @classmethod
    def logins(cls, cluster):
        with logins_of(cluster, shared_home=False) as logins:
            yield logins

    def test_command_that_the_job_prints_fetches_the_other_node(self, site):
        answer = site.run(f"telemetry run -- {MPIRUN} python train.py")
        [fetch] = [line for line in answer.stderr.splitlines() if line.startswith("telemetry: ")]
        assert verdicts(answer) == ["1 node, 1 rank"]
        assert "1 of 2 ranks (1)" in answer.stderr
        assert "`telemetry fleet pull host1`" in " ".join(answer.stderr.split())
        site.run(fetch.partition("run: ")[2])
        assert_is_whole(site.only_run(), 1)

    @pytest.mark.parametrize("has_its_own", [False, pytest.param(True, marks=pytest.mark.extended)])
    def test_node_without_our_install_runs_its_rank_all_the_same(self, site, has_its_own):
        if has_its_own:
            site.put_telemetry_on_path()
        copy = f"cp -r {sshd.REPOSITORY}/collectors /run/lock"
        wrapper = "PYTHONPATH=/run/lock python -m telemetry run"
        answer = site.run(f"{copy} && {wrapper} -- {MPIRUN} python train.py", STORE)
        assert answer.stdout == "trained\n" * 2
        assert bool(site.store("host1").run_ids()) == has_its_own
        assert "Nothing came from host0, host1." in " ".join(answer.stderr.split())
