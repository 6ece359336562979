"""The Slurm prolog, with a stand-in for systemctl. tests/testbed runs the batch script."""

import os
import subprocess

import pytest

from tests.deploy.files import DEPLOY


@pytest.mark.parametrize("status", [0, 5])
def test_the_prolog_starts_the_shipped_unit_and_never_drains_the_node(tmp_path, status):
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$@"; exit {status}\n')
    (tmp_path / "systemctl").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    prolog = DEPLOY / "slurm" / "prolog.sh"
    answer = subprocess.run([prolog], env=variables, capture_output=True, text=True)
    [unit] = (DEPLOY / "systemd").iterdir()
    assert (answer.returncode, answer.stdout) == (0, f"start --no-block {unit.name}\n")
    assert ("no collector for job 42" in answer.stderr) == bool(status)
