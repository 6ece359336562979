"""What a Ray job's workers are handed. tests/testbed/test_ray.py runs the real Ray."""

import os
import subprocess

from collectors.probe.location import CONTEXT_VARIABLE
from collectors.probe.ray_jobs import BOOT, with_probe
from collectors.probe.run_context import RunContext
from tests.collectors.jobs import load, python, spools, stepping, wrapped
from tests.commands import telemetry

ANY_CONTEXT = RunContext._make(RunContext._fields)
PRINTS_ITS_CONTEXT = ["sh", "-c", f"echo ${CONTEXT_VARIABLE}; read done; exit 143"]


def test_jobs_own_runtime_environment_is_kept_and_not_changed():
    own = {"working_dir": ".", "env_vars": {"PYTHONPATH": "/mine", "A": "b"}}
    changed = with_probe(own, ANY_CONTEXT)
    del changed["env_vars"][CONTEXT_VARIABLE]
    assert changed == {"working_dir": ".", "env_vars": {"PYTHONPATH": f"{BOOT}:/mine", "A": "b"}}
    assert own["env_vars"] == {"PYTHONPATH": "/mine", "A": "b"}


def test_worker_that_is_no_child_of_the_driver_joins_its_run_only_once_it_steps(monkeypatch):
    with wrapped(PRINTS_ITS_CONTEXT) as driver:
        with monkeypatch.context() as patched:
            patched.setenv(CONTEXT_VARIABLE, driver.stdout.readline().strip())
            variables = with_probe(None, RunContext.from_environment())["env_vars"]
        raylet = {**os.environ, "ENVIRONMENT": "BATCH", "SLURM_JOB_ID": "7"}
        subprocess.run(python("pass"), env=raylet | variables, check=True)
        assert len(spools()[0].jobs()) == 1
        subprocess.run(stepping(3), env=raylet | variables, check=True)
        driver.communicate("\n")
    assert (len(spools()), len(load().windows)) == (1, 3)


def test_wrapping_the_submission_says_what_to_wrap_instead(tmp_path):
    (ray := tmp_path / "ray").write_text("#!/bin/sh\nexit 143\n")
    ray.chmod(0o755)
    answer = telemetry("run", "--", ray, "job", "submit", "--", "python", "train.py")
    assert "ray job submit -- telemetry run -- python train.py" in answer.stderr
