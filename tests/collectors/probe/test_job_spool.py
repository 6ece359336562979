"""The probe as the task prolog leaves it: with no wrapper, and so with no spool until it steps."""

import os
import subprocess
import time

import pytest

from collectors.exporter.runs import SpooledRuns
from collectors.probe.run_folders import KEEP_SECONDS
from collectors.run_metrics import STEPS
from collectors.storage.spool import RunSpool, spool_root
from collectors.wrapper.command import BOOT
from tests.collectors.jobs import load, python, spools, stepping
from tests.commands import TELEMETRY

WAITS = python("import sys, telemetry; telemetry.step(); print(flush=True); sys.stdin.read()")
STEP_OF_TWO = {"SLURM_STEP_ID": "3", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
TWO_RANKS = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_PORT": "29500"}


def in_job(**variables):
    given = {"PYTHONPATH": str(BOOT), "TELEMETRY_JOB_SPOOL": str(spool_root())}
    return {**os.environ, "SLURM_JOB_ID": "42", "SLURM_CLUSTER_NAME": "lab", **given, **variables}


def run(command, **variables):
    return subprocess.run(command, env=in_job(**variables), capture_output=True, text=True)


def start_stepping(**variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(WAITS, env=in_job(**variables), **pipes)
    process.stdout.readline()
    return process


def found():
    return sorted((each.run_id(), len(list(each.folder.glob("*.steps")))) for each in spools())


@pytest.mark.parametrize("source", ["pass", "raise SystemExit(3)", "1 / 0"])
def test_python_that_takes_no_step_leaves_nothing(source):
    assert "telemetry" not in run(python(source)).stderr
    assert not spool_root().exists()


def test_user_can_opt_out_after_the_prolog_has_run():
    assert run(stepping(3), SLURM_TELEMETRY="off").returncode == 0
    assert not spool_root().exists()


def test_job_is_not_told_of_a_spool_that_cannot_be_made():
    answer = run(stepping(3), TELEMETRY_JOB_SPOOL="/dev/null/spool")
    assert (answer.returncode, answer.stdout, answer.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("variables", "run_id"),
    [
        ({}, "lab-42"),
        ({"SLURM_ARRAY_JOB_ID": "40", "SLURM_ARRAY_TASK_ID": "7"}, "lab-40_7"),
        (STEP_OF_TWO, "lab-42.3"),
        (STEP_OF_TWO | TWO_RANKS | {"MASTER_PORT": "4711"}, "lab-42.3-4711"),
        # Each node has an srun of its own, unless all ranks are on this one.
        ({"SLURM_STEP_ID": "3", **TWO_RANKS}, "lab-42"),
        ({"SLURM_STEP_ID": "3", "LOCAL_WORLD_SIZE": "2", **TWO_RANKS}, "lab-42.3"),
        # The first node's ranks are in the batch script, and the others' in mpirun's own step.
        (
            {"SLURM_STEP_ID": "0", "OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
            | {"PMIX_NAMESPACE": "77"},
            "lab-42-77",
        ),
    ],
)
def test_run_is_named_alike_by_all_its_ranks(variables, run_id):
    run(stepping(1), **variables)
    assert found() == [(run_id, 1)]


def test_ranks_share_a_spool_and_a_later_start_gets_another():
    with start_stepping(**STEP_OF_TWO):
        run(stepping(1), **STEP_OF_TWO | {"SLURM_PROCID": "1"})
    run(stepping(1), **STEP_OF_TWO)
    assert found() == [("lab-42.3", 1), ("lab-42.3", 2)]


def test_unrelated_trainings_at_once_are_different_runs():
    with start_stepping():
        run(stepping(1))
    assert found() == [("lab-42", 1), ("lab-42-2", 1)]


def test_failure_after_a_step_is_recorded():
    run(python("import telemetry; telemetry.step(); 1 / 0"))
    assert len(list(spools()[0].folder.glob("*.failure"))) == 1


def test_collector_that_was_down_serves_all_steps_of_a_run_that_has_ended():
    run(stepping(3))
    samples = SpooledRuns(spool_root(), None).read()
    steps = {dict(s.labels)["run_id"]: value for s, value in samples if s.name == STEPS.total.name}
    assert steps == {"lab-42": 3}


def test_wrapped_job_has_only_the_wrappers_run():
    run(
        [
            TELEMETRY,
            "run",
            "--run-id",
            "job",
            "--",
            "sh",
            "-c",
            '"$@"; exit 143',
            "sh",
            *stepping(3),
        ]
    )
    assert (found(), len(load().windows)) == ([("job", 1)], 3)


def test_next_run_removes_old_spools_but_no_live_one_and_no_wrappers():
    run(stepping(1), SLURM_JOB_ID="1")
    os.close(RunSpool.join(spool_root(), "wrapped")[1])
    with start_stepping(SLURM_JOB_ID="2"):
        then = time.time() - KEEP_SECONDS - 1
        for path in spool_root().rglob("*"):
            os.utime(path, (then, then))
        run(stepping(1), SLURM_JOB_ID="3")
        run(stepping(1), SLURM_JOB_ID="4")
        assert [name for name, _ in found()] == ["lab-2", "lab-3", "lab-4", "wrapped"]
