"""Real Slurm, which kills whatever a step leaves behind."""

import re

import pytest

from tests.commands import eventually
from tests.testbed import slurm, sshd
from tests.testbed.cluster import STORE
from tests.testbed.launching import (
    Site,
    assert_has_counters,
    assert_is_whole,
    recipe,
    verdicts,
)


@pytest.fixture(scope="module")
def scheduler(cluster):
    if reason := slurm.why_not():
        pytest.skip(reason)
    with sshd.Logins(cluster, shared_home=True) as logins, slurm.Slurm(logins) as started:
        yield logins, started.variables


@pytest.fixture
def site(scheduler):
    logins, variables = scheduler
    return Site(logins, **variables)


def submit(site, script, options=""):
    """The job's id and output, once it has left the queue. A requeued one is not kept waiting."""
    site.put("job.sh", script)
    job = site.run(f"sbatch --parsable --open-mode=append -o out {options} job.sh").stdout.strip()

    def is_over():
        state = site.run(f"squeue --noheader --format=%T --jobs={job}").stdout.strip()
        if state == "PENDING":
            site.run(f"scontrol update job {job} StartTime=now || true")
        return not state

    eventually(is_over, 90)
    return job, (site.logins.home("host0") / "out").read_text()


def test_wrapper_on_a_login_node_records_the_nodes_and_not_itself(site):
    home = site.logins.home("host0")
    answer = site.run(f"cd {home}; {recipe('Slurm')}", STORE, HOME=home)
    assert (answer.stdout, verdicts(answer)) == ("trained\n" * 4, ["2 nodes, 4 ranks"])
    assert "telemetry: " not in answer.stderr
    assert_is_whole(site.only_run(), 2)


def test_task_that_is_not_python_is_recorded_and_keeps_its_name_and_environment(site):
    task = "bash -c 'sleep 0.5; echo $SLURM_JOB_NAME $(type -t module)'"
    answer = site.run(f"module() {{ :; }}; export -f module; telemetry run -- srun -N 2 {task}")
    assert (answer.stdout, verdicts(answer)) == ("bash function\n" * 2, ["2 nodes"])
    assert_has_counters(site.only_run())


@pytest.mark.extended
def test_steps_in_turn_inside_a_wrapped_script_are_one_launch(site):
    site.put("inner.sh", "srun python -c pass\nsrun python train.py\n")
    site.run("telemetry run -- salloc --nodes 2 sh inner.sh")
    assert_is_whole(site.only_run(), 1)


def test_steps_at_once_stay_apart_and_each_becomes_an_attempt_on_a_requeue(site):
    step = "srun --exact --ntasks 2 telemetry run -- python train.py &"
    requeue = '[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue "$SLURM_JOB_ID"; sleep 60; }'
    script = f"#!/bin/sh\n{step}\n{step}\nwait\n{requeue}\n"
    job, output = submit(site, script, "--nodes 2 --ntasks 4 --ntasks-per-node 2")
    found = {each.run_id: each.attempts for each in site.store().summaries([])}
    assert found == {f"lab-{job}.0": 2, f"lab-{job}.1": 2}
    assert output.count("2 nodes, 2 ranks") == 4, output
    for run_id in found:
        assert_is_whole(site.store().load(run_id), 1)


@pytest.mark.extended
def test_shipped_batch_script_records_the_job_under_the_id_that_it_prints(site):
    script = (sshd.REPOSITORY / "deploy/slurm/train.sbatch").read_text()
    script = re.sub("#SBATCH --gpus.*", "", script).replace("per-node=gpu", "per-node=1")
    job, output = submit(site, script.replace('"$@"', "train.py"), "--cpus-per-task 1")
    assert f"telemetry diagnose 'train-{job}'" in output
    assert output.count("2 nodes, 2 ranks") == 1, output
    assert_is_whole(run := site.only_run(), 1)
    assert run.run_id == f"train-{job}"


@pytest.mark.extended
def test_mpirun_in_an_allocation_is_recorded_to_its_end(site):
    script = "#!/bin/sh\ntelemetry run -- mpirun python train.py\n"
    job, output = submit(site, script, "--nodes 2 --ntasks-per-node 1")
    assert_is_whole(run := site.only_run(), 1)
    assert (run.run_id, output.count("2 nodes, 2 ranks")) == (f"lab-{job}", 1)


@pytest.mark.extended
def test_job_that_is_only_submitted_under_a_wrapper_does_not_join_its_run(site):
    site.put("job.sh", "#!/bin/sh\nsrun python train.py\n")
    answer = site.run("telemetry run -- sbatch --wait --nodes 2 -o out job.sh")
    assert "sbatch only submits" in answer.stderr
    assert (site.logins.home("host0") / "out").read_text() == "trained\n" * 2
    assert site.only_run().ranks == ()


@pytest.mark.extended
def test_task_runs_where_the_nodes_lack_our_install(site):
    wrapper = "PYTHONPATH=/run/lock python -m telemetry run"
    site.put("job.sh", "srun -N2 python train.py\n")
    bare = f"env PATH={site.logins.folder}/python/bin:/usr/bin"
    for line in ("srun -N2 --export=NONE /bin/echo trained", f"{bare} sh job.sh"):
        copy = f"cp -r {sshd.REPOSITORY}/collectors /run/lock"
        assert site.run(f"{copy} && {wrapper} -- {line}", STORE).stdout == "trained\n" * 2
