"""The Slurm examples, run with stand-ins for Slurm's and systemd's commands and for torchrun."""

import os
import shlex
import subprocess

import pytest

from tests.collectors.jobs import stepping
from tests.commands import TELEMETRY, diagnosed
from tests.deploy.files import DEPLOY


def run_with(tmp_path, stand_ins, script, *arguments, **variables):
    for name, code in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join(map(str, (tmp_path, TELEMETRY.parent, os.environ["PATH"])))
    environment = {**os.environ, "PATH": path, "SLURM_JOB_ID": "42", **variables}
    command = [DEPLOY / "slurm" / script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("status", [0, 5])
def test_the_prolog_starts_the_shipped_unit_and_never_drains_the_node(tmp_path, status):
    answer = run_with(tmp_path, {"systemctl": f'echo "$@"; exit {status}'}, "prolog.sh")
    [unit] = (DEPLOY / "systemd").iterdir()
    assert (answer.returncode, answer.stdout) == (0, f"start --no-block {unit.name}\n")
    assert ("no collector for job 42" in answer.stderr) == bool(status)


def test_the_batch_script_records_the_job_under_the_id_that_it_prints(tmp_path):
    stand_ins = {
        "scontrol": "echo gpu01; echo gpu02",
        "srun": 'shift; exec "$@"',
        "torchrun": f'printf "%s\\n" "$@"; exec {shlex.join(stepping(20))}',
    }
    job = {"NAME": "my model", "NODELIST": "gpu[01-02]", "NUM_NODES": "2"}
    variables = {f"SLURM_JOB_{name}": value for name, value in job.items()}
    answer = run_with(
        tmp_path, stand_ins, "train.sbatch", "a b.py", SLURM_CPUS_PER_TASK="2", **variables
    )
    assert answer.returncode == 0, answer.stderr
    advice, *arguments = answer.stdout.splitlines()
    assert arguments[-2:] == ["--rdzv-endpoint=gpu01:29500", "a b.py"]
    verdict = diagnosed(shlex.split(advice)[-1])
    assert (verdict["run_id"], verdict["steps"]["last"]) == ("my model-42", 20)
