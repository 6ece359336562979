"""The shipped task prolog under real Slurm, with a collector and Prometheus. No job is wrapped."""

import tempfile
from pathlib import Path

import pytest

from collectors.storage.spool import read_facts
from tests.commands import eventually
from tests.deploy.task_prolog import install_task_prolog
from tests.testbed import pyxis, sshd
from tests.testbed.operated_site import operated_site

STEPS = 40
TRAIN = f"""
import sys, time, marks
for _ in range({STEPS}):
    with marks.phase(sys.argv[1]):
        time.sleep(float(sys.argv[2]))
    marks.step()
"""
OWN_HOOK = "import os; os.write(1, b'own hook, ')"


@pytest.fixture(scope="module")
def folder():
    """Holds the operator's install and spool, and an image whose files also serve plain jobs."""
    if reason := pyxis.why_not():
        pytest.skip(reason)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "spool").mkdir()
        (folder / "spool").chmod(0o1777)
        script, _ = install_task_prolog(folder, folder / "spool")
        pyxis.make_image(folder / "image", TRAIN, [script, folder / "install", folder / "spool"])
        (folder / "image/library/sitecustomize.py").write_text(OWN_HOOK)
        yield folder


@pytest.fixture(scope="module")
def site(cluster, folder):
    config = f"TaskProlog={folder}/task-prolog.sh\n{pyxis.install(folder)}"
    spool = {"TELEMETRY_SPOOL": folder / "spool"}
    with operated_site(cluster, spool, more_config=config) as site:
        yield site


def train(folder, phase="data", seconds=0.0):
    return f"/usr/bin/python3 {folder}/image/train.py {phase} {seconds}"


def own_path(folder):
    return f"PYTHONPATH={folder}/image/library"


def spooled(folder, job):
    """Lists the job's spools as (run id, node, ranks), oldest first."""
    runs = sorted(folder.glob(f"spool/*/lab-{job}[.@_-]*"), key=lambda p: p.name.split("@")[2])
    facts = (read_facts(path / "run.json") | {"path": path} for path in runs)
    return [(f["run_id"], f["node"], len(list(f["path"].glob("*.steps")))) for f in facts]


def run_batch(site, line, *options):
    """Runs a batch job to its end, and returns its id."""
    words = ["sbatch", "--parsable", "--output=/dev/null", "--chdir=/tmp", *options]
    job = site.run(*words, "--wrap", line).stdout.strip()

    def is_over():
        state = site.run("squeue", "--noheader", "--format=%T", f"--jobs={job}").stdout.strip()
        if state == "PENDING":  # A requeued job would wait for minutes.
            site.run("scontrol", "update", "job", job, "StartTime=now")
        return not state

    eventually(is_over, 90)
    assert "JobState=COMPLETED" in site.run("scontrol", "show", "job", job).stdout
    return job


@pytest.fixture(scope="module")
def jobs(site, folder):
    path = f"export {own_path(folder)}"
    ids = {
        "loads": site.submit(f"{path}; srun {train(folder, 'data', 0.2)}", "--ntasks=2"),
        "saves": site.submit(
            train(folder, "checkpoint", 0.2), f"--export={own_path(folder)}", user=sshd.OTHER_USER
        ),
        "opts out": site.submit(
            f"{path} SLURM_TELEMETRY=off; srun --export=PYTHONPATH {train(folder, 'data', 0.1)}"
        ),
    }
    site.run("sleep", "8")  # Asking meanwhile would take the jobs' core.
    eventually(lambda: {*map(site.states().get, ids.values())} == {"finished"}, 60)
    return ids


@pytest.mark.parametrize(
    ("name", "owner", "step", "is_saving"),
    [("loads", sshd.USER, ".0", False), ("saves", sshd.OTHER_USER, "", True)],
)
def test_two_users_jobs_on_one_node_are_judged_by_their_own_steps(
    site, jobs, name, owner, step, is_saving
):
    found = site.diagnosis(jobs[name])
    assert (found["verdict"], found["cause"] == "checkpoint") == ("io", is_saving)
    assert found["steps"]["count"] == STEPS
    allocation = found["allocation"]
    assert (allocation["owner"], allocation["runs"]) == (owner, [f"lab-{jobs[name]}{step}"])


def test_user_who_opts_out_has_no_run(folder, jobs):
    assert spooled(folder, jobs["opts out"]) == []


def test_job_that_does_not_train_keeps_its_output_and_status_and_leaves_nothing(site, folder):
    before = sorted(folder.glob("spool/*/*"))
    line = "/usr/bin/python3 -c 'import sys; print(sys.path[1]); sys.exit(3)'"
    answer = site.run("env", own_path(folder), "srun", "--chdir=/tmp", "sh", "-c", line)
    assert (answer.returncode, answer.stdout) == (3, f"own hook, {folder}/image/library\n")
    assert "telemetry" not in answer.stderr
    assert sorted(folder.glob("spool/*/*")) == before


def test_each_srun_of_an_arrays_task_is_one_run_on_all_its_nodes(site, folder):
    line = f"PYTHONPATH=$PYTHONPATH:{folder}/image/library {train(folder)}"
    plain = f"srun --export=NONE /bin/sh -c '{line}'"
    contained = f"srun --container-image={folder}/image python3 /train.py data 0"
    job = run_batch(site, f"{plain} && {contained}", "--nodes=2", "--array=7")
    assert sorted(spooled(folder, job)) == [
        (f"lab-{job}_7.{step}", node, 1) for step in (0, 1) for node in ("host0", "host1")
    ]


@pytest.mark.extended
def test_container_that_lacks_the_prolog_is_refused_by_slurm(site, folder):
    """This is why the manual has the operator mount it."""
    image = pyxis.make_image(folder / "bare", "")
    answer = site.run("srun", "--chdir=/tmp", f"--container-image={image}", "/bin/true")
    assert answer.returncode != 0
    assert "task_prolog can not be executed" in answer.stderr


@pytest.mark.extended
def test_requeued_job_is_judged_by_the_steps_of_its_last_attempt(site, folder):
    first = f"{train(folder, 'checkpoint', 0.1)}; scontrol requeue $SLURM_JOB_ID; sleep 60"
    line = f'if [ -z "$SLURM_RESTART_COUNT" ]; then {first}; fi; {train(folder, "data", 0.2)}'
    job = run_batch(site, line, "--nodelist=host0", f"--export=ALL,{own_path(folder)}")
    assert spooled(folder, job) == [(f"lab-{job}", "host0", 1)] * 2
    eventually(lambda: site.states().get(job) == "finished", 60)
    found = site.diagnosis(job)
    assert (found["verdict"], found["steps"]["count"]) == ("io", STEPS)


@pytest.mark.extended
def test_wrapped_job_has_the_wrappers_run_alone_on_every_node(site, folder):
    home = site.logins.home("host0")
    wrapper = f"HOME={home} TELEMETRY_SPOOL={folder}/spool telemetry run --run-id wmt --"
    line = f"{own_path(folder)} {wrapper} srun {train(folder, 'data', 0.2)}"
    job = run_batch(site, line, "--nodes=2")
    assert spooled(folder, job) == []
    assert len(list(home.glob(".local/share/telemetry/runs/wmt/*/*.steps"))) == 2
    eventually(lambda: site.states().get(job) == "finished", 60)
    assert site.diagnosis(job)["allocation"]["runs"] == ["wmt"]


@pytest.mark.extended
def test_ranks_of_mpirun_are_one_run_though_they_are_in_two_steps(site, folder):
    line = f"mpirun --bind-to none -x PYTHONPATH {train(folder)}"
    options = ("--nodes=2", "--ntasks-per-node=1", f"--export=ALL,{own_path(folder)}")
    found = spooled(folder, run_batch(site, line, *options))
    assert sorted(node for _, node, _ in found) == ["host0", "host1"]
    assert len({run_id for run_id, _, _ in found}) == 1
